"""A ZipMap builds a map for each row, and Python a dict of it (sklearn-onnx 218)."""

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from bench.repairs.graph import Graph, attributes

CAUSE = "A ZipMap returns a map for each row, which can take far longer than the model"
REMEDY = (
    "Return the scores as a tensor, as scikit-learn's exporter does with `zipmap: False`. Callers must then change."
)
NOTE = "A list of maps is now a tensor, with a column for each class in the sorted order of their labels"


def find(graph: Graph) -> list[tuple[NodeProto, ValueInfoProto]]:
    made = ((graph.made_by(entry.name, "ZipMap"), entry) for entry in graph.model.graph.output)
    return [(node, entry) for node, entry in made if node and not graph.consumers[entry.name]]


def apply(graph: Graph, place: tuple[NodeProto, ValueInfoProto]) -> None:
    node, output = place
    labels = max(attributes(node).values(), key=len)
    rows = graph.add(node, "Reshape", node.input[0], np.array([-1, len(labels)]))
    if labels == sorted(labels):
        graph.replace(node, "Identity", rows)
    else:
        graph.replace(node, "Gather", rows, np.argsort(labels), axis=1)
    output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, [None, len(labels)]))
    # A graph of only scikit-learn's operators need not import ONNX's own.
    if not any(entry.domain in ("", "ai.onnx") for entry in graph.model.opset_import):
        graph.model.opset_import.append(helper.make_opsetid("", 13))
