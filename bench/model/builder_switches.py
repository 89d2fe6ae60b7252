"""One model in which each group of nodes can be switched between float and reduced precision, by an input.

Ranking the groups then takes one build, and not one for each.
"""

import copy as shallow
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.model.builder_models import copy
from bench.model.builder_precision import Reducer
from bench.model.variant_recipe import Job
from bench.scenario.index_limits import all_graphs, all_nodes

COPY_SUFFIX = "/reduced"
# The weights of the model are there twice, and one file holds 2 GB.
LARGE_BYTES = 900_000_000


def switch_name(group: int) -> str:
    return f"reduce group {group}"


def with_switches(reducer: Reducer, groups: Sequence[Sequence[str]], job: Job) -> tuple[onnx.ModelProto, bool]:
    """The model, and whether it is large."""
    model, large = copy(reducer.model), job.large or reducer.model.ByteSize() > LARGE_BYTES
    group_of = {name: number for number, group in enumerate(groups) for name in group}
    if job.settings["precision"] == "fp16":
        group_of = {name: group_of[name] for name in _float_nodes(model, large) if name in group_of}
    weights = {tensor.name: (graph, tensor) for graph in all_graphs(model.graph) for tensor in graph.initializer}
    copies = {node.name: _reducible_copy(node, weights) for node in all_nodes(model.graph) if node.name in group_of}
    # Inner graphs first, since an outer one is rebuilt from copies of its nodes.
    for graph in reversed(list(all_graphs(model.graph))):
        nodes = [
            each
            for node in graph.node
            for each in ([*copies[node.name], *_switched(node, group_of[node.name])] if node.name in copies else [node])
        ]
        graph.CopyFrom(
            helper.make_graph(
                nodes,
                graph.name,
                graph.input,
                graph.output,
                graph.initializer,
                value_info=graph.value_info,
                sparse_initializer=graph.sparse_initializer,
            )
        )
    switches = [switch_name(number) for number in range(len(groups))]
    # Constants for now, since calibration feeds only the model's own inputs.
    model.graph.initializer.extend(numpy_helper.from_array(np.array(False), name) for name in switches)
    made = reducer.of(model, large).make(
        {node.name for node in all_nodes(model.graph) if not node.name.endswith(COPY_SUFFIX)}
    )
    for tensor in [tensor for tensor in made.graph.initializer if tensor.name in switches]:
        made.graph.initializer.remove(tensor)
    made.graph.input.extend(helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, []) for name in switches)
    return made, large


def _reducible_copy(
    node: onnx.NodeProto, weights: dict[str, tuple[onnx.GraphProto, onnx.TensorProto]]
) -> list[onnx.NodeProto]:
    """With inputs of its own, since a quantizer changes a tensor for all that read it."""
    duplicate, feeders = shallow.copy(node), []
    duplicate.name += COPY_SUFFIX
    duplicate.output[:] = [name and f"{name}/duplicate" for name in node.output]
    # The quantizer turns a tensor back into floats for an Identity, and forgets to for a Where.
    outputs = [
        helper.make_node("Identity", [f"{n}/duplicate"], [n + COPY_SUFFIX], f"{n}/duplicate") for n in node.output if n
    ]
    for position, name in enumerate(node.input):
        duplicate.input[position] = own = name and f"{duplicate.name}/{position}"
        if name in weights:
            graph, tensor = weights[name]
            graph.initializer.append(tensor)
            graph.initializer[-1].name = own
        elif name:
            feeders.append(helper.make_node("Identity", [name], [own], own))
    return [*feeders, duplicate, *outputs]


def _switched(node: onnx.NodeProto, group: int) -> list[onnx.NodeProto]:
    exact = shallow.copy(node)
    exact.output[:] = [name and f"{name}/float" for name in node.output]
    choices = [(name, [switch_name(group), name + COPY_SUFFIX, f"{name}/float"]) for name in node.output if name]
    return [exact, *(helper.make_node("Where", inputs, [name], f"{name}/switch") for name, inputs in choices)]


def _float_nodes(model: onnx.ModelProto, large: bool) -> list[str]:
    """Those that hold no graph, and whose outputs are all known to be floats."""
    typed = model if large else onnx.shape_inference.infer_shapes(model)
    entries = [entry for graph in all_graphs(typed.graph) for entry in (*graph.value_info, *graph.output)]
    floats = {entry.name for entry in entries if entry.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    plain = [node for node in all_nodes(model.graph) if not any(each.HasField("g") for each in node.attribute)]
    return [node.name for node in plain if {*node.output} - {""} <= floats]
