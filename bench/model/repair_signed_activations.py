"""x86 has no fast kernel for QLinear operators whose activations are int8 (onnxruntime 6732).

A quantized value means its distance from a zero point, so adding 128 to both makes it uint8 and keeps its meaning.
Each node is converted on its own: its operands are shifted up, and its results are shifted back under their old names.
So every other node, subgraph and caller still sees int8. Between two converted nodes the two shifts are left out.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from bench.model import repair_qdq
from bench.model.repair_editor import Editor, Operand
from bench.model.repair_graph import Graph, Node, Value, breadth_first
from bench.model.repair_inference import element_type

CAUSE = "Quantized operators take int8 activations, for which x86 has only slow kernels"
REMEDY = "Convert them to uint8, which gives the same results."
NOTE = "Quantized operators take uint8 activations"
SHIFT = 128
# Without VNNI, the products of uint8 and larger int8 values can overflow. Two uint8 factors never do.
SAFE_WEIGHT = 64
QGEMM = "com.microsoft.QGemm"
PRODUCTS = ("QLinearConv", "QLinearMatMul", QGEMM)
# Among the inputs of each product.
WEIGHT, WEIGHT_ZERO_POINT = 3, 5
QGEMM_OUTPUT_ZERO_POINT = 8
# Operators that only move or select the elements of their first input.
CARRIERS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
CARRIERS |= {"Transpose", "Slice", "Split", "Gather", "MaxPool"}
# The positions of an operator's quantized inputs and zero points, where those do not depend on the node. QLinearAdd,
# QLinearMul, QLinearAveragePool and QLinearSoftmax are left out. ORT adds their zero points in float before it rounds,
# so a shift moves some results by one step. Those listed give the same result, to the bit.
POSITIONS = {
    **{operator: [0] for operator in (*CARRIERS, "Relu")},
    **{operator: [2] for operator in repair_qdq.QUANTIZE},
    **{operator: [0, 2] for operator in repair_qdq.DEQUANTIZE},
    "QLinearConv": [0, 2, 7],
    "QLinearMatMul": [0, 2, 7],
    "com.microsoft.QLinearSigmoid": [0, 2, 4],
    "com.microsoft.QLinearLeakyRelu": [0, 2, 4],
    "com.microsoft.QLinearGlobalAveragePool": [0, 2, 4],
}


class Place(NamedTuple):
    node: Node
    unsigned: dict[Value, str]
    """The uint8 results of the nodes that have been converted so far. All places share it."""


def find(graph: Graph) -> list[Place]:
    """The signed products, and the nodes around them whose conversion saves a shift, in the graph's order."""
    products = {node for node in graph.of_type(*PRODUCTS) if _is_signed_product(graph, node)}
    converted = set(breadth_first(products, _neighbors))
    unsigned: dict[Value, str] = {}
    return [Place(node, unsigned) for node in graph.nodes if node in converted]


def _is_signed_product(graph: Graph, node: Node) -> bool:
    """Whether its activation, its weight and any quantized result are int8, as their zero points show."""
    positions = _quantized_inputs(node)
    if not positions or not node.input(WEIGHT).name:
        return False
    zero_points = [node.input(position) for position in (*positions[1:], WEIGHT_ZERO_POINT)]
    return all(element_type(graph, value) == TensorProto.INT8 for value in zero_points)


def _neighbors(node: Node) -> list[Node]:
    """The nodes that make its int8 operands or read its int8 results, and that can be converted too."""
    found = []
    for value in map(node.input, _quantized_inputs(node)):
        if value.producer and value in _quantized_outputs(value.producer):
            found.append(value.producer)
    for value in _quantized_outputs(node):
        found += [reader for reader in value.readers if value in map(reader.input, _quantized_inputs(reader))]
    return [each for each in found if each.scope is node.scope and _can_follow(each)]


def _can_follow(node: Node) -> bool:
    if node.operator in (*repair_qdq.QUANTIZE, *repair_qdq.DEQUANTIZE):
        return not repair_qdq.may_be_fused(node)
    return node.operator not in PRODUCTS


def _quantized_inputs(node: Node) -> list[int]:
    """The positions of the inputs to shift, apart from a product's weight. Empty for a node that cannot be shifted."""
    positions = _positions(node)
    # An omitted zero point or padding is 0 in the tensor's own type, and would not move with the rest.
    if not node.outputs or not all(node.input(position).name for position in positions):
        return []
    return positions


def _positions(node: Node) -> list[int]:
    if node.operator == QGEMM:
        return [0, 2] if _gives_floats(node) else [0, 2, QGEMM_OUTPUT_ZERO_POINT]
    if node.operator == "com.microsoft.QLinearConcat":
        # The result's scale and zero point, and then each tensor with its scale and its zero point.
        return [1, *range(2, len(node.inputs), 3), *range(4, len(node.inputs), 3)]
    if node.operator in ("Concat", "Clip"):
        return [position for position, value in enumerate(node.inputs) if value.name]
    if node.operator == "Pad":
        return [0, 2] if node.attributes().get("mode", b"constant") == b"constant" else []
    if node.operator == "Resize":
        return [0] if _copies_nearest(node) else []
    if node.operator in repair_qdq.QUANTIZE and node.attributes().get("output_dtype"):
        return []
    return POSITIONS.get(node.operator, [])


def _copies_nearest(resize: Node) -> bool:
    attributes = resize.attributes()
    extrapolates = attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
    return attributes.get("mode", b"nearest") == b"nearest" and not extrapolates


def _gives_floats(node: Node) -> bool:
    if node.operator == QGEMM:
        return not node.input(QGEMM_OUTPUT_ZERO_POINT).name
    return node.operator in repair_qdq.DEQUANTIZE


def _quantized_outputs(node: Node) -> list[Value]:
    """The outputs that are shifted when the inputs are."""
    if not _quantized_inputs(node) or _gives_floats(node):
        return []
    return node.outputs if node.operator == "Split" else node.outputs[:1]


def apply(editor: Editor, place: Place) -> None:
    node = place.node
    inputs: list[Operand] = [*node.inputs]
    for index in _quantized_inputs(node):
        inputs[index] = _shifted_up(editor, place, node.inputs[index])
    if node.operator in PRODUCTS and not _has_small_weight(editor.graph, node):
        for index in (WEIGHT, WEIGHT_ZERO_POINT):
            inputs[index] = _shifted_up(editor, place, node.inputs[index])
    results = {value: editor.new_name() for value in _quantized_outputs(node)}
    outputs = [results.get(value, value.name) for value in node.outputs]
    if node.operator == "Relu":
        editor.rewire(node, [*inputs, np.uint8(SHIFT)], outputs).op_type = "Clip"
    else:
        editor.rewire(node, inputs, outputs)
    for value, name in results.items():
        _shift(editor, node, name, -SHIFT, TensorProto.INT8, output=value.name)
    place.unsigned.update(results)


def _has_small_weight(graph: Graph, node: Node) -> bool:
    weight = node.input(WEIGHT)
    return weight.constant is not None and bool((np.abs(graph.array(weight).astype(np.int16)) <= SAFE_WEIGHT).all())


def _shifted_up(editor: Editor, place: Place, value: Value) -> Operand:
    if value.constant is not None:
        return (editor.graph.array(value).astype(np.int16) + SHIFT).astype(np.uint8)
    if value in place.unsigned:
        return place.unsigned[value]
    return _shift(editor, place.node, value, SHIFT, TensorProto.UINT8)


def _shift(editor: Editor, before: Node, value: Operand, amount: int, to: int, output: str = "") -> str:
    """Add in int32, since ONNX does not define a sum that overflows."""
    wide = editor.add(before, "Cast", value, to=TensorProto.INT32)
    return editor.add(before, "Cast", editor.add(before, "Add", wide, np.int32(amount)), output=output, to=to)
