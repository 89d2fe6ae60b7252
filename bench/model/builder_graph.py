"""Changes to a model's graph: repairs, its opset, its shapes, and fusions."""

from collections import Counter

import onnx

from bench.core.text import counted
from bench.core.variant import repairs_in
from bench.model.builder_models import Made, copy, operators, opset_of
from bench.model.repair_registry import apply_repair
from bench.model.variant_recipe import Job

# ORT's fusions match the graphs of one family each, and otherwise silently do nothing.
FAMILIES = ("bert", "vit", "gpt2")


def rewrite(model: onnx.ModelProto, job: Job) -> Made:
    settings, made = job.settings, Made()
    for name in repairs_in(settings["repair"]):
        if not (note := apply_repair(model, name)):
            return Made(useless=f"the model does not have the pattern `{name}`")
        made.notes.append(note)
    if settings["opset"] and settings["opset"] != opset_of(model):
        made.notes.append(f"Converted from opset {opset_of(model)} to {settings['opset']}.")
        model = convert_opset(model, settings["opset"])
    if settings["fixed_dims"]:
        _fix_shapes(model, settings["fixed_dims"])
        shapes = ", ".join(f"{name} {list(shape)}" for name, shape in settings["fixed_dims"].items())
        made.notes.append(f"The model takes only these shapes: {shapes}.")
    before = operators(model)
    if settings["rewrite"] == "fused":
        model, fusions = _fuse(model)
        if not fusions:
            return Made(useless="no transformer fusion matched")
        made.details["fusions"] = fusions
        missed = "" if any("Attention" in name for name in fusions) else " Attention did not fuse."
        made.notes.append(f"Fusions applied: {', '.join(f'{n} {name}' for name, n in fusions.items())}.{missed}")
    if settings["rewrite"] == "slim":
        import onnxslim

        model = onnxslim.slim(model)
        if operators(model) == before:
            return Made(useless="onnxslim found nothing to simplify")
        made.notes.append(f"onnxslim turned {counted(before.total(), 'node')} into {operators(model).total()}.")
    if not made.notes:
        return Made(useless="the model has that opset already")
    made.model = model
    return made


def convert_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    converted = onnx.version_converter.convert_version(model, opset)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    converted.ir_version = max(model.ir_version, needed)
    return converted


def _fix_shapes(model: onnx.ModelProto, shapes: dict[str, list[int]]) -> None:
    for entry in model.graph.input:
        if entry.name in shapes:
            for dim, size in zip(entry.type.tensor_type.shape.dim, shapes[entry.name], strict=True):
                dim.dim_value = size
    # ORT infers these again, now with numbers.
    del model.graph.value_info[:]


def _fuse(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, int]]:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    before, best, best_fusions = operators(model), model, Counter[str]()
    for family in FAMILIES:
        options = FusionOptions(family)
        # That fusion narrows the model's inputs to int32, which would change its interface.
        options.enable_embed_layer_norm = False
        fused = optimize_by_fusion(copy(model), family, optimization_options=options)
        fused.topological_sort()
        known = fused.get_fused_operator_statistics()
        applied = Counter({name: count for name, count in (operators(fused.model) - before).items() if name in known})
        if any("Attention" in name for name in applied):
            return fused.model, dict(applied)
        if not applied:
            break
        if applied.total() > best_fusions.total():
            best, best_fusions = fused.model, applied
    return best, dict(best_fusions)
