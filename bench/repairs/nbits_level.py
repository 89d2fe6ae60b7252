"""MatMulNBits with no `accuracy_level` turns its weights back into floats in every call."""

from onnx import NodeProto

from bench.repairs.graph import Graph, attributes

CAUSE = "MatMulNBits has no `accuracy_level`, so it computes in float"
REMEDY = "Level 4 computes in int8, which is several times faster and costs a little accuracy."
NOTE = "MatMulNBits computes in int8, at `accuracy_level` 4"


def find(graph: Graph) -> list[NodeProto]:
    return [node for node in graph.of_type("MatMulNBits") if not attributes(node).get("accuracy_level")]


def apply(graph: Graph, node: NodeProto) -> None:
    own = attributes(node) | {"accuracy_level": 4}
    graph.replace(node, node.op_type, *node.input, domain=node.domain, **own)
