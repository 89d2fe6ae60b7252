"""The operators that give the same result, to the bit, when quantized values and their zero points are shifted alike.

QLinearAdd, QLinearMul, QLinearAveragePool and QLinearSoftmax are not among them. ORT adds their zero points in float
before it rounds, so a shift moves some results by one step.
"""

from bench.model import repair_qdq
from bench.model.repair_graph import Node, Value

QGEMM = "com.microsoft.QGemm"
PRODUCTS = ("QLinearConv", "QLinearMatMul", QGEMM)
# Among the inputs of each product.
WEIGHT, WEIGHT_ZERO_POINT = 3, 5
QGEMM_OUTPUT_ZERO_POINT = 8
# Operators that only move or select the elements of their first input.
CARRIERS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
CARRIERS |= {"Transpose", "Slice", "Split", "Gather", "MaxPool"}
# The positions of an operator's quantized inputs and zero points, where those do not depend on the node.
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


def quantized_inputs(node: Node) -> list[int]:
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


def quantized_outputs(node: Node) -> list[Value]:
    """The outputs that are shifted when the inputs are."""
    if not quantized_inputs(node) or _gives_floats(node):
        return []
    return node.outputs if node.operator == "Split" else node.outputs[:1]
