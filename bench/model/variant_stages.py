"""From a Config to the stages that make its model, and to the files that the cache keeps of each."""

from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.core.accuracy import Gate
from bench.core.config import Config, Option
from bench.core.plan import Plan
from bench.core.provider import Context
from bench.core.record import fingerprint
from bench.core.variant import GRAPH_OPTIONS, PRECISION_OPTIONS, STATIC, WEIGHTS_ONLY, Stage
from bench.model.variant_formats import required_operators

RECIPE = "recipe.json"


@cache
def tools() -> dict[str, str]:
    """The versions of what builds a variant."""
    wheels = metadata.packages_distributions().get("onnxruntime", [])
    return {name: metadata.version(name) for name in ("ortbench", "onnx", "onnxslim", *wheels[:1])}


def stages_for(
    config: Config, source_sha256: str, context: Context, gate: Gate | None, compiler: object = None
) -> tuple[Stage, ...]:
    """Raises ValueError where the variant cannot be made. `compiler` is what a compiled format is tied to."""
    stages: list[Stage] = []
    workload, machine = context.workload, context.machine

    def add(kind: Any, settings: dict[str, Any], *also: object) -> None:
        key = fingerprint(stages[-1].key if stages else source_sha256, kind, settings, tools(), also)
        stages.append(Stage(kind=kind, settings=settings, key=key))

    if any(config[option.name] != option.default for option in GRAPH_OPTIONS):
        if config["fixed_dims"] and not workload.fixed_shapes:
            raise ValueError("`fixed_dims` needs a dynamic input that has one shape in all requests")
        shapes = workload.fixed_shapes if config["fixed_dims"] else {}
        add("graph", _settings(config, GRAPH_OPTIONS) | {"fixed_dims": shapes})
    if config["precision"] != "original":
        settings = _settings(config, PRECISION_OPTIONS)
        if "block_size" in settings:
            settings["block_size"] = settings["block_size"] or WEIGHTS_ONLY[settings["precision"]][1]
        if config["selective"] and gate is None:
            raise ValueError("`selective` needs an `accuracy` target")
        if config["selective"] and gate:
            # Which nodes err most depends on the CPU, where sums saturate.
            aim = gate.model_dump(exclude={"metric"}), workload.task.labels if workload.task else None
            add("precision", settings, workload.data_sha256, aim, machine.instruction_sets)
        else:
            add("precision", settings, workload.data_sha256 if config["precision"] in STATIC else None)
    if config["format"] != "onnx":
        # At level `all` the graph is laid out for this CPU's vector width.
        settings = {"format": config["format"], "graph_optimization": config["graph_optimization"]}
        tied_to = [compiler] if compiler else []
        add("format", settings, context.runtime.label, machine.cpu_model, machine.instruction_sets, *tied_to)
    return tuple(stages)


def _settings(config: Config, options: tuple[Option, ...]) -> dict[str, Any]:
    return {option.name: config[option.name] for option in options if option.name in config}


def companions(plan: Plan, external: Sequence[str]) -> list[str]:
    """The relative names of the files that must go with the model file. `external` are the original's."""
    if not plan.variant:
        return list(external)
    model = Path(plan.session.model)
    operators = [required_operators(model).name] if model.suffix == ".ort" else []
    return [RECIPE, *operators, *(path.name for path in model.parent.glob("*.data"))]
