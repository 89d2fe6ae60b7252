"""Load a model in ORT: which releases can, which nodes each provider takes, and what each level changes."""

from collections import Counter
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from bench.core.candidate import Candidate
from bench.core.config import Value
from bench.core.disk import scratch_folder
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.options import GRAPH_LEVELS
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.progress import Notices, Progress
from bench.core.provider import Provider, complete
from bench.core.request import MAIN_SESSION
from bench.explain.events import observed_nodes
from bench.explain.profile import take_trace
from bench.model.prepared import PreparedModel, with_session_keys
from bench.scenario.flags import Flags
from bench.scenario.index_limits import all_nodes
from bench.scenario.model import Model, parse_model
from bench.search.job_spec import JobSpec, read_job
from bench.search.planners import Planners
from bench.targets.launcher import Launcher
from bench.targets.loading import load_once
from bench.targets.schedule import pilot_timing


def ask_runtimes(
    target: str | Path, flags: Flags, notices: Notices, progress: Progress, observe: bool, model: Model | None = None
) -> dict[str, Any]:
    """With `observe`, `observed` has each node's shapes from a real call."""
    job = read_job(target, flags, progress, one_call=True)
    known = {MAIN_SESSION: with_session_keys(model, job.source)} if model else None
    with scratch_folder() as scratch:
        try:
            prepared = replace(job, notices=Notices(Progress()), progress=Progress()).prepare_model(
                scratch, models=known
            )
        except BenchError as error:
            notices.add("runtimes_not_asked", f"The model was not loaded in ORT. {error.message}")
            return {}
        planners = Planners(job, prepared, scratch, install=False)
        runtimes = [job.target.runtime(spec, flags.offline, progress) for spec in flags.runtimes]
        runtimes = runtimes or [planners.of(job.requested.registry.default).context.runtime]
        loads = {runtime.label: _load_error(job, prepared, runtime) for runtime in runtimes}
        able = next((runtime for runtime in runtimes if not loads[runtime.label]), None)
        return {
            "runtimes": {label: {"loads": reason is None, "reason": reason} for label, reason in loads.items()},
            "providers": {p.name: _placement(job, prepared, planners, p, scratch) for p in job.requested.providers},
            "levels": _levels(job, prepared, able, scratch) if able else {},
            "observed": _observed(job, prepared, able, scratch) if able and observe else {},
        }


def save_optimized(target: str | Path, flags: Flags, folder: Path, progress: Progress) -> Path:
    job = read_job(target, flags, progress, one_call=True)
    prepared = job.prepare_model(folder / "inputs")
    runtime = Planners(job, prepared, folder).of(job.requested.registry.default).context.runtime
    if error := _load_error(job, prepared, runtime, "all", folder / "optimized.onnx"):
        raise BenchError("bad_model", f"{runtime.label} cannot load the model: {error}")
    return folder / "optimized.onnx"


def _load_error(
    job: JobSpec, prepared: PreparedModel, runtime: Runtime, level: str = "disabled", saved: Path | None = None
) -> str | None:
    session = _session(prepared, level)
    if saved:
        session.options["optimized_model_filepath"] = str(saved)
        session.config_entries["session.optimized_model_external_initializers_file_name"] = f"{saved.name}.data"
    try:
        load_once(job.target, Launch(runtime=runtime), session)
    except WorkerFailure as failure:
        return failure.cause
    return None


def _placement(
    job: JobSpec, prepared: PreparedModel, planners: Planners, provider: Provider, scratch: Path
) -> dict[str, Any]:
    found = planners.availability(provider)
    if found.runtime is None:
        return {"status": found.status, "reason": found.reason}
    job.progress.stage(f"Loading the model on {provider.name}")
    try:
        plan = planners.of(provider).plan(complete(provider, {}))
        placement = take_trace(_launcher(job, scratch), Candidate(provider.name, plan, prepared.workload), 0).placement
    except (WorkerFailure, ValueError) as failure:
        return {"status": "failed", "runtime": found.runtime.label, "reason": str(failure)}
    taken = placement.nodes.get(provider.ort_name, 0)
    return {"status": "usable", "runtime": found.runtime.label, "taken": taken, **placement.model_dump()}


def _observed(job: JobSpec, prepared: PreparedModel, runtime: Runtime, scratch: Path) -> dict[str, Any]:
    plan = Plan.of_session(Launch(runtime=runtime), _session(prepared, "disabled"))
    try:
        return observed_nodes(take_trace(_launcher(job, scratch), Candidate("shapes", plan, prepared.workload), 0).path)
    except WorkerFailure:  # The CPU provider's own entry gives the cause.
        return {}


def _launcher(job: JobSpec, scratch: Path) -> Launcher:
    return Launcher(job.target, scratch, pilot_timing(0.0))


def _session(prepared: PreparedModel, level: str) -> Session:
    options: dict[str, Value] = {"graph_optimization_level": GRAPH_LEVELS[level]}
    return Session(model=str(prepared.model.path), options=options, custom_ops=prepared.model.custom_ops)


def _levels(job: JobSpec, prepared: PreparedModel, runtime: Runtime, scratch: Path) -> dict[str, Any]:
    """Each level against the one below it, on the CPU provider."""
    job.progress.stage("Trying each optimization level")
    counts, saved = {}, scratch / "level.onnx"
    for level in GRAPH_LEVELS:
        if not _load_error(job, prepared, runtime, level, saved):
            counts[level] = Counter(node.op_type for node in all_nodes(parse_model(saved).graph))
        saved.with_name(f"{saved.name}.data").unlink(missing_ok=True)
    steps = pairwise([*islice(counts.items(), 1), *counts.items()])
    return {
        level: {"nodes": own.total(), "added": dict(own - below), "removed": dict(below - own)}
        for (_, below), (level, own) in steps
    }
