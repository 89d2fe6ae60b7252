"""Each node with its inferred shapes and its cost."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import onnx
import onnx.inliner
import onnx_ir as ir
from onnx_shape_inference import infer_symbolic_shapes

from bench.explain.macs import count_macs
from bench.scenario.index_limits import all_graphs

Dims = tuple[int, ...] | None


@dataclass(frozen=True)
class Node:
    node: str
    op_type: str
    domain: str
    scope: str
    """The nodes and attributes whose subgraphs hold it. Empty at the top."""
    outputs: tuple[str, ...]
    input_shapes: tuple[Dims, ...]
    output_shapes: tuple[Dims, ...]
    macs: int | None
    activation_bytes: int | None
    """The size of its outputs. It and `macs` are None where they are not known."""


@dataclass(frozen=True)
class GraphCosts:
    nodes: list[Node]
    macs: int
    """The total, which counts the costlier branch of each If, and one iteration of each loop."""
    failure: str | None
    """Why shape inference stopped."""

    def completed(self, observed: Mapping[str, Mapping[str, Any]]) -> "GraphCosts":
        """Fill in the shapes from a real call, for the nodes whose shapes could not be inferred."""
        nodes = [
            replace(node, **observed.get(node.node, {})) if None in (node.macs, node.activation_bytes) else node
            for node in self.nodes
        ]
        gained = sum(new.macs or 0 for old, new in zip(self.nodes, nodes, strict=True) if old.macs is None)
        return GraphCosts(nodes, self.macs + gained, self.failure)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def infer_costs(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> GraphCosts:
    """`shapes` are those of the inputs."""
    logging.getLogger("onnx_ir").setLevel(logging.CRITICAL)
    logging.getLogger("onnx_shape_inference").setLevel(logging.CRITICAL)
    with _plainly_typed(model):
        built, failure = ir.from_proto(model), None
    for value in built.graph.inputs:
        if value.name and value.name in shapes:
            value.shape = ir.Shape(shapes[value.name])
    # What the file declares may be symbolic, or be for other sizes.
    for node in built.graph.all_nodes():
        for value in node.outputs:
            value.shape = None
    try:
        infer_symbolic_shapes(built, warn_on_missing=False)
    except Exception as error:  # It raises many kinds. The shapes inferred before the error are kept.
        failure = " ".join(str(error).split())[:300]
    nodes: list[Node] = []
    return GraphCosts(nodes, _walk(built.graph, "", nodes), failure)


@contextmanager
def _plainly_typed(model: onnx.ModelProto) -> Iterator[None]:
    """Hide the types that onnx-ir refuses, such as the maps of a ZipMap. A copy would hold the weights twice."""
    entries = [entry for g in all_graphs(model.graph) for entry in (*g.input, *g.output, *g.value_info)]
    hidden = [(entry, entry.type.SerializeToString()) for entry in entries if not _is_plain(entry.type)]
    for entry, _ in hidden:
        entry.ClearField("type")
    try:
        yield
    finally:
        for entry, stored in hidden:
            entry.type.ParseFromString(stored)


def _is_plain(kind: onnx.TypeProto) -> bool:
    name = kind.WhichOneof("value")
    if name in ("sequence_type", "optional_type"):
        return _is_plain(getattr(kind, name).elem_type)
    return name in (None, "tensor_type")


def _walk(graph: Any, scope: str, nodes: list[Node]) -> int:
    total = 0
    for node in graph:
        inputs, outputs = tuple(map(_dims, node.inputs)), tuple(map(_dims, node.outputs))
        macs = count_macs(node.op_type, inputs, outputs[0] if outputs else None)
        sizes = [_bytes(value) for value in node.outputs if value.name]
        name = node.name or f"{node.op_type}_{len(nodes)}"
        known = None
        if None not in sizes:
            known = 0 if node.op_type == "Constant" else sum(filter(None, sizes))
        names = tuple(value.name or "" for value in node.outputs)
        nodes.append(Node(name, node.op_type, node.domain, scope, names, inputs, outputs, macs, known))
        graphs = [attribute for attribute in node.attributes.values() if attribute.type == ir.AttributeType.GRAPH]
        inner = [_walk(attribute.value, f"{scope}{name}.{attribute.name}/", nodes) for attribute in graphs]
        total += (macs or 0) + max(inner, default=0)
    return total


def _dims(value: Any) -> Dims:
    return tuple(value.shape) if value is not None and value.shape is not None and value.shape.is_static() else None


def _bytes(value: Any) -> int | None:
    dims = _dims(value)
    if dims is None or value.dtype in (None, ir.DataType.STRING, ir.DataType.UNDEFINED):
        return None
    return int(prod(dims) * value.dtype.itemsize)
