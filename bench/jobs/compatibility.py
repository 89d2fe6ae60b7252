"""Ask the runtimes about a model: who loads it, who takes which nodes, and what each level makes of it."""

from collections import Counter
from itertools import islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.core.config import Value
from bench.core.errors import BenchError
from bench.core.options import GRAPH_LEVELS
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.progress import Notices, Progress
from bench.core.provider import Provider
from bench.jobs.brief import Brief, read_brief
from bench.jobs.flags import Flags
from bench.jobs.planners import Planners
from bench.jobs.subject import Subject, open_subject
from bench.measure.outputs import OutputCheck
from bench.measure.pace import pilot_pace
from bench.measure.process import WorkerFailure, load_once
from bench.measure.profile import take_trace
from bench.measure.sample import Entrant
from bench.measure.track import Track
from bench.runtimes.describe import open_runtime
from bench.scenario.index_limits import all_graphs
from bench.scenario.model import Model, parse_model
from bench.search.wishes import complete
from bench.trace.events import observed_nodes


def ask_runtimes(
    target: str | Path, flags: Flags, notices: Notices, progress: Progress, observe: bool, model: Model | None = None
) -> dict[str, Any]:
    """With `observe`, `observed` has each node's shapes from a real call."""
    brief = read_brief(target, flags, progress)
    with TemporaryDirectory(prefix="bench-") as folder:
        scratch = Path(folder)
        try:
            subject = open_subject(
                brief.source, scratch / "inputs", flags.offline, Notices(Progress()), Progress(), model
            )
        except BenchError as error:
            notices.add("runtimes_not_asked", f"No runtime was asked. {error.message}")
            return {}
        planners = Planners(brief, subject, scratch, install=False)
        runtimes = [open_runtime(spec, flags.offline, progress) for spec in flags.runtimes]
        runtimes = runtimes or [planners.of(brief.wishes.registry.default).context.runtime]
        loads = {runtime.label: _refusal(subject, runtime) for runtime in runtimes}
        able = next((runtime for runtime in runtimes if not loads[runtime.label]), None)
        return {
            "runtimes": {label: {"loads": reason is None, "reason": reason} for label, reason in loads.items()},
            "providers": {p.name: _placement(brief, subject, planners, p, scratch) for p in brief.wishes.providers},
            "levels": _levels(subject, able, scratch, progress) if able else {},
            "observed": _observed(brief, subject, able, scratch) if able and observe else {},
        }


def save_optimized(target: str | Path, flags: Flags, folder: Path, progress: Progress) -> Path:
    brief = read_brief(target, flags, progress)
    subject = open_subject(brief.source, folder / "inputs", flags.offline, brief.notices, progress)
    runtime = Planners(brief, subject, folder).of(brief.wishes.registry.default).context.runtime
    if refusal := _refusal(subject, runtime, "all", folder / "optimized.onnx"):
        raise BenchError("bad_model", f"{runtime.label} cannot load the model: {refusal}")
    return folder / "optimized.onnx"


def _refusal(subject: Subject, runtime: Runtime, level: str = "disabled", saved: Path | None = None) -> str | None:
    session = _session(subject, level)
    if saved:
        session.options["optimized_model_filepath"] = str(saved)
        session.config_entries["session.optimized_model_external_initializers_file_name"] = f"{saved.name}.data"
    try:
        load_once(runtime, session)
    except WorkerFailure as failure:
        return failure.cause
    return None


def _placement(brief: Brief, subject: Subject, planners: Planners, provider: Provider, scratch: Path) -> dict[str, Any]:
    found = planners.availability(provider)
    if found.runtime is None:
        return {"status": found.status, "reason": found.reason}
    brief.progress.stage(f"Asking {provider.name}")
    try:
        plan = planners.of(provider).plan(complete(provider, {}))
        placement = take_trace(_track(brief, scratch), Entrant(provider.name, plan, subject.workload), runs=0).placement
    except (WorkerFailure, ValueError) as failure:
        return {"status": "failed", "runtime": found.runtime.label, "reason": str(failure)}
    taken = placement.nodes.get(provider.ort_name, 0)
    return {"status": "usable", "runtime": found.runtime.label, "taken": taken, **placement.model_dump()}


def _observed(brief: Brief, subject: Subject, runtime: Runtime, scratch: Path) -> dict[str, Any]:
    plan = Plan(launch=Launch(runtime=runtime), session=_session(subject, "disabled"))
    try:
        return observed_nodes(take_trace(_track(brief, scratch), Entrant("shapes", plan, subject.workload), 0).path)
    except WorkerFailure:  # The CPU provider's own entry gives the cause.
        return {}


def _track(brief: Brief, scratch: Path) -> Track:
    return Track(brief.machine, scratch, OutputCheck(), pilot_pace(0.0))


def _session(subject: Subject, level: str) -> Session:
    options: dict[str, Value] = {"graph_optimization_level": GRAPH_LEVELS[level]}
    return Session(model=str(subject.model.path), options=options, custom_ops=subject.custom_ops)


def _levels(subject: Subject, runtime: Runtime, scratch: Path, progress: Progress) -> dict[str, Any]:
    """Each level against the one below it, on the CPU provider."""
    progress.stage("Trying each optimization level")
    counts, saved = {}, scratch / "level.onnx"
    for level in GRAPH_LEVELS:
        if not _refusal(subject, runtime, level, saved):
            counts[level] = Counter(
                node.op_type for graph in all_graphs(parse_model(saved).graph) for node in graph.node
            )
        saved.with_name(f"{saved.name}.data").unlink(missing_ok=True)
    steps = pairwise([*islice(counts.items(), 1), *counts.items()])
    return {
        level: {"nodes": own.total(), "added": dict(own - below), "removed": dict(below - own)}
        for (_, below), (level, own) in steps
    }
