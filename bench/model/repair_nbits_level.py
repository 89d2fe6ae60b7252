"""MatMulNBits with no `accuracy_level` turns its weights back into floats in every call."""

from onnx import helper

from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph, Node

CAUSE = "MatMulNBits has no `accuracy_level`, so it computes in float"
REMEDY = "Level 4 computes in int8, which is several times faster and costs a little accuracy."
NOTE = "MatMulNBits computes in int8, at `accuracy_level` 4"


def find(graph: Graph) -> list[Node]:
    nodes = graph.of_type("com.microsoft.MatMulNBits")
    return [node for node in nodes if not node.attributes().get("accuracy_level") and _has_constant_weight(node)]


def _has_constant_weight(node: Node) -> bool:
    """At level 4 ORT packs the scales and zero points with the weight, and gives zeros where the scales vary."""
    return all(value.constant is not None for value in node.inputs[1:4] if value.name)


def apply(editor: Editor, node: Node) -> None:
    attributes = node.attributes() | {"accuracy_level": 4}
    del node.proto.attribute[:]
    node.proto.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
