"""ORT's Pow has a fast path only for squares and cubes (onnxruntime 3727)."""

from onnx import NodeProto, TensorProto

from bench.repairs.graph import Graph

CAUSE = "Pow has a constant exponent for which ORT calls `pow` on each element"
REMEDY = "Write it as Sqrt, Reciprocal or Mul, which are vectorized."
NOTE = "Pow is written as Sqrt, Reciprocal or Mul"
# The operators to apply in turn. A Mul squares.
STEPS = {
    0.5: ["Sqrt"],
    -0.5: ["Sqrt", "Reciprocal"],
    -1.0: ["Reciprocal"],
    -2.0: ["Mul", "Reciprocal"],
    4.0: ["Mul", "Mul"],
}
# What these make is so small that nothing is gained, as the scale of an attention is.
SMALL = ("Shape", "Size", "ReduceMean", "ReduceSum", "Constant")
NEUTRAL = ("Add", "Cast", "Gather", "Slice", "Squeeze", "Unsqueeze")


def find(graph: Graph) -> list[NodeProto]:
    nodes = [node for node in graph.of_type("Pow") if node.input[1:] and graph.scalar(node.input[1]) in STEPS]
    exponents = (graph.constants[node.input[1]] for node in nodes)
    plain = [
        node
        for node, own in zip(nodes, exponents, strict=True)
        if own.data_type == TensorProto.FLOAT and not own.dims[1:]
    ]
    return [node for node in plain if not _is_small(graph, node.input[0])]


def _is_small(graph: Graph, name: str) -> bool:
    for _ in NEUTRAL:
        node = graph.producers.get(name)
        name = node.input[0] if node and node.op_type in NEUTRAL else name
    return name in graph.constants or any(graph.made_by(name, op_type) for op_type in SMALL)


def apply(graph: Graph, node: NodeProto) -> None:
    value = node.input[0]
    for op_type in STEPS[graph.scalar(node.input[1]) or 0]:
        value = graph.add(node, op_type, *[value] * (1 + (op_type == "Mul")))
    graph.replace(node, "Identity", value)
