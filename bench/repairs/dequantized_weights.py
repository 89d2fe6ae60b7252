"""ORT folds no DequantizeLinear, so that of a float operator's weight runs in every call (onnxruntime 6643)."""

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from bench.repairs.graph import Graph, attributes

CAUSE = "Weights of float operators are stored in 8 bits, so they are converted in every call"
REMEDY = "Store them as floats, which makes the file up to four times larger, or quantize the activations too."
NOTE = "Weights that were converted in every call are stored as floats"
PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def find(graph: Graph) -> list[NodeProto]:
    return [node for node in graph.of_type("DequantizeLinear") if _is_weight(graph, node) and _stays_float(graph, node)]


def _is_weight(graph: Graph, node: NodeProto) -> bool:
    if not all(name in graph.constants for name in node.input) or attributes(node).get("block_size"):
        return False
    return graph.constants[node.input[0]].data_type in (TensorProto.INT8, TensorProto.UINT8)


def _stays_float(graph: Graph, node: NodeProto) -> bool:
    readers = graph.consumers[node.output[0]]
    return bool(readers) and all(
        each.op_type in PRODUCTS and not graph.made_by(each.input[0], "DequantizeLinear") for each in readers
    )


def apply(graph: Graph, node: NodeProto) -> None:
    weight, *others = map(graph.value, node.input)
    axis = attributes(node).get("axis", 1) % max(1, weight.ndim)
    scale, *zero = (each.reshape([-1 if own == axis else 1 for own in range(weight.ndim)]) for each in others)
    floats = (weight.astype(np.int16) - sum(each.astype(np.int16) for each in zero)).astype(scale.dtype) * scale
    graph.replace(node, "Constant", value=numpy_helper.from_array(floats))
