"""ORT folds no DequantizeLinear, so that of a float operator's weight runs in every call (onnxruntime 6643)."""

from math import prod

import numpy as np
from onnx import TensorProto, numpy_helper

from bench.model import repair_qdq
from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph, Node
from bench.scenario.values import Array

CAUSE = "Weights of float operators are stored in 8 bits, so they are converted in every call"
REMEDY = "Store them as floats, which makes the file up to four times larger, or quantize the activations too."
NOTE = "Weights that were converted in every call are stored as floats"
PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def find(graph: Graph) -> list[Node]:
    return [node for node in graph.of_type("DequantizeLinear") if _is_weight(node) and _runs_in_every_call(node)]


def _is_weight(node: Node) -> bool:
    """Whether it converts a constant of 8 bits, with one scale or a scale for each index of an axis."""
    weight, scale, zero_point = node.input(0).constant, node.input(1).constant, node.input(2)
    if weight is None or scale is None or (zero_point.name and zero_point.constant is None):
        return False
    if weight.data_type not in (TensorProto.INT8, TensorProto.UINT8):
        return False
    if scale.data_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return False
    attributes = node.attributes()
    if attributes.get("block_size") or attributes.get("output_dtype", 0) not in (0, scale.data_type):
        return False
    axis, rank = attributes.get("axis", 1), len(weight.dims)
    return prod(scale.dims) == 1 or (-rank <= axis < rank and [*scale.dims] == [weight.dims[axis]])


def _runs_in_every_call(node: Node) -> bool:
    """Whether only float products read it. One that ORT fuses computes in integers, and gives other results."""
    weight = node.outputs[0]
    for reader in weight.readers:
        if reader.operator not in PRODUCTS or reader.input(1) is not weight:
            return False
        if repair_qdq.is_dequantized(reader.input(0)) or _may_become_nbits(node, reader):
            return False
    return bool(weight.readers)


def _may_become_nbits(node: Node, reader: Node) -> bool:
    """ORT makes a MatMulNBits of a plain product with a matrix, unless each of its rows has a scale of its own."""
    weight, scale = node.input(0).constant, node.input(1).constant
    assert weight is not None and scale is not None
    if reader.operator not in ("MatMul", "Gemm") or reader.attributes().get("transB") or len(weight.dims) != 2:
        return False
    return prod(scale.dims) == 1 or node.attributes().get("axis", 1) in (1, -1)


def apply(editor: Editor, node: Node) -> None:
    graph = editor.graph
    weight, scale = graph.array(node.input(0)).astype(np.float32), graph.array(node.input(1))
    if node.input(2).name:
        weight -= _along_axis(node, graph.array(node.input(2)), weight.ndim)
    weight *= _along_axis(node, scale, weight.ndim)
    editor.replace(node, "Constant", value=numpy_helper.from_array(weight.astype(scale.dtype)))


def _along_axis(node: Node, parameter: Array, rank: int) -> Array:
    """A scale or a zero point, in a shape that broadcasts against the weight."""
    if parameter.size == 1:
        return parameter.reshape(())
    shape = [1] * rank
    shape[node.attributes().get("axis", 1)] = parameter.size
    return parameter.reshape(shape)
