"""An Einsum with a weight, as Keras and JAX export a dense layer, is never prepacked (onnxruntime 5897, 7357)."""

import re
from math import prod
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from bench.repairs.graph import Graph, attributes

CAUSE = "Einsum multiplies by a weight, which ORT rearranges in every call and cannot quantize"
REMEDY = "Write it as MatMul."
NOTE = "Einsum is written as MatMul"


class Place(NamedTuple):
    node: NodeProto
    kept: int
    """The number of the first operand's axes that are not summed over."""
    summed: list[int]
    others: list[int]
    """Axes of the weight."""


def find(graph: Graph) -> list[Place]:
    nodes = [node for node in graph.of_type("Einsum") if len(node.input) == 2 and node.input[1] in graph.constants]
    return [*filter(None, map(_place, nodes))]


def _place(node: NodeProto) -> Place | None:
    """The sum must be over the first operand's last axes, and the weight's other axes must follow in the result."""
    equation = attributes(node)["equation"].decode().replace(" ", "").replace("...", ".")
    if not (found := re.fullmatch(r"(\.?[A-Za-z]+),([A-Za-z]+)->(\.?[A-Za-z]+)", equation)):
        return None
    first, weight, result = found.groups()
    kept = "".join(axis for axis in first if axis not in weight)
    summed, others = first[len(kept) :], result.removeprefix(kept)
    is_product = first.startswith(kept) and result.startswith(kept) and sorted(summed + others) == sorted({*weight})
    # A Reshape keeps axes by their positions, which an ellipsis hides.
    needs_reshape = len(weight) > 2
    if (
        not (is_product and summed and others)
        or len({*first + weight}) != len(kept + weight)
        or (needs_reshape and "." in kept)
    ):
        return None
    return Place(node, len(kept), [*map(weight.index, summed)], [*map(weight.index, others)])


def apply(graph: Graph, place: Place) -> None:
    node, kept = place.node, [0] * place.kept
    weight = graph.value(node.input[1]).transpose(place.summed + place.others)
    sizes = weight.shape[len(place.summed) :]
    matrix, source = weight.reshape(-1, prod(sizes)), node.input[0]
    if place.summed[1:]:
        source = graph.add(node, "Reshape", source, np.array([*kept, len(matrix)]))
    if place.others[1:]:
        graph.replace(node, "Reshape", graph.add(node, "MatMul", source, matrix), np.array([*kept, *sizes]))
    else:
        graph.replace(node, "MatMul", source, matrix)
