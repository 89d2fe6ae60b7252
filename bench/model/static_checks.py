"""Static checks of a model: what is invalid in it, or will make it slow."""

from collections import Counter
from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from bench.core.errors import first_few
from bench.core.result import Finding
from bench.core.text import counted
from bench.model.costs import GraphCosts
from bench.scenario.index_limits import all_graphs, all_nodes
from bench.scenario.weights import FLOATS, Tensors, nodes_with_tensors, pieces, stored_tensors, values

STANDARD = ("", "ai.onnx", "ai.onnx.ml", "ai.onnx.training", "ai.onnx.preview.training")
SHAPE_ARITHMETIC = {"Gather", "Unsqueeze", "Squeeze", "Concat", "Slice", "Cast", "Add", "Sub", "Mul", "Div"}
# Tensors larger than this are weights, which the checker and shape inference need not be handed.
SMALL = 1024
REMEDIES = {
    "checker": "Export it again. ORT may still load it, but other tools may not.",
    "shape_conflict": "Delete the stale `value_info`, or correct the shapes of its inputs and outputs.",
    "shape_inference": "Set the input sizes with `--dim` or `--shape`.",
    "unknown_shapes": "`bench layers` shows them. Providers that compile a graph may compile it again for each shape.",
    "training_mode": "Call `eval()` before exporting.",
    "fixed_batch": "Export it with a dynamic first axis to batch requests.",
    "double_precision": "Export it in float32, which is faster and which every provider supports.",
    "unused_weights": "`bench convert --set rewrite=slim` removes them.",
    "nan_weights": "Export it from a checkpoint saved before training diverged.",
    "shape_arithmetic": "For fixed sizes, `bench convert --set fixed_dims=true --set rewrite=slim` folds them.",
    "ort_operators": "Keep the original for other runtimes.",
    "custom_operators": "Name their library under `custom_ops`.",
    "deprecated_operators": "Export it for a newer opset, or run `bench convert --set opset=17`.",
}


def check_model(model: onnx.ModelProto, folder: Path, costs: GraphCosts) -> list[Finding]:
    nodes = all_nodes(model.graph)
    tensors = [pair for graph in all_graphs(model.graph) for pair in stored_tensors(graph).items()]
    found = [
        *_validity(model, costs),
        *_training(model, folder),
        *_interface(model, tensors),
        *_weights(model, nodes, tensors, folder),
        *_operators(nodes),
    ]
    return [Finding(code=code, cause=cause, remedy=REMEDIES[code]) for code, cause in found]


Found = Iterator[tuple[str, str]]
# Subgraphs may reuse a name, so these are pairs and no dictionary.
NamedTensors = list[tuple[str, TensorProto]]


def _weightless(model: onnx.ModelProto) -> onnx.ModelProto:
    """Copy a model with its weights turned into inputs, so that it is checked quickly and at any size."""
    graph, declared = model.graph, {entry.name for entry in model.graph.input}
    heavy = {t.name: t for t in graph.initializer if prod(t.dims) > SMALL or t.data_location == TensorProto.EXTERNAL}
    inputs = [onnx.helper.make_tensor_value_info(n, t.data_type, t.dims) for n, t in heavy.items() if n not in declared]
    light = [tensor for tensor in graph.initializer if tensor.name not in heavy]
    copy = onnx.helper.make_graph(
        graph.node, graph.name, [*graph.input, *inputs], graph.output, light, value_info=graph.value_info
    )
    return onnx.helper.make_model(copy, ir_version=model.ir_version, opset_imports=model.opset_import)


def _validity(model: onnx.ModelProto, costs: GraphCosts) -> Found:
    light = _weightless(model)
    try:
        onnx.checker.check_model(light)
    except onnx.checker.ValidationError as error:
        yield "checker", f"ONNX's checker rejects the model: {' '.join(str(error).split())[:300]}"
    try:
        onnx.shape_inference.infer_shapes(light, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        yield "shape_conflict", f"Its shapes or types conflict: {' '.join(str(error).split())[:300]}"
    unknown = [node.node for node in costs.nodes if node.output_shapes[:1] == (None,)]
    if costs.failure:
        yield "shape_inference", f"Shape inference failed at these sizes: {costs.failure}"
    elif unknown:
        nodes = counted(len(unknown), "node")
        yield "unknown_shapes", f"The output shapes of {nodes} are known only at run time, first at {unknown[0]}."


def _training(model: onnx.ModelProto, folder: Path) -> Found:
    def trains(node: onnx.NodeProto, tensors: Tensors) -> bool:
        if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] in tensors:
            return bool(values(tensors[node.input[2]], folder).any())
        return node.op_type == "BatchNormalization" and any(a.name == "training_mode" and a.i for a in node.attribute)

    nodes = nodes_with_tensors(model.graph, {})
    if names := [node.name or node.op_type for node, tensors in nodes if trains(node, tensors)]:
        yield "training_mode", f"These nodes are in training mode: {first_few(names)}."


def _interface(model: onnx.ModelProto, tensors: NamedTensors) -> Found:
    weights = stored_tensors(model.graph)
    inputs = [entry for entry in model.graph.input if entry.name not in weights]
    firsts = [shape.dim[0].dim_value for entry in inputs if len((shape := entry.type.tensor_type.shape).dim) > 1]
    if firsts and all(size > 0 for size in firsts):
        yield "fixed_batch", f"The batch is fixed at {firsts[0]}."
    doubles = [entry.name for entry in inputs if entry.type.tensor_type.elem_type == TensorProto.DOUBLE]
    doubles += [name for name, tensor in tensors if tensor.data_type == TensorProto.DOUBLE]
    casts = (node for node in all_nodes(model.graph) if node.op_type == "Cast")
    doubles += [n.output[0] for n in casts if any(a.name == "to" and a.i == TensorProto.DOUBLE for a in n.attribute)]
    if doubles:
        yield "double_precision", f"These tensors are double precision: {first_few(doubles)}."


def _weights(model: onnx.ModelProto, nodes: list[onnx.NodeProto], tensors: NamedTensors, folder: Path) -> Found:
    used = {name for node in nodes for name in node.input}
    used |= {entry.name for graph in all_graphs(model.graph) for entry in graph.output}
    if unused := [t for graph in all_graphs(model.graph) for t in graph.initializer if t.name not in used]:
        size = counted(sum(prod(t.dims) for t in unused), "parameter")
        yield "unused_weights", f"No node reads {first_few(t.name for t in unused)} ({size})."
    floats = [(name, tensor) for name, tensor in tensors if tensor.data_type in FLOATS]
    if broken := [name for name, tensor in floats if any(np.isnan(piece).any() for piece in pieces(tensor, folder))]:
        yield "nan_weights", f"These weights hold NaN: {first_few(broken)}."


def _operators(nodes: list[onnx.NodeProto]) -> Found:
    shapes, arithmetic = set(), 0
    for node in nodes:
        if node.op_type == "Shape" or (node.op_type in SHAPE_ARITHMETIC and node.input[0] in shapes):
            shapes.update(node.output)
            arithmetic += 1
    if arithmetic:
        yield "shape_arithmetic", f"Computing shapes takes {counted(arithmetic, 'node')}, on the CPU in every call."

    counts = Counter((node.domain, node.op_type) for node in nodes)
    if contrib := sorted(op_type for domain, op_type in counts if domain.startswith("com.microsoft")):
        yield "ort_operators", f"Only ONNX Runtime has {first_few(contrib)}."
    if custom := sorted(f"{d}.{op}" for d, op in counts if d not in STANDARD and not d.startswith("com.microsoft")):
        yield "custom_operators", f"These operators are custom: {first_few(custom)}."
    standard = [("" if domain == "ai.onnx" else domain, op) for domain, op in counts]
    known = (onnx.defs.get_schema(op, domain=domain) for domain, op in standard if onnx.defs.has(op, domain))
    if old := sorted(schema.name for schema in known if schema.deprecated):
        yield "deprecated_operators", f"ONNX has deprecated {first_few(old)}."
