"""What a graph asks of its inputs: values that stay inside a table, and sizes that fit a weight."""

from collections.abc import Iterator
from itertools import product

import onnx

# Operators whose output holds the values of their first input.
CARRIERS = {"Cast", "CastLike", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
CARRIERS |= {"Tile", "Transpose", "Unsqueeze"}
# Operators whose output has the shape of their first input.
SAME_SHAPE = {"Cast", "DequantizeLinear", "Identity"}
RECURRENT = ("LSTM", "GRU", "RNN")
# Operator to pairs of (position of the indices, position of the table).
LOOKUPS = {
    "Gather": [(1, 0)],
    "GatherElements": [(1, 0)],
    "GatherBlockQuantized": [(1, 0)],
    "EmbedLayerNormalization": [(0, 2), (1, 4)],
}


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for subgraph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from all_graphs(subgraph)


def all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for part in all_graphs(graph) for node in part.node]


def index_limits(graph: onnx.GraphProto) -> dict[str, int]:
    """For each tensor that ends up as indices, the size of the smallest table."""
    nodes = all_nodes(graph)
    shapes = _known_shapes(graph, nodes)
    limits: dict[str, int] = {}

    def limit(name: str, size: int) -> None:
        limits[name] = min(size, limits.get(name, size))

    # Nodes are sorted, so going backwards meets every use of a tensor before the node that makes it.
    for node in reversed(nodes):
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
        for indices, table in LOOKUPS.get(node.op_type, ()):
            shape = shapes.get(node.input[table], ()) if max(indices, table) < len(node.input) else ()
            if -len(shape) <= axis < len(shape) and shape[axis] > 0:
                limit(node.input[indices], shape[axis])
        if node.op_type == "Concat" or node.op_type in CARRIERS:
            sources = node.input if node.op_type == "Concat" else node.input[:1]
            sizes = [limits[output] for output in node.output if output in limits]
            for source, size in product(sources, sizes):
                limit(source, size)
    return limits


def implied_sizes(graph: onnx.GraphProto) -> dict[str, dict[int, int]]:
    """For each tensor that meets a weight, the axis whose size that fixes, and the size."""
    nodes = all_nodes(graph)
    shapes = _known_shapes(graph, nodes)
    sizes: dict[str, dict[int, int]] = {}
    for node in reversed(nodes):
        weight = shapes.get(node.input[1], ()) if node.input[1:] else ()
        flags = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type in SAME_SHAPE and node.input and node.output and node.output[0] in sizes:
            sizes[node.input[0]] = sizes[node.output[0]]
        elif len(weight) < 2 or not all(weight):
            continue
        elif node.op_type == "Conv":
            sizes[node.input[0]] = {1: weight[1] * flags.get("group", 1)}
        elif node.op_type in ("MatMul", "Gemm") and not flags.get("transA"):
            sizes[node.input[0]] = {-1: weight[-1 if flags.get("transB") else -2]}
        elif node.op_type in RECURRENT:
            sizes[node.input[0]] = {-1: weight[-1]}
    return sizes


def _known_shapes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> dict[str, tuple[int, ...]]:
    shapes = {
        entry.name: tuple(dim.dim_value for dim in entry.type.tensor_type.shape.dim)
        for entry in (*graph.input, *graph.value_info)
    }
    shapes |= {tensor.name: tuple(tensor.dims) for part in all_graphs(graph) for tensor in part.initializer}
    for node in nodes:
        if node.op_type == "Constant" and node.attribute and node.output:
            shapes[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif node.op_type in SAME_SHAPE and node.input and node.output and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    return shapes
