"""Which layers come next after each node of a graph."""

from collections import defaultdict
from collections.abc import Collection

import onnx


def next_layers(model: onnx.ModelProto, layers: Collection[str]) -> dict[str, frozenset[str]]:
    """By the name of each node, the nearest of `layers` on each path from it. Names must be unique."""
    is_layer, found = {*layers}, dict[str, frozenset[str]]()
    readers = defaultdict[str, frozenset[str]](frozenset)

    def visit(graph: onnx.GraphProto, after: frozenset[str]) -> None:
        """From its end, since nodes are sorted. `after` are the layers that follow the graph's outputs."""
        for output in graph.output:
            readers[output.name] |= after
        for node in reversed(graph.node):
            found[node.name] = frozenset[str]().union(*(readers[name] for name in node.output))
            for attribute in node.attribute:
                for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                    visit(inner, found[node.name])
            for name in node.input:
                readers[name] |= {node.name} if node.name in is_layer else found[node.name]

    visit(model.graph, frozenset())
    return found
