"""A ZipMap builds a map for each row, and Python a dict of it (sklearn-onnx 218)."""

import numpy as np
from onnx import TensorProto, helper

from bench.model.repair_editor import Editor
from bench.model.repair_graph import ONNX_DOMAINS, Graph, Node

CAUSE = "A ZipMap returns a map for each row, which can take far longer than the model"
REMEDY = (
    "Return the scores as a tensor, as scikit-learn's exporter does with `zipmap: False`. Callers must then change."
)
NOTE = "Callers get a tensor in place of a list of maps, with a column for each class in the sorted order of the labels"
# From this opset, Reshape takes its shape as an input.
FIRST_OPSET = 5
# A graph of only scikit-learn's operators need not import ONNX's own. It is then given this opset.
ADDED_OPSET = 13


def find(graph: Graph) -> list[Node]:
    if 0 < graph.opset < FIRST_OPSET:
        return []
    nodes = graph.of_type("ai.onnx.ml.ZipMap")
    return [node for node in nodes if _goes_only_to_callers(graph, node) and _has_distinct_labels(node)]


def _goes_only_to_callers(graph: Graph, node: Node) -> bool:
    maps = node.outputs[0]
    return node.scope is graph.scopes[0] and maps.is_output and not maps.readers


def _has_distinct_labels(node: Node) -> bool:
    """A map has one score for a label that is given twice."""
    labels = _labels(node)
    return 0 < len(labels) == len(set(labels))


def _labels(node: Node) -> list[bytes] | list[int]:
    attributes = node.attributes()
    return list(attributes.get("classlabels_strings") or attributes.get("classlabels_int64s", []))


def apply(editor: Editor, node: Node) -> None:
    model, labels, name = editor.graph.model, _labels(node), node.outputs[0].name
    rows = editor.add(node, "Reshape", node.input(0), np.array([-1, len(labels)], np.int64))
    if labels == sorted(labels):
        editor.replace(node, "Identity", rows)
    else:
        editor.replace(node, "Gather", rows, np.argsort(np.array(labels, object)), axis=1)
    for entry in (*model.graph.output, *model.graph.value_info):
        if entry.name == name:
            entry.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [None, len(labels)]))
    if not any(entry.domain in ONNX_DOMAINS for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", ADDED_OPSET))
