"""A model's nodes and the values between them, with each name resolved in the scope that reads it.

Sibling subgraphs may reuse a name, and a subgraph's input or initializer hides an outer value of its name. So a repair
compares values, and never their names.
"""

from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper

from bench.scenario.model import OVERRIDABLE_FROM
from bench.scenario.values import Array
from bench.scenario.weights import values

ONNX_DOMAINS = ("", "ai.onnx")
T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Value:
    name: str
    """Empty for an optional input or output that is omitted."""
    producer: "Node | None" = field(default=None, repr=False)
    readers: list["Node"] = field(default_factory=list, repr=False)
    """The nodes that read it, those in subgraphs included."""
    constant: TensorProto | None = field(default=None, repr=False)
    """What it holds, where no caller can change that."""
    declared_type: int = TensorProto.UNDEFINED
    is_input: bool = False
    is_output: bool = False
    """Whether it is an output of the model or of a subgraph."""

    @property
    def is_read(self) -> bool:
        return self.is_output or bool(self.readers)

    def made_by(self, *operators: str) -> "Node | None":
        if self.producer and self.producer.operator in operators:
            return self.producer
        return None

    def only_reader(self, operator: str) -> "Node | None":
        """The one node that reads the value, or None where anything else does too, a caller included."""
        if not self.is_output and [node.operator for node in self.readers] == [operator]:
            return self.readers[0]
        return None


@dataclass(eq=False, slots=True)
class Scope:
    """The main graph or a subgraph."""

    proto: GraphProto
    values: dict[str, Value] = field(default_factory=dict)
    """The values that it defines."""
    nodes: list["Node"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Node:
    proto: NodeProto
    operator: str
    """`Conv` for one of ONNX's own, and `com.microsoft.QGemm` for another domain's. Empty for a call of a function."""
    scope: Scope = field(repr=False)
    outputs: list[Value]
    inputs: list[Value] = field(default_factory=list)

    def input(self, index: int) -> Value:
        """The input at this position, or a value with no name where the node omits it."""
        return self.inputs[index] if index < len(self.inputs) else Value("")

    def attributes(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}


class Graph:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        """`folder` holds its external weights, which are read only when they are asked for."""
        self.model, self.folder = model, folder
        self.opset = next((entry.version for entry in model.opset_import if entry.domain in ONNX_DOMAINS), 0)
        self.scopes: list[Scope] = []
        """The main graph first, and each subgraph after the graph that holds it."""
        self._functions = {_qualified(function.domain, function.name) for function in model.functions}
        self._read_scope(model.graph, ChainMap())
        self.nodes = [node for scope in self.scopes for node in scope.nodes]

    def of_type(self, *operators: str) -> list[Node]:
        return [node for node in self.nodes if node.operator in operators and node.inputs and node.outputs]

    def array(self, value: Value) -> Array:
        """The elements of a constant."""
        assert value.constant is not None
        return values(value.constant, self.folder)

    def scalar(self, value: Value) -> float | None:
        """The number in a constant that holds just one, or else None."""
        tensor = value.constant
        if tensor is None or prod(tensor.dims) != 1 or tensor.data_type == TensorProto.STRING:
            return None
        return float(self.array(value).item())

    def _read_scope(self, proto: GraphProto, outer: ChainMap[str, Value]) -> None:
        scope = Scope(proto)
        self.scopes.append(scope)
        self._define_weights_and_inputs(scope)
        # ORT does not need the nodes to be sorted, so all outputs are defined before any input is looked up.
        scope.nodes = [self._define_node(node, scope) for node in proto.node]
        visible = outer.new_child(scope.values)
        for node in scope.nodes:
            node.inputs = [visible.get(name) or Value(name) for name in node.proto.input]
            for value in node.inputs:
                value.readers.append(node)
            for subgraph in subgraphs(node.proto):
                self._read_scope(subgraph, visible)
        for entry in proto.output:
            if entry.name in visible:
                visible[entry.name].is_output = True
        for entry in (*proto.value_info, *proto.input, *proto.output):
            if entry.name in scope.values and entry.type.tensor_type.elem_type:
                scope.values[entry.name].declared_type = entry.type.tensor_type.elem_type

    def _define_weights_and_inputs(self, scope: Scope) -> None:
        for tensor in scope.proto.initializer:
            scope.values[tensor.name] = Value(tensor.name, constant=tensor, declared_type=tensor.data_type)
        for sparse in scope.proto.sparse_initializer:
            scope.values[sparse.values.name] = Value(sparse.values.name)
        is_subgraph = scope is not self.scopes[0]
        for entry in scope.proto.input:
            value = scope.values.setdefault(entry.name, Value(entry.name))
            value.is_input = True
            if is_subgraph or self.model.ir_version >= OVERRIDABLE_FROM:
                value.constant = None

    def _define_node(self, proto: NodeProto, scope: Scope) -> Node:
        operator = _qualified(proto.domain, proto.op_type)
        node = Node(proto, "" if operator in self._functions else operator, scope, [])
        node.outputs = [Value(name, node) for name in proto.output]
        scope.values.update({value.name: value for value in node.outputs if value.name})
        if node.operator == "Constant" and node.outputs and proto.attribute:
            node.outputs[0].constant = _tensor_of(proto.attribute[0])
        return node


def breadth_first(starts: Iterable[T], neighbors: Callable[[T], Iterable[T]]) -> Iterator[T]:
    waiting, seen = deque(starts), set()
    while waiting:
        item = waiting.popleft()
        if item not in seen:
            seen.add(item)
            yield item
            waiting.extend(neighbors(item))


def _qualified(domain: str, op_type: str) -> str:
    return op_type if domain in ONNX_DOMAINS else f"{domain}.{op_type}"


def subgraphs(node: NodeProto) -> list[GraphProto]:
    found: list[GraphProto] = []
    for attribute in node.attribute:
        found += [attribute.g] if attribute.HasField("g") else attribute.graphs
    return found


def _tensor_of(attribute: AttributeProto) -> TensorProto | None:
    """What a Constant node holds, where that is a dense tensor or one number."""
    if attribute.name == "value":
        return attribute.t
    if attribute.name == "value_float":
        return helper.make_tensor("", TensorProto.FLOAT, [], [attribute.f])
    if attribute.name == "value_int":
        return helper.make_tensor("", TensorProto.INT64, [], [attribute.i])
    return None
