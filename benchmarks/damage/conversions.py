"""Variants by ORT's and ONNX's own tools."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import onnx
from onnx import ModelProto, version_converter
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from benchmarks.damage.judges.judge import Arrays


def int8_static(model: ModelProto, samples: list[Arrays], nodes: Sequence[str] = ()) -> ModelProto:
    """Quantizes the named nodes, or else all of them.

    The weights are unsigned, since signed ones overflow on x86 without VNNI and the result would depend on the CPU.
    """
    feeds = ({each.name: sample[each.name] for each in model.graph.input} for sample in samples)
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            nodes_to_quantize=list(nodes),
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,
        )
        return onnx.load(target)


def int8_dynamic(model: ModelProto) -> ModelProto:
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_dynamic(
            source, target, op_types_to_quantize=["MatMul"], weight_type=quantization.QuantType.QUInt8
        )
        return onnx.load(target)


def weight_only(model: ModelProto, bits: int) -> ModelProto:
    config = DefaultWeightOnlyQuantConfig(block_size=32, bits=bits)
    quantizer = MatMulNBitsQuantizer(deepcopy(model), bits=bits, algo_config=config)
    quantizer.process()
    quantized: ModelProto = quantizer.model.model
    return quantized


def fp16(model: ModelProto) -> ModelProto:
    """The inputs and outputs stay float."""
    converted = OnnxModel(convert_float_to_float16(deepcopy(model), keep_io_types=True))
    converted.topological_sort()
    narrow: ModelProto = converted.model
    return narrow


def newer_opset(model: ModelProto) -> ModelProto:
    return version_converter.convert_version(model, 20)
