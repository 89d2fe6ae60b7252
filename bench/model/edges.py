"""Which tensors a node reads, what a tensor depends on, and its type."""

import onnx

from bench.scenario.index_limits import all_graphs


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and the tensors that its subgraphs read."""
    graphs = [graph for attribute in node.attribute if attribute.HasField("g") for graph in all_graphs(attribute.g)]
    return [*node.input, *(name for graph in graphs for inner in graph.node for name in inner.input)]


def ancestors(graph: onnx.GraphProto, tensor: str) -> set[str]:
    needed = {tensor}
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(reads(node))
    return needed - {tensor}


def type_of(entry: onnx.ValueInfoProto) -> str:
    if not entry.type.HasField("tensor_type"):
        return (entry.type.WhichOneof("value") or "untyped").removesuffix("_type")
    tensor = entry.type.tensor_type
    dims = (str(dim.dim_value) if dim.HasField("dim_value") else dim.dim_param or "?" for dim in tensor.shape.dim)
    kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    return f"{kind} [{', '.join(dims)}]" if tensor.HasField("shape") else kind
