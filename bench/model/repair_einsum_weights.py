"""An Einsum with a weight, as Keras and JAX export a dense layer, is never prepacked (onnxruntime 5897, 7357)."""

import re
from math import prod
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from bench.model import repair_qdq
from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph, Node

CAUSE = "Einsum multiplies by a weight, which ORT rearranges in every call and cannot quantize"
REMEDY = "Write it as MatMul."
NOTE = "Einsum is written as MatMul"
# The types for which ORT has a MatMul.
TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64)
# An ellipsis is written as one dot.
EQUATION = re.compile(r"(\.?[A-Za-z]+),([A-Za-z]+)->(\.?[A-Za-z]+)")


class Place(NamedTuple):
    node: Node
    kept: int
    """The number of the first operand's axes that are not summed over."""
    summed: list[int]
    others: list[int]
    """The weight's axes that are summed over, and its others."""


def find(graph: Graph) -> list[Place]:
    nodes = [node for node in graph.of_type("Einsum") if not repair_qdq.is_dequantized(node.input(0))]
    return [place for place in map(_place, nodes) if place and _has_plain_weight(place)]


def _place(node: Node) -> Place | None:
    """The sum must be over the first operand's last axes, and the weight's other axes must follow in the result."""
    equation = node.attributes().get("equation", b"").decode(errors="replace")
    found = EQUATION.fullmatch(equation.replace(" ", "").replace("...", "."))
    if not found:
        return None
    first, weight, result = found.groups()
    # An axis that is named twice takes a diagonal.
    if any(len(set(term)) < len(term) for term in found.groups()):
        return None
    kept = "".join(axis for axis in first if axis not in weight)
    if not (first.startswith(kept) and result.startswith(kept)):
        return None
    summed, others = first.removeprefix(kept), result.removeprefix(kept)
    if not (summed and others) or sorted(summed + others) != sorted(weight):
        return None
    # A weight of more than two axes needs a Reshape. That keeps axes by their positions, which an ellipsis hides.
    if len(weight) > 2 and "." in kept:
        return None
    return Place(node, len(kept), [*map(weight.index, summed)], [*map(weight.index, others)])


def _has_plain_weight(place: Place) -> bool:
    """Whether it is a constant that is not empty, and that Einsum cannot broadcast along an axis of the sum."""
    weight = place.node.input(1).constant
    if weight is None or weight.data_type not in TYPES or len(weight.dims) != len(place.summed + place.others):
        return False
    return 0 not in weight.dims and all(weight.dims[axis] > 1 for axis in place.summed)


def apply(editor: Editor, place: Place) -> None:
    node = place.node
    weight = editor.graph.array(node.input(1)).transpose(place.summed + place.others)
    summed_sizes, other_sizes = weight.shape[: len(place.summed)], weight.shape[len(place.summed) :]
    matrix = weight.reshape(prod(summed_sizes), prod(other_sizes))
    # To Reshape, 0 is the size that the axis has already.
    kept_sizes = [0] * place.kept
    # Einsum broadcasts a summed axis of size 1, and MatMul does not. ORT drops this where it knows the sizes.
    source = editor.add(node, "Expand", node.input(0), np.array(summed_sizes, np.int64))
    if len(summed_sizes) > 1:
        source = editor.add(node, "Reshape", source, np.array([*kept_sizes, len(matrix)], np.int64))
    if len(other_sizes) > 1:
        product = editor.add(node, "MatMul", source, matrix)
        editor.replace(node, "Reshape", product, np.array([*kept_sizes, *other_sizes], np.int64))
    else:
        editor.replace(node, "MatMul", source, matrix)
