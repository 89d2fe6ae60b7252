"""Find a category that a model knows for each column that it encodes. OneHotEncoder can refuse any other."""

from collections import defaultdict

import onnx
from onnx import numpy_helper

from bench.scenario.index_limits import CARRIERS

Category = int | str
PICKERS = ("Gather", "ArrayFeatureExtractor")


def known_categories(graph: onnx.GraphProto) -> dict[str, dict[int | None, Category]]:
    """A known category for each column of each tensor. None stands for every column."""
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
