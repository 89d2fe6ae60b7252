"""What a graph asks of its inputs: indices inside a table, categories that it knows, and sizes that fit a weight."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import onnx
from onnx import numpy_helper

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
Category = int | str
PICKERS = ("Gather", "ArrayFeatureExtractor")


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
    shapes = _known_shapes(graph)
    limits: dict[str, int] = {}

    def limit(name: str, size: int) -> None:
        limits[name] = min(size, limits.get(name, size))

    # Nodes are sorted, so going backwards meets every use of a tensor before the node that makes it.
    for node in reversed(all_nodes(graph)):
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
    shapes = _known_shapes(graph)
    sizes: dict[str, dict[int, int]] = {}
    for node in reversed(all_nodes(graph)):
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


def _known_shapes(graph: onnx.GraphProto) -> dict[str, tuple[int, ...]]:
    types = {entry.name: entry.type.tensor_type for entry in (*graph.input, *graph.value_info)}
    shapes = {name: tuple(dim.dim_value for dim in own.shape.dim) for name, own in types.items()}
    shapes |= {tensor.name: tuple(tensor.dims) for part in all_graphs(graph) for tensor in part.initializer}
    for node in all_nodes(graph):
        if node.op_type == "Constant" and node.attribute and node.output:
            shapes[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif node.op_type in SAME_SHAPE and node.input and node.output and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    return shapes


def known_categories(graph: onnx.GraphProto) -> dict[str, dict[int | None, Category]]:
    """Find a category for each encoded column, since OneHotEncoder can refuse any other. None is every column."""
    found: dict[str, dict[int | None, Category]] = defaultdict(dict)
    if not any(node.op_type == "OneHotEncoder" for node in graph.node):
        return {}
    indices = {t.name: t for t in graph.initializer if t.data_type == t.INT64 and t.data_location != t.EXTERNAL}
    widths = {entry.name: dims[-1].dim_value for entry in graph.input if (dims := entry.type.tensor_type.shape.dim)}
    for node in (node for node in reversed(graph.node) if node.input and node.output):
        wanted = found[node.output[0]]
        if node.op_type == "OneHotEncoder" and (category := _first_category(node)) is not None:
            found[node.input[0]][None] = category
        elif wanted and node.op_type in PICKERS and node.input[-1] in indices:
            for place, column in enumerate(numpy_helper.to_array(indices[node.input[-1]]).ravel().tolist()):
                _pass_on(wanted, place, found[node.input[0]], column)
        elif wanted and node.op_type == "Concat":
            columns = [(name, column) for name in node.input for column in range(widths.get(name) or 1)]
            for place, (name, column) in enumerate(columns):
                _pass_on(wanted, place, found[name], column)
        elif node.op_type in CARRIERS:
            found[node.input[0]] |= wanted
    return found


def known_keys(name: str, are_strings: bool, nodes: list[onnx.NodeProto]) -> tuple[Category, ...]:
    """The keys of a map: those of the DictVectorizer that reads it, or else a few of its type."""
    readers = [node for node in nodes if node.op_type == "DictVectorizer" and name in node.input]
    listed = [key for node in readers for each in node.attribute for key in (*each.strings, *each.ints)]
    keys = [key.decode(errors="replace") if isinstance(key, bytes) else key for key in listed]
    return tuple(dict.fromkeys(keys or (str(key) if are_strings else key for key in range(4))))


def class_names(graph: onnx.GraphProto) -> tuple[str, ...]:
    """The strings that a model could give as a class: those of its classifiers, encoders and constants."""
    attributes = [each for node in graph.node for each in node.attribute]
    listed = [each.strings for each in attributes if each.name in ("classlabels_strings", "values_strings")]
    listed += [tensor.string_data for tensor in (*graph.initializer, *(each.t for each in attributes))]
    return tuple(dict.fromkeys(name.decode(errors="replace") for names in listed for name in names))


def _pass_on(wanted: dict[int | None, Category], place: int, source: dict[int | None, Category], column: int) -> None:
    if (category := wanted.get(place, wanted.get(None))) is not None:
        source[column] = category


def _first_category(node: onnx.NodeProto) -> Category | None:
    listed = [[*each.strings, *each.ints] for each in node.attribute if each.name.startswith("cats_")]
    first = next((values[0] for values in listed if values), None)
    return first.decode(errors="replace") if isinstance(first, bytes) else first
