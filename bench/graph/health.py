"""What is wrong with a model, or will make it slow."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from bench.core.result import Finding
from bench.graph.anatomy import Anatomy
from bench.graph.weights import FLOATS, constants, pieces, values
from bench.scenario.index_limits import all_graphs, all_nodes

STANDARD = ("", "ai.onnx", "ai.onnx.ml", "ai.onnx.training", "ai.onnx.preview.training")
SHAPE_ARITHMETIC = {"Gather", "Unsqueeze", "Squeeze", "Concat", "Slice", "Cast", "Add", "Sub", "Mul", "Div"}
# Tensors larger than this are weights, which the checker and shape inference need not be handed.
SMALL = 1024


def check_health(model: onnx.ModelProto, folder: Path, anatomy: Anatomy) -> list[Finding]:
    nodes = all_nodes(model.graph)
    tensors = constants(model.graph)
    found = [
        *_validity(model, anatomy),
        *_training(nodes, tensors, folder),
        *_interface(model, tensors),
        *_weights(model, nodes, tensors, folder),
        *_operators(model, nodes),
    ]
    return [Finding(code=code, cause=cause, remedy=remedy) for code, cause, remedy in found]


Found = Iterator[tuple[str, str, str]]


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")


def _weightless(model: onnx.ModelProto) -> onnx.ModelProto:
    """With its weights turned into inputs, so that it is checked quickly and at any size."""
    graph, declared = model.graph, {entry.name for entry in model.graph.input}
    heavy = {t.name: t for t in graph.initializer if prod(t.dims) > SMALL or t.data_location == TensorProto.EXTERNAL}
    inputs = [onnx.helper.make_tensor_value_info(n, t.data_type, t.dims) for n, t in heavy.items() if n not in declared]
    light = [tensor for tensor in graph.initializer if tensor.name not in heavy]
    twin = onnx.helper.make_graph(
        graph.node, graph.name, [*graph.input, *inputs], graph.output, light, value_info=graph.value_info
    )
    return onnx.helper.make_model(twin, ir_version=model.ir_version, opset_imports=model.opset_import)


def _validity(model: onnx.ModelProto, anatomy: Anatomy) -> Found:
    light = _weightless(model)
    try:
        onnx.checker.check_model(light)
    except onnx.checker.ValidationError as error:
        cause = f"ONNX's checker refuses it: {' '.join(str(error).split())[:300]}"
        yield "checker", cause, "Export it again. ORT may load it all the same, but other tools will not."
    try:
        onnx.shape_inference.infer_shapes(light, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        cause = f"Its shapes or types conflict: {' '.join(str(error).split())[:300]}"
        yield "shape_conflict", cause, "Delete the stale `value_info`, or mend the shapes of its inputs and outputs."
    unknown = [node.node for node in anatomy.nodes if node.output_shapes[:1] == (None,)]
    if anatomy.failure:
        yield (
            "shape_inference",
            f"Shape inference failed at these sizes: {anatomy.failure}",
            "Set yours with --dim or --shape.",
        )
    elif unknown:
        cause = f"The shapes of {len(unknown)} nodes cannot be inferred without a call, from {unknown[0]} on."
        yield "unknown_shapes", cause, "`bench layers` shows them. Providers that compile a graph may rebuild for each."


def _training(nodes: list[onnx.NodeProto], tensors: dict[str, TensorProto], folder: Path) -> Found:
    def trains(node: onnx.NodeProto) -> bool:
        if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] in tensors:
            return bool(values(tensors[node.input[2]], folder).any())
        return node.op_type == "BatchNormalization" and any(a.name == "training_mode" and a.i for a in node.attribute)

    if names := [node.name or node.op_type for node in nodes if trains(node)]:
        yield "training_mode", f"These nodes are in training mode: {_some(names)}.", "Call `eval()` before exporting."


def _interface(model: onnx.ModelProto, tensors: dict[str, TensorProto]) -> Found:
    inputs = [entry for entry in model.graph.input if entry.name not in tensors]
    firsts = [shape.dim[0].dim_value for entry in inputs if len((shape := entry.type.tensor_type.shape).dim) > 1]
    if firsts and all(size > 0 for size in firsts):
        yield (
            "fixed_batch",
            f"The batch is fixed at {firsts[0]}.",
            "Export it with a dynamic first axis to batch requests.",
        )
    doubles = [entry.name for entry in inputs if entry.type.tensor_type.elem_type == TensorProto.DOUBLE]
    doubles += [name for name, tensor in tensors.items() if tensor.data_type == TensorProto.DOUBLE]
    casts = (node for node in all_nodes(model.graph) if node.op_type == "Cast")
    doubles += [
        node.output[0] for node in casts if any(a.name == "to" and a.i == TensorProto.DOUBLE for a in node.attribute)
    ]
    if doubles:
        cause = f"These tensors are double precision: {_some(doubles)}."
        yield "double_precision", cause, "Export it in float32, which is faster and which every provider takes."


def _weights(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], tensors: dict[str, TensorProto], folder: Path
) -> Found:
    used = {name for node in nodes for name in node.input}
    used |= {entry.name for graph in all_graphs(model.graph) for entry in graph.output}
    if unused := [
        tensor for graph in all_graphs(model.graph) for tensor in graph.initializer if tensor.name not in used
    ]:
        cause = f"Nothing reads {_some(t.name for t in unused)}: {sum(prod(t.dims) for t in unused):,} parameters."
        yield "unused_weights", cause, "`bench convert --set rewrite=slim` removes them."
    floats = {name: tensor for name, tensor in tensors.items() if tensor.data_type in FLOATS}
    if broken := [
        name for name, tensor in floats.items() if any(np.isnan(piece).any() for piece in pieces(tensor, folder))
    ]:
        yield (
            "nan_weights",
            f"These weights hold NaN: {_some(broken)}.",
            "Export it from a checkpoint before they diverged.",
        )


def _operators(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> Found:
    shapes, arithmetic = set(), 0
    for node in nodes:
        if node.op_type == "Shape" or (node.op_type in SHAPE_ARITHMETIC and node.input[0] in shapes):
            shapes.update(node.output)
            arithmetic += 1
    if arithmetic:
        cause = f"{arithmetic} nodes only compute shapes, on the CPU and in every call."
        yield (
            "shape_arithmetic",
            cause,
            "Where sizes never change, `bench convert --set fixed_dims=true --set rewrite=slim` folds them.",
        )

    counts = Counter((node.domain, node.op_type) for node in nodes)
    if contrib := sorted(op_type for domain, op_type in counts if domain.startswith("com.microsoft")):
        yield "ort_operators", f"Only ONNX Runtime has {_some(contrib)}.", "Keep the original for other runtimes."
    if custom := sorted(f"{d}.{op}" for d, op in counts if d not in STANDARD and not d.startswith("com.microsoft")):
        yield (
            "custom_operators",
            f"These operators are custom: {_some(custom)}.",
            "Name their library under `custom_ops`.",
        )
    standard = [(domain.replace("ai.onnx", "") if domain == "ai.onnx" else domain, op) for domain, op in counts]
    old = sorted(
        op
        for domain, op in standard
        if onnx.defs.has(op, domain) and onnx.defs.get_schema(op, domain=domain).deprecated
    )
    if old:
        yield (
            "deprecated_operators",
            f"ONNX has deprecated {_some(old)}.",
            "Export it for a newer opset, or run `bench convert --set opset=17`.",
        )
