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
from bench.model.repair_graph import Graph, Node, Value
from bench.model.repair_inference import element_type
from bench.model.repair_shifting import PRODUCTS, WEIGHT, WEIGHT_ZERO_POINT, quantized_inputs, quantized_outputs

CAUSE = "Quantized operators take int8 activations, for which x86 has only slow kernels"
REMEDY = "Convert them to uint8, which gives the same results."
NOTE = "Quantized operators take uint8 activations"
SHIFT = 128
# Without VNNI, the products of uint8 and larger int8 values can overflow. Two uint8 factors never do.
SAFE_WEIGHT = 64


class Place(NamedTuple):
    node: Node
    unsigned: dict[Value, str]
    """The uint8 results of the nodes that have been converted so far. All places share it."""


def find(graph: Graph) -> list[Place]:
    """The signed products, and the nodes around them whose conversion saves a shift, in the graph's order."""
    products = {node for node in graph.of_type(*PRODUCTS) if _is_signed_product(graph, node)}
    converted, waiting = set(products), list(products)
    while waiting:
        for neighbor in _neighbors(waiting.pop()):
            if neighbor not in converted:
                converted.add(neighbor)
                waiting.append(neighbor)
    unsigned: dict[Value, str] = {}
    return [Place(node, unsigned) for node in graph.nodes if node in converted]


def _is_signed_product(graph: Graph, node: Node) -> bool:
    """Whether its activation, its weight and any quantized result are int8, as their zero points show."""
    positions = quantized_inputs(node)
    if not positions or not node.input(WEIGHT).name:
        return False
    zero_points = [node.input(position) for position in (*positions[1:], WEIGHT_ZERO_POINT)]
    return all(element_type(graph, value) == TensorProto.INT8 for value in zero_points)


def _neighbors(node: Node) -> list[Node]:
    """The nodes that make its int8 operands or read its int8 results, and that can be converted too."""
    found = []
    for value in map(node.input, quantized_inputs(node)):
        if value.producer and value in quantized_outputs(value.producer):
            found.append(value.producer)
    for value in quantized_outputs(node):
        found += [reader for reader in value.readers if value in map(reader.input, quantized_inputs(reader))]
    return [each for each in found if each.scope is node.scope and _can_follow(each)]


def _can_follow(node: Node) -> bool:
    if node.operator in (*repair_qdq.QUANTIZE, *repair_qdq.DEQUANTIZE):
        return not repair_qdq.may_be_fused(node)
    return node.operator not in PRODUCTS


def apply(editor: Editor, place: Place) -> None:
    node = place.node
    inputs: list[Operand] = [*node.inputs]
    for index in quantized_inputs(node):
        inputs[index] = _shifted_up(editor, place, node.inputs[index])
    if node.operator in PRODUCTS and not _has_small_weight(editor.graph, node):
        for index in (WEIGHT, WEIGHT_ZERO_POINT):
            inputs[index] = _shifted_up(editor, place, node.inputs[index])
    results = {value: editor.new_name() for value in quantized_outputs(node)}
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
