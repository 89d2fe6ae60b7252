"""What holds for a value in every call, as far as the nodes around it show."""

from collections.abc import Iterator
from functools import cache, partial

import onnx
from onnx import TensorProto

from bench.model.repair_graph import Graph, Node, Value, breadth_first

# Operators whose result has a plus sign whatever they are given.
ALWAYS_PLUS = ("Abs", "Exp")
# Operators whose result has one where their first input has.
KEEP_PLUS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather"}
KEEP_PLUS |= {"Expand", "ReduceSum", "ReduceMean", "AveragePool", "GlobalAveragePool", "Sqrt", "Reciprocal", "Pow"}
# Operators whose result has one where all their inputs have.
COMBINE_PLUS = ("Add", "Sum", "Mul", "Div", "Concat")
# A proof that needs more nodes than this is given up, so that the time does not grow with the model.
LONGEST_PROOF = 32


def element_type(graph: Graph, value: Value) -> int:
    """Find a value's type from the nearest value that states one and must have the same, or return UNDEFINED."""
    for other in breadth_first([value], partial(_of_same_type, graph)):
        if stated := _stated_type(other):
            return stated
    return TensorProto.UNDEFINED


def _stated_type(value: Value) -> int:
    if value.constant is not None:
        return value.constant.data_type
    if cast := value.made_by("Cast"):
        return int(cast.attributes().get("to", TensorProto.UNDEFINED))
    return value.declared_type


def _of_same_type(graph: Graph, value: Value) -> Iterator[Value]:
    """The values to which an operator's schema gives the same type parameter as to this one."""
    for node in filter(None, (value.producer, *value.readers)):
        inputs, outputs = _type_parameters(node.operator, graph.opset)
        # An operator's last input or output may repeat. The first of those is enough to pass a type on.
        parameters = dict([*zip(node.inputs, inputs, strict=False), *zip(node.outputs, outputs, strict=False)])
        if own := parameters.get(value):
            yield from (other for other, parameter in parameters.items() if parameter == own)


@cache
def _type_parameters(operator: str, opset: int) -> tuple[list[str], list[str]]:
    """The type parameters of its inputs and outputs. Values that pass through an If or a Loop need not share one."""
    try:
        schema = onnx.defs.get_schema(operator, opset)
    except onnx.defs.SchemaError:
        return [], []
    inputs = [each.type_str if each.is_homogeneous else "" for each in schema.inputs]
    outputs = [each.type_str if each.is_homogeneous else "" for each in schema.outputs]
    return inputs, outputs


def has_plus_sign(graph: Graph, value: Value) -> bool:
    """Whether each element of a float value is proven to be +0, positive or NaN, as a sum of squares is."""
    waiting = [value]
    for _ in range(LONGEST_PROOF):
        premises = _premises_of_plus_sign(graph, waiting.pop())
        if premises is None:
            return False
        waiting += premises
        if not waiting:
            return True
    return False


def _premises_of_plus_sign(graph: Graph, value: Value) -> list[Value] | None:
    """The values whose plus sign would give this one a plus sign. None where there are no such values."""
    if _is_positive_number(graph, value):
        return []
    node = value.producer
    if node is None or not node.inputs:
        return None
    if node.operator in ALWAYS_PLUS or _is_square(graph, node) or _has_positive_floor(graph, node):
        return []
    if node.operator in KEEP_PLUS:
        return node.inputs[:1]
    if node.operator in COMBINE_PLUS:
        return node.inputs
    return None


def _is_positive_number(graph: Graph, value: Value) -> bool:
    number = graph.scalar(value)
    return number is not None and number > 0


def _is_square(graph: Graph, node: Node) -> bool:
    if node.operator == "Mul":
        return node.input(0) is node.input(1)
    return node.operator == "Pow" and graph.scalar(node.input(1)) == 2


def _has_positive_floor(graph: Graph, node: Node) -> bool:
    if node.operator == "Clip":
        bounds = [bound for bound in node.inputs[1:] if bound.name]
        return bool(node.input(1).name) and all(_is_positive_number(graph, bound) for bound in bounds)
    return node.operator == "Max" and any(_is_positive_number(graph, each) for each in node.inputs)
