"""One model in which each group of nodes can be switched between float and reduced precision, by an input.

Ranking the groups then takes one build, and not one for each.
"""

import copy as shallow
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from bench.model.builder_models import copy
from bench.model.builder_precision import Reducer
from bench.model.variant_recipe import Job
from bench.quality.seeding import replace_nodes
from bench.scenario.index_limits import all_graphs, all_nodes

COPY_SUFFIX = "/reduced"
# The weights of the model are there twice, and one file holds 2 GB.
LARGE_BYTES = 900_000_000


def with_switches(reducer: Reducer, groups: Sequence[Sequence[str]]) -> tuple[onnx.ModelProto, Job, list[str]]:
    """Return the model, a Job that says whether it is large, and the name of each group's switch."""
    model = copy(reducer.model)
    job = reducer.job.replace(large=reducer.job.large or model.ByteSize() > LARGE_BYTES)
    switches = [f"reduce group {number}" for number in range(len(groups))]
    switch_of = {name: switch for switch, group in zip(switches, groups, strict=True) for name in group}
    if job.settings["precision"] == "fp16":
        switch_of = {name: switch_of[name] for name in _float_nodes(model, job.large) if name in switch_of}
    weights = {tensor.name: (graph, tensor) for graph in all_graphs(model.graph) for tensor in graph.initializer}
    grouped = [node for node in all_nodes(model.graph) if node.name in switch_of]
    doubled = {node.name: _reducible_copy(node, weights) + _switched(node, switch_of[node.name]) for node in grouped}
    replace_nodes(model, lambda node: doubled.get(node.name, [node]))
    # Constants for now, since calibration feeds only the model's own inputs.
    model.graph.initializer.extend(numpy_helper.from_array(np.array(False), name) for name in switches)
    in_float = {node.name for node in all_nodes(model.graph) if not node.name.endswith(COPY_SUFFIX)}
    made = Reducer(model, job, reducer.feeds).make(in_float)
    for tensor in [tensor for tensor in made.graph.initializer if tensor.name in switches]:
        made.graph.initializer.remove(tensor)
    made.graph.input.extend(helper.make_tensor_value_info(name, TensorProto.BOOL, []) for name in switches)
    return made, job, switches


def _reducible_copy(node: NodeProto, weights: dict[str, tuple[GraphProto, TensorProto]]) -> list[NodeProto]:
    """Copy a node with inputs of its own, since a quantizer changes a tensor for all that read it."""
    duplicate, feeders = shallow.copy(node), []
    duplicate.name += COPY_SUFFIX
    duplicate.output[:] = [f"{name}/duplicate" if name else "" for name in node.output]
    # The quantizer turns a tensor back into floats for an Identity, and forgets to for a Where.
    renamed = [(f"{name}/duplicate", name + COPY_SUFFIX) for name in node.output if name]
    outputs = [helper.make_node("Identity", [old], [new], old) for old, new in renamed]
    for position, name in enumerate(node.input):
        duplicate.input[position] = own = f"{duplicate.name}/{position}" if name else ""
        if name in weights:
            graph, tensor = weights[name]
            graph.initializer.append(tensor)
            graph.initializer[-1].name = own
        elif name:
            feeders.append(helper.make_node("Identity", [name], [own], own))
    return [*feeders, duplicate, *outputs]


def _switched(node: NodeProto, switch: str) -> list[NodeProto]:
    exact = shallow.copy(node)
    exact.output[:] = [f"{name}/float" if name else "" for name in node.output]
    choices = [(name, [switch, name + COPY_SUFFIX, f"{name}/float"]) for name in node.output if name]
    return [exact, *(helper.make_node("Where", inputs, [name], f"{name}/switch") for name, inputs in choices)]


def _float_nodes(model: onnx.ModelProto, large: bool) -> list[str]:
    """The nodes that hold no graph, and whose outputs are all known to be floats."""
    typed = model if large else onnx.shape_inference.infer_shapes(model)
    entries = [entry for graph in all_graphs(typed.graph) for entry in (*graph.value_info, *graph.output)]
    floats = {entry.name for entry in entries if entry.type.tensor_type.elem_type == TensorProto.FLOAT}
    plain = [node for node in all_nodes(model.graph) if not any(each.HasField("g") for each in node.attribute)]
    return [node.name for node in plain if {*node.output} - {""} <= floats]
