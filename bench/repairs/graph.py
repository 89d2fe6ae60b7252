"""A model's graph with its subgraphs, for a repair to look through and to change."""

from collections import defaultdict
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from bench.graph.weights import constants, values
from bench.scenario.index_limits import all_graphs, all_nodes
from bench.scenario.values import Array


class Graph:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        """`folder` holds its external weights."""
        self.model, self.folder = model, folder
        self.nodes, self.constants = all_nodes(model.graph), constants(model.graph)
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)
        self._before: dict[int, list[NodeProto]] = defaultdict(list)
        self._names = (name for number in count() if (name := f"repair_{number}") not in self.producers)

    def of_type(self, *op_types: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type in op_types and node.input and node.output]

    def made_by(self, name: str, op_type: str) -> NodeProto | None:
        return node if (node := self.producers.get(name)) and node.op_type == op_type else None

    def only_reader(self, name: str, op_type: str) -> NodeProto | None:
        readers = self.consumers[name]
        return readers[0] if [node.op_type for node in readers] == [op_type] else None

    def value(self, name: str) -> Array:
        return values(self.constants[name], self.folder)

    def scalar(self, name: str) -> float | None:
        """None unless it is a constant with one element."""
        is_one = name in self.constants and prod(self.constants[name].dims) == 1
        return float(self.value(name).item()) if is_one else None

    def add(self, before: NodeProto, op_type: str, *inputs: str | Array, **attributes: Any) -> str:
        """A new node, whose inputs are names or constants. Returns the name of its output."""
        names = [each if isinstance(each, str) else self.constant(before, each) for each in inputs]
        output = next(self._names)
        self._before[id(before)].append(helper.make_node(op_type, names, [output], output, **attributes))
        return output

    def constant(self, before: NodeProto, array: Array) -> str:
        return self.add(before, "Constant", value=numpy_helper.from_array(np.asarray(array)))

    def replace(self, node: NodeProto, op_type: str, *inputs: str | Array, **attributes: Any) -> None:
        """It keeps its name and its output."""
        names = [each if isinstance(each, str) else self.constant(node, each) for each in inputs]
        node.CopyFrom(helper.make_node(op_type, names, node.output[:1], node.name, **attributes))

    def commit(self) -> None:
        """Put the new nodes in, and take out what nothing reads any more."""
        graphs = [*all_graphs(self.model.graph)]
        read = {entry.name for graph in graphs for entry in (*graph.input, *graph.output)}
        # A node is copied with its subgraphs, so those come first.
        for graph in reversed(graphs):
            kept = []
            for node in reversed([new for old in graph.node for new in (*self._before.get(id(old), ()), old)]):
                if read.intersection(node.output):
                    kept.append(node)
                    read.update(node.input)
            del graph.node[:]
            graph.node.extend(reversed(kept))
            for index in reversed([index for index, tensor in enumerate(graph.initializer) if tensor.name not in read]):
                del graph.initializer[index]


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}
