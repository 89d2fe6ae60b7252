"""Writes models in ONNX's text syntax, and edits a copy of one in the ways that models come to harm."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, TensorProto, numpy_helper

HEADER = '<ir_version: 9, opset_import: ["": 18]>'


def _initializer(name: str, value: ArrayLike) -> TensorProto:
    array = np.asarray(value)
    return numpy_helper.from_array(array.astype(np.float32) if array.dtype.kind == "f" else array, name)


def parse(inputs: str, outputs: str, body: str, /, **weights: ArrayLike) -> ModelProto:
    """Each node is named after its first output. Weights that the body does not use are left out."""
    model = onnx.parser.parse_model(f"{HEADER} model ({inputs}) => ({outputs}) {{ {body} }}")
    words = set(body.translate(str.maketrans("(),", "   ")).split())
    model.graph.initializer.extend(_initializer(name, value) for name, value in weights.items() if name in words)
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    return model


def splice(model: ModelProto, tensor: str, body: str, /, **weights: ArrayLike) -> ModelProto:
    """Passes a tensor through more nodes. They get it as `before`, and what they call `after` takes its place."""
    edited, added = deepcopy(model), parse("", "", body, **weights).graph
    added.node[-1].output[0] = tensor
    nodes = list(edited.graph.node)
    place = next(number for number, node in enumerate(nodes) if tensor in node.output)
    nodes[place].output[list(nodes[place].output).index(tensor)] = "before"
    for offset, node in enumerate(added.node, start=1):
        node.name = f"spliced_{offset}"
        edited.graph.node.insert(place + offset, node)
    edited.graph.initializer.extend(added.initializer)
    return edited


def scaled(model: ModelProto, tensor: str, factor: ArrayLike) -> ModelProto:
    return splice(model, tensor, "after = Mul(before, factor)", factor=np.asarray(factor, float))


def shifted(model: ModelProto, tensor: str, shift: ArrayLike) -> ModelProto:
    return splice(model, tensor, "after = Add(before, shift)", shift=np.asarray(shift, float))


def clipped(model: ModelProto, tensor: str, limit: float) -> ModelProto:
    return splice(model, tensor, "after = Clip(before, lowest, highest)", lowest=-float(limit), highest=float(limit))


def reordered(model: ModelProto, tensor: str, axis: int, order: ArrayLike) -> ModelProto:
    return splice(model, tensor, f"after = Gather<axis={axis}>(before, order)", order=order)


def one_scale(model: ModelProto, tensor: str, low: float, high: float) -> ModelProto:
    """Quantizes a whole tensor to uint8 over that range, as static quantization does."""
    step = (high - low) / 255
    body = "levels = QuantizeLinear(before, step, origin) after = DequantizeLinear(levels, step, origin)"
    return splice(model, tensor, body, step=step, origin=np.uint8(round(-low / step)))


def through_fp16(model: ModelProto, tensor: str) -> ModelProto:
    return splice(model, tensor, "narrow = Cast<to=10>(before) after = Cast<to=1>(narrow)")


def reweighted(model: ModelProto, change: Callable[[NDArray[Any]], NDArray[Any]], *names: str) -> ModelProto:
    """Changes the named weights, or else every matrix and kernel."""
    edited = deepcopy(model)
    for weight in edited.graph.initializer:
        is_matrix = weight.data_type == TensorProto.FLOAT and sum(size > 1 for size in weight.dims) >= 2
        if weight.name in names or (is_matrix and not names):
            weight.CopyFrom(_initializer(weight.name, change(numpy_helper.to_array(weight))))
    return edited


def rounded(model: ModelProto, bits: int, *names: str) -> ModelProto:
    """Rounds weights to that many bits, with one scale for each tensor."""

    def to_levels(weight: NDArray[Any]) -> NDArray[Any]:
        step = np.abs(weight).max() / (2 ** (bits - 1) - 1)
        return np.asarray(np.round(weight / step) * step)

    return reweighted(model, to_levels, *names)


def noisy(model: ModelProto, share: float, *names: str) -> ModelProto:
    """Adds noise of that share of each weight's spread."""
    rng = np.random.default_rng(0)
    return reweighted(model, lambda weight: weight + rng.normal(0, share * weight.std(), weight.shape), *names)


def dense(rng: np.random.Generator, rows: int, columns: int) -> NDArray[Any]:
    """A random matrix that keeps the scale of its input."""
    return rng.normal(0, rows**-0.5, (rows, columns))
