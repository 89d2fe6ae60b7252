"""Convert a model to ORT format, with its graph optimizations baked in."""

from pathlib import Path

from bench.core.files import atomic, cache_dir
from bench.core.machine import Machine
from bench.core.options import GRAPH_LEVELS
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.record import fingerprint
from bench.measure.process import WorkerProcess
from bench.scenario.model import Model

TIMEOUT_S = 1800.0


def converted_path(model: Model, level: str, runtime: Runtime, machine: Machine) -> Path:
    """At level `all` the graph is laid out for this CPU's vector width, so the CPU is part of the key."""
    key = fingerprint(model.sha256, level, runtime.label, machine.cpu_model, machine.instruction_sets)
    return cache_dir("variants") / key / "model.ort"


def convert(model: Model, level: str, runtime: Runtime, custom_ops: tuple[str, ...], target: Path) -> None:
    """Raises WorkerFailure where ORT cannot."""
    with atomic(target) as partial, WorkerProcess(runtime.python) as worker:
        session = Session(
            model=str(model.path),
            options={"graph_optimization_level": GRAPH_LEVELS[level], "optimized_model_filepath": str(partial)},
            config_entries={"session.save_model_format": "ORT"},
            custom_ops=custom_ops,
        )
        worker.ask(
            "load", TIMEOUT_S, plan=Plan(launch=Launch(runtime=runtime), session=session).model_dump(), replica=0
        )
