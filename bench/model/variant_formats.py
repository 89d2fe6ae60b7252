"""Save a model as ORT has optimized it, under the runtime that will load it."""

from pathlib import Path
from typing import Any

from bench.core.config import Value
from bench.core.options import GRAPH_LEVELS
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.variant import COMPILED, OPTIMIZED_ONNX
from bench.model.variant_recipe import Job
from bench.targets.loading import load_once
from bench.targets.local_worker import ask_builder
from bench.targets.target import Target

MINIMAL_BUILD = "optimization.minimal_build_optimizations"
LEVEL = "graph_optimization_level"
OPERATORS = "required_operators.config"


def convert(target: Target, job: Job, plan: Plan) -> dict[str, Any]:
    kind, level, runtime = job.settings["format"], job.settings["graph_optimization"], plan.launch.runtime
    if kind == COMPILED:
        return _compile(target, job, plan)
    is_onnx = kind in OPTIMIZED_ONNX
    entries = {"session.save_model_format": "ONNX" if is_onnx else "ORT"}
    if job.large and not is_onnx:
        return {"useless": "ORT format is one buffer, which cannot hold a model this large"}
    if kind == "external" or job.large or (job.external and is_onnx):
        entries["session.optimized_model_external_initializers_file_name"] = f"{job.output.name}.data"
    if kind == "ort_runtime":
        entries["optimization.disable_specified_optimizers"] = "NchwcTransformer"
        # A reduced build needs the kernels of the graph both before and after its saved optimizations are replayed.
        _save(target, job, job.output.with_name("replayed.ort"), entries | {MINIMAL_BUILD: "apply"}, runtime)
        entries[MINIMAL_BUILD] = "save"
    _save(target, job, job.output, entries, runtime)

    asked = Session(options={LEVEL: GRAPH_LEVELS[level]})
    _, saving, used = target.named(runtime.target).for_saving(Launch(runtime=runtime), asked)
    if saving.runtime.target != runtime.target:
        how = f"ONNX Runtime {saving.runtime.version} saved the model file, at level {used.options[LEVEL]}"
        return {"notes": [f"{how}, for {runtime.label}, which cannot save one."]}
    ties = [f"ONNX Runtime {runtime.version}"] if level in ("extended", "all") or not is_onnx else []
    if level == "all" and kind != "ort_runtime":
        ties.append("this kind of CPU" if target.named(runtime.target).cpus_here else "the device's kind of CPU")
    return {"notes": [f"The model file is tied to {' and '.join(ties)}."] if ties else []}


def _compile(target: Target, job: Job, plan: Plan) -> dict[str, Any]:
    """The provider's result is embedded, so that the model stays one file."""
    if job.large:
        return {"useless": "a compiled model this large cannot be embedded in one file"}
    entries = {"ep.context_enable": "1", "ep.context_embed_mode": "1", "ep.context_file_path": str(job.output)}
    session = plan.session.replace(model=str(job.source), config_entries=plan.session.config_entries | entries)
    load_once(target, plan.launch, session)
    if not job.output.is_file():
        return {"useless": f"{plan.provider} saved no compiled model"}
    return {"notes": [f"The model file is compiled by {plan.provider} {plan.launch.runtime.version} for this device."]}


def required_operators(model: Path) -> Path:
    """The list of kernels that a reduced or mobile build of ORT needs for an ORT-format model in the cache."""
    path = model.with_name(OPERATORS)
    if not path.is_file():
        ask_builder("operators", models=[str(file) for file in model.parent.glob("*.ort")], target=str(path))
    return path


def _save(target: Target, job: Job, file: Path, entries: dict[str, str], runtime: Runtime) -> None:
    level = GRAPH_LEVELS[job.settings["graph_optimization"]]
    options: dict[str, Value] = {LEVEL: level, "optimized_model_filepath": str(file)}
    session = Session(model=str(job.source), options=options, config_entries=entries, custom_ops=job.custom_ops)
    load_once(target, Launch(runtime=runtime), session)
