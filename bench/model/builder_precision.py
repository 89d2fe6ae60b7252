"""Reduce a model's precision, with ORT's own tools, leaving some nodes as they are."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from onnxruntime import quantization

from bench.core.variant import INT8, STATIC, WEIGHTS_ONLY
from bench.model.builder_graph import convert_opset
from bench.model.builder_models import Feed, calibration_feeds, copy, discard, load, opset_of, save, scratch_file
from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph, subgraphs
from bench.model.variant_recipe import Job
from bench.scenario.index_limits import all_graphs, all_nodes

# Not Conv, whose dynamic form is slower than float, nor Gather, which costs accuracy and gains no speed.
DYNAMIC_OPERATORS = ["MatMul", "Gemm", "Attention", "LSTM"]
STATIC_OPERATORS = ["Conv", "ConvTranspose", "MatMul", "Gemm"]
# Between convolutions these stay in integers, which saves a round trip through floats at each.
BETWEEN_CONVOLUTIONS = ["Add", "Relu", "Clip", "MaxPool", "AveragePool", "GlobalAveragePool", "Concat"]
CALIBRATIONS = {"minmax": "MinMax", "percentile": "Percentile", "entropy": "Entropy"}
# A histogram holds every activation of the samples that it is given at once.
HISTOGRAM_SAMPLES = 16
PER_CHANNEL_OPSET = 13


def prepare_reducer(model: onnx.ModelProto, job: Job) -> "Reducer":
    """Convert the opset, collect the feeds to calibrate on, fold constants and name every node."""
    precision = job.settings["precision"]
    if precision in STATIC and opset_of(model) < PER_CHANNEL_OPSET:
        model = convert_opset(model, PER_CHANNEL_OPSET)
    feeds = calibration_feeds(model, job) if precision in STATIC else []
    if precision in WEIGHTS_ONLY:
        model = _folded(_without_gemm(model), job.large, disabled=["MatMulAddFusion"])
    elif precision != "fp16":
        model = _folded(model, job.large)
    names: set[str] = set()
    for number, node in enumerate(all_nodes(model.graph)):
        # The tools know a node by its name alone.
        if not node.name or node.name in names:
            node.name = f"{node.op_type}#{number}"
        names.add(node.name)
    return Reducer(model, job, feeds)


class Reducer:
    """Makes variants of a prepared model, each with other nodes kept in float."""

    def __init__(self, model: onnx.ModelProto, job: Job, feeds: list[Feed]) -> None:
        self.model, self.job, self.feeds = model, job, feeds
        self._precision = job.settings["precision"]
        self._ranges = scratch_file().with_suffix(".json")
        self.candidates = _reducible_nodes(model, self._precision)
        self.next_layers = _next_layers(model, {*self.candidates})

    def make(self, kept: Collection[str]) -> onnx.ModelProto:
        if self._precision == "fp16":
            return self._half(kept)
        if self._precision not in INT8:
            return self._weights_only(kept)
        settings, target = self.job.settings, scratch_file()
        nodes, in_float = all_nodes(self.model.graph), {*kept}
        excluded = in_float | ({node.name for node in nodes if node.op_type in STATIC_OPERATORS} - {*self.candidates})
        # Nodes without weights that feed no quantized layer stay in float. The last often join boxes with scores.
        between = [node.name for node in nodes if node.op_type in BETWEEN_CONVOLUTIONS]
        excluded |= {name for name in between if self.next_layers[name] <= in_float}
        common = {
            "per_channel": settings["per_channel"],
            "reduce_range": settings["reduce_range"],
            "weight_type": quantization.QuantType.QInt8,
            # The dynamic quantizer first turns each Gemm into a MatMul with this suffix.
            "nodes_to_exclude": [*excluded, *(f"{name}_MatMul" for name in excluded)],
            "use_external_data_format": self.job.large,
        }
        source = save(self.model, scratch_file(), self.job.large)
        if self._precision in STATIC:
            self._static(source, target, common)
        else:
            extra = {"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT}
            quantization.quantize_dynamic(source, target, DYNAMIC_OPERATORS, extra_options=extra, **common)
        made = load(target)
        discard(source)
        discard(target)
        return made

    def _static(self, source: Path, target: Path, common: dict[str, Any]) -> None:
        method = self.job.settings["calibration"]
        feeds = self.feeds if method == "minmax" else self.feeds[:HISTOGRAM_SAMPLES]
        convolves = any(node.op_type == "Conv" for node in all_nodes(self.model.graph))
        quantization.quantize_static(
            source,
            target,
            _Reader(map(dict, feeds)),
            quant_format=quantization.QuantFormat["QDQ" if self._precision == "int8_qdq" else "QOperator"],
            op_types_to_quantize=STATIC_OPERATORS + BETWEEN_CONVOLUTIONS if convolves else STATIC_OPERATORS,
            # Unsigned activations with signed weights are what x86 has instructions for.
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[CALIBRATIONS[method]],
            calibration_providers=["CPUExecutionProvider"],
            calibration_cache_path=self._ranges,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            **common,
        )

    def _weights_only(self, kept: Collection[str]) -> onnx.ModelProto:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        bits, _ = WEIGHTS_ONLY[self._precision]
        own = {name: self.job.settings[name] for name in ("block_size", "accuracy_level")}
        quantizer = MatMulNBitsQuantizer(copy(self.model), bits, is_symmetric=True, nodes_to_exclude=[*kept], **own)
        quantizer.process()
        made: onnx.ModelProto = quantizer.model.model
        # A weight that several nodes read, as do both branches of a merged decoder, has been added once for each.
        for graph in all_graphs(made.graph):
            firsts = {tensor.name: index for index, tensor in reversed([*enumerate(graph.initializer)])}
            for index in sorted({*range(len(graph.initializer))} - {*firsts.values()}, reverse=True):
                del graph.initializer[index]
        return made

    def _half(self, kept: Collection[str]) -> onnx.ModelProto:
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        options = {"keep_io_types": True, "node_block_list": [*kept], "disable_shape_infer": self.job.large}
        half = OnnxModel(convert_float_to_float16(copy(self.model), **options))
        # It puts a cast on both sides of each kept node, which would round between two that are neighbours.
        half.remove_cascaded_cast_nodes()
        half.topological_sort()
        made: onnx.ModelProto = half.model
        return made


def _reducible_nodes(model: onnx.ModelProto, precision: str) -> list[str]:
    if precision == "fp16":
        return [node.name for node in all_nodes(model.graph) if node.op_type != "Constant"]
    kinds = ["MatMul"]
    if precision in INT8:
        kinds = STATIC_OPERATORS if precision in STATIC else DYNAMIC_OPERATORS
    graphs = all_graphs(model.graph)
    weights = {t.name for graph in graphs for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    return [node.name for node in all_nodes(model.graph) if node.op_type in kinds and node.input[1] in weights]


def _next_layers(model: onnx.ModelProto, layers: set[str]) -> dict[str, frozenset[str]]:
    """Map the name of each node to the nearest of `layers` on each path from it. Names must be unique."""
    found: dict[str, frozenset[str]] = {}
    readers = defaultdict[str, frozenset[str]](frozenset)

    def visit(graph: onnx.GraphProto, after: frozenset[str]) -> None:
        """Go backwards, since nodes are sorted. `after` are the layers that follow the graph's outputs."""
        for output in graph.output:
            readers[output.name] |= after
        for node in reversed(graph.node):
            found[node.name] = frozenset[str]().union(*(readers[name] for name in node.output))
            for inner in subgraphs(node):
                visit(inner, found[node.name])
            for name in node.input:
                readers[name] |= {node.name} if node.name in layers else found[node.name]

    visit(model.graph, frozenset())
    return found


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _without_gemm(model: onnx.ModelProto) -> onnx.ModelProto:
    """Write each dense layer as MatMul and Add, in place. ORT quantizes the weights of MatMul, and not of Gemm."""
    editor = Editor(Graph(model, Path()))
    for node in editor.graph.of_type("Gemm"):
        own, bias = node.attributes(), node.input(2)
        if node.input(1).constant is None or own.get("transA") or (own.get("alpha", 1), own.get("beta", 1)) != (1, 1):
            continue
        weight = editor.add(node, "Transpose", node.input(1)) if own.get("transB") else node.input(1)
        product = editor.new_name() if bias.name else node.outputs[0].name
        matmul = editor.rewire(node, [node.input(0), weight], [product])
        matmul.op_type = "MatMul"
        del matmul.attribute[:]
        if bias.name:
            editor.add(node, "Add", product, bias, output=node.outputs[0].name)
    editor.commit()
    return model


def _folded(model: onnx.ModelProto, large: bool, disabled: Collection[str] = ()) -> onnx.ModelProto:
    """Apply ORT's portable optimizations: weights leave Constant nodes, and normalizations join convolutions."""
    source, target, options = save(model, scratch_file(), large), scratch_file(), ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    if large:
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, f"{target.name}.data")
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"], disabled_optimizers={*disabled})
    folded = load(target)
    # ORT lists every domain that it knows, in versions that another release may not.
    used = {"", *(node.domain for node in all_nodes(folded.graph))}
    imports = [entry for entry in folded.opset_import if entry.domain in used]
    del folded.opset_import[:]
    folded.opset_import.extend(imports)
    discard(source)
    discard(target)
    return folded
