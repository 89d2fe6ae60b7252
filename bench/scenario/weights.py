"""A model's constant tensors, wherever it keeps them."""

from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from bench.scenario.index_limits import all_graphs
from bench.scenario.values import Array

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
QUANTIZED = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4)
PIECE = 1 << 22
Tensors = Mapping[str, TensorProto]


def constant_nodes(graph: onnx.GraphProto) -> Iterator[tuple[str, TensorProto]]:
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            yield node.output[0], node.attribute[0].t


def stored_tensors(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    """Its initializers and Constant nodes by name, and not those of its subgraphs, which may reuse a name.

    An initializer that is also an input is among them, although a caller can feed another value.
    """
    return {tensor.name: tensor for tensor in graph.initializer} | dict(constant_nodes(graph))


def visible_tensors(graph: onnx.GraphProto, outer: Tensors) -> dict[str, TensorProto]:
    """The stored tensors that its nodes can read: its own, and those of the graphs around it that it does not hide."""
    hidden = {entry.name for entry in graph.input} | {name for node in graph.node for name in node.output}
    return {name: tensor for name, tensor in outer.items() if name not in hidden} | stored_tensors(graph)


def nodes_with_tensors(graph: onnx.GraphProto, outer: Tensors) -> Iterator[tuple[onnx.NodeProto, Tensors]]:
    """Each node of the graph and its subgraphs, with the stored tensors that it can read."""
    visible = visible_tensors(graph, outer)
    for node in graph.node:
        yield node, visible
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_with_tensors(attribute.g, visible)


def bytes_read(graph: onnx.GraphProto) -> float:
    """The bytes of weights that a decoding step reads. An embedding table does not count: few of its rows are read."""

    def read(part: onnx.GraphProto, outer: Tensors) -> Iterator[TensorProto]:
        visible = visible_tensors(part, outer)
        for node in part.node:
            names = node.input[1:2] if node.op_type in ("Gather", "GatherBlockQuantized") else node.input
            yield from (visible[name] for name in names if name in visible)
            # A merged decoder takes the other branch only for the first token.
            skipped = "else_branch" if "use_cache_branch" in node.input else None
            for branch in (each.g for each in node.attribute if each.HasField("g") and each.name != skipped):
                yield from read(branch, visible)

    distinct = {id(tensor): tensor for tensor in read(graph, {})}
    return sum(prod(tensor.dims) * _bits_per_value(tensor) / 8 for tensor in distinct.values())


def count_parameters(graph: onnx.GraphProto) -> int:
    """Every initializer, and the weights among the Constant nodes.

    Integers there are shapes and axes. A single number is a literal of the code, unless the exporter uses no
    initializers at all, in which case learned scalars are Constant nodes too.
    """
    initializers = [prod(tensor.dims) for part in all_graphs(graph) for tensor in part.initializer]
    tensors = [tensor for part in all_graphs(graph) for _, tensor in constant_nodes(part)]
    sizes = [prod(tensor.dims) for tensor in tensors if tensor.data_type in (*FLOATS, *QUANTIZED)]
    return sum(initializers) + sum(size for size in sizes if size > 1 or not initializers)


def values(tensor: TensorProto, folder: Path) -> Array:
    """Read the whole of a tensor that is known to be small."""
    return np.concatenate(list(pieces(tensor, folder))).reshape(tensor.dims)


def pieces(tensor: TensorProto, folder: Path) -> Iterator[Array]:
    """Yield its elements in pieces, so that a weight of any size takes little memory.

    External data is read here, since onnx refuses the links of the Hugging Face cache.
    """
    if tensor.data_location != TensorProto.EXTERNAL:
        whole = numpy_helper.to_array(tensor).ravel()
        yield from (whole[start : start + PIECE] for start in range(0, max(1, whole.size), PIECE))
        return
    where, size = {item.key: item.value for item in tensor.external_data}, prod(tensor.dims)
    with (folder / where["location"]).open("rb") as file:
        file.seek(int(where.get("offset", 0)))
        for start in range(0, max(1, size), PIECE):
            count = min(PIECE, size - start)
            raw = file.read(-(-count * _bits_per_value(tensor) // 8))
            yield numpy_helper.to_array(TensorProto(dims=[count], data_type=tensor.data_type, raw_data=raw))


def _bits_per_value(tensor: TensorProto) -> int:
    from onnx_ir import DataType  # It imports sympy, which is slow.

    return DataType(tensor.data_type).bitwidth
