"""Initializers that are also listed as inputs can be overridden, so ORT folds and fuses none (onnxruntime 4033)."""

from onnx import ValueInfoProto

from bench.repairs.graph import Graph

CAUSE = "Weights are also listed as inputs, so ORT cannot fold, fuse or prepack them"
REMEDY = "Remove them from the inputs, or export with `keep_initializers_as_inputs=False`."
NOTE = "Weights are no longer listed as inputs"
# Before this version every initializer had to be an input, and ORT takes them for constants.
FIRST_IR_VERSION = 4


def find(graph: Graph) -> list[ValueInfoProto]:
    top = graph.model.graph
    weights = {tensor.name for tensor in top.initializer} if graph.model.ir_version >= FIRST_IR_VERSION else set()
    return [entry for entry in top.input if entry.name in weights]


def apply(graph: Graph, entry: ValueInfoProto) -> None:
    graph.model.graph.input.remove(entry)
