"""x86 has no fast kernel for QLinear operators whose activations are int8 (onnxruntime 6732)."""

import numpy as np
from onnx import NodeProto, TensorProto

from bench.repairs.graph import Graph
from bench.scenario.index_limits import all_graphs

CAUSE = "Quantized operators take int8 activations, for which x86 has only slow kernels"
REMEDY = "Convert them to uint8, which gives the same results."
NOTE = "Quantized operators take uint8 activations"
PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm")
# Their inputs: the activation's zero point, and the weight with its own.
ZERO_POINT, WEIGHT, WEIGHT_ZERO_POINT = 2, 3, 5
# Without VNNI, the products of uint8 and larger int8 values can overflow. Two uint8 factors never do.
SAFE_WEIGHT = 64


def find(graph: Graph) -> list[NodeProto]:
    top = graph.model.graph
    # Callers would have to change, or a shifted value would be taken for a plain one.
    if any(entry.type.tensor_type.elem_type == TensorProto.INT8 for entry in (*top.input, *top.output)):
        return []
    return [
        node for node in graph.of_type(*PRODUCTS) if node.input[WEIGHT:] and _is_signed(graph, node.input[ZERO_POINT])
    ]


def _is_signed(graph: Graph, name: str) -> bool:
    return name in graph.constants and graph.constants[name].data_type == TensorProto.INT8


def apply(graph: Graph, first: NodeProto) -> None:
    """The whole graph at once: every tensor's type follows from a zero point."""
    if not _is_signed(graph, first.input[ZERO_POINT]):
        return
    for node in graph.nodes:
        if node.op_type.startswith("QLinear") or node.op_type in (
            *PRODUCTS,
            "QuantizeLinear",
            "DequantizeLinear",
            "Pad",
        ):
            kept = (WEIGHT, WEIGHT_ZERO_POINT) if node.op_type in PRODUCTS and _is_safe(graph, node) else ()
            for index, name in enumerate(node.input):
                if index not in kept and _is_signed(graph, name):
                    node.input[index] = graph.constant(node, graph.value(name).view(np.uint8) ^ np.uint8(128))
    for part in all_graphs(graph.model.graph):
        del part.value_info[:]


def _is_safe(graph: Graph, node: NodeProto) -> bool:
    name = node.input[WEIGHT]
    return name in graph.constants and bool(np.abs(graph.value(name).astype(np.int16)).max() <= SAFE_WEIGHT)
