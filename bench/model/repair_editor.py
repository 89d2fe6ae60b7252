"""Changes to a graph. They are collected first, so that the nodes that a repair has found stay valid meanwhile."""

from collections import defaultdict
from collections.abc import Callable, MutableSequence, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from bench.model.repair_graph import Graph, Node, Scope, Value
from bench.scenario.values import Array

# What a new node reads: a value that is visible in its scope, the name of a new one, or the elements of a constant.
Operand = Value | str | Array | np.generic


class Editor:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._before: dict[Node, list[NodeProto]] = defaultdict(list)
        self._replaced: set[Node] = set()
        self._numbers = count()
        self._taken = {node.proto.name for node in graph.nodes}
        for scope in graph.scopes:
            self._taken.update(scope.values, (entry.name for entry in scope.proto.value_info))

    def new_name(self) -> str:
        """Return a name that no value or node has, in any scope."""
        names = (f"repair_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._taken)

    def add(self, before: Node, op_type: str, *inputs: Operand, output: str = "", **attributes: Any) -> str:
        """Add a node of one of ONNX's own operators, and return the name of its output."""
        names = [self._name(before, operand) for operand in inputs]
        name = self.new_name()
        self._before[before].append(helper.make_node(op_type, names, [output or name], name, **attributes))
        return output or name

    def replace(self, node: Node, op_type: str, *inputs: Operand, **attributes: Any) -> None:
        """Put another node in this one's place, with its name and its first output."""
        self.add(node, op_type, *inputs, output=node.outputs[0].name, **attributes)
        self._before[node][-1].name = node.proto.name
        self._replaced.add(node)

    def rewire(self, node: Node, inputs: Sequence[Operand], outputs: Sequence[str]) -> NodeProto:
        """Put a copy with other inputs and outputs in the node's place. Nodes that are added later follow it."""
        copy = NodeProto()
        copy.CopyFrom(node.proto)
        copy.input[:] = [self._name(node, operand) for operand in inputs]
        copy.output[:] = outputs
        self._before[node].append(copy)
        self._replaced.add(node)
        return copy

    def commit(self) -> None:
        """Write the changes into the model, and take out the nodes and weights that they leave unread."""
        # Protobuf copies a node with its subgraphs, so those are written first.
        for scope in reversed(self.graph.scopes):
            self._write(scope)
        unread_before = {name for scope in self.graph.scopes for name, own in scope.values.items() if not own.is_read}
        _remove_unread(Graph(self.graph.model, self.graph.folder), spared=unread_before)

    def _name(self, reader: Node, operand: Operand) -> str:
        if isinstance(operand, Value):
            return operand.name
        if isinstance(operand, str):
            return operand
        return self.add(reader, "Constant", value=numpy_helper.from_array(np.asarray(operand)))

    def _write(self, scope: Scope) -> None:
        if not any(node in self._before for node in scope.nodes):
            return
        nodes = []
        for node in scope.nodes:
            nodes += self._before.get(node, [])
            if node not in self._replaced:
                nodes.append(node.proto)
        del scope.proto.node[:]
        scope.proto.node.extend(nodes)


def _remove_unread(graph: Graph, spared: set[str]) -> None:
    """Remove what nothing reads, apart from the inputs, their defaults, and the values with a spared name."""
    removed: set[Value] = set()
    waiting = [value for scope in graph.scopes for name, value in scope.values.items() if name not in spared]
    while waiting:
        value = waiting.pop()
        together = value.producer.outputs if value.producer else [value]
        if value in removed or any(each.is_read or each.is_input for each in together):
            continue
        removed.update(together)
        if value.producer:
            for source in value.producer.inputs:
                source.readers.remove(value.producer)
                waiting.append(source)
    for scope in graph.scopes:
        _remove_from(scope, {name for name, value in scope.values.items() if value in removed})


def _remove_from(scope: Scope, names: set[str]) -> None:
    _delete(scope.proto.node, lambda node: not names.isdisjoint(node.output))
    _delete(scope.proto.initializer, lambda tensor: tensor.name in names)
    _delete(scope.proto.value_info, lambda entry: entry.name in names)


def _delete(items: MutableSequence[Any], is_unwanted: Callable[[Any], bool]) -> None:
    """Delete in place, since protobuf would copy every weight into a new list."""
    for index in reversed(range(len(items))):
        if is_unwanted(items[index]):
            del items[index]
