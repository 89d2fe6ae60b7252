"""Initializers that are also listed as inputs can be overridden, so ORT folds and fuses none (onnxruntime 4033)."""

from onnx import ValueInfoProto

from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph
from bench.scenario.model import OVERRIDABLE_FROM

CAUSE = "Weights are also listed as inputs, so ORT cannot fold, fuse or prepack them"
REMEDY = "If no caller feeds them, remove them from the inputs, or export with `keep_initializers_as_inputs=False`."
NOTE = "Callers can no longer feed the weights that were also listed as inputs, and a call that does so fails"


def find(graph: Graph) -> list[ValueInfoProto]:
    if graph.model.ir_version < OVERRIDABLE_FROM:
        return []
    weights = {tensor.name for tensor in graph.model.graph.initializer}
    return [entry for entry in graph.model.graph.input if entry.name in weights]


def apply(editor: Editor, entry: ValueInfoProto) -> None:
    editor.graph.model.graph.input.remove(entry)
