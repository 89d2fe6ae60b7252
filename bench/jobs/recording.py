"""Run a job into a run folder: record it as it goes, and leave the folder readable however it ends."""

import platform
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from bench.core.errors import BenchError, Interrupted
from bench.core.result import Result
from bench.deploy.folder import write_deploy
from bench.jobs.brief import Brief
from bench.jobs.subject import Subject, open_subject
from bench.jobs.workshop import Workshop, open_workshop
from bench.measure.process import WorkerFailure
from bench.measure.profile import take_trace
from bench.measure.sample import Entrant
from bench.report.page import write_report
from bench.scenario.sources import public_name
from bench.search.rig import Rig
from bench.store import record as names
from bench.store.record import ModelFacts, RunRecord, Status
from bench.store.run import Run, load
from bench.store.writer import RunWriter
from bench.trace.events import read_nodes
from bench.trace.tables import per_node

LIBRARIES = ("ortbench", "onnx", "numpy", "optuna", "pandas")
TRACED_RUNS, TRACING_S = 30, 0.25

Job = Callable[[Workshop, RunWriter], Result]


def record_job(command: str, brief: Brief, out: str | Path, job: Job) -> Run:
    writer = RunWriter(Path(out).expanduser(), _first_record(command, brief))
    try:
        _carry_out(brief, writer, job)
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        if not writer.has_measurements:
            shutil.rmtree(writer.folder, ignore_errors=True)
            raise
        cause = error.message if isinstance(error, BenchError) else None if interrupted else repr(error)
        _close(brief, writer, Status.INTERRUPTED if interrupted else Status.FAILED, cause)
        if interrupted:
            raise Interrupted(writer.folder) from None
        raise
    return _close(brief, writer, Status.FINISHED)


def _first_record(command: str, brief: Brief) -> RunRecord:
    source, scenario = brief.source, brief.source.scenario
    return RunRecord(
        command=command,
        name=source.name,
        started_at=datetime.now(UTC),
        scenario=source.written | {"model": public_name(scenario.model)},
        objective=scenario.objective,
        limits=scenario.constraints.limits,
        threshold=scenario.threshold,
        budget_s=scenario.budget,
        machine=brief.machine,
        libraries={"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES},
    )


def _carry_out(brief: Brief, writer: RunWriter, job: Job) -> None:
    subject = open_subject(
        brief.source, writer.folder / names.INPUTS, brief.flags.offline, brief.notices, brief.progress
    )
    workload = subject.workload.relocated(lambda file: Path(file).relative_to(writer.folder).as_posix())
    writer.update(model=_facts(brief, subject), workload=workload)
    with open_workshop(brief, subject, writer.add_heat) as workshop:
        result, budget = job(workshop, writer), workshop.rig.budget
        for caution in result.cautions:
            brief.notices.add(caution.code, caution.message)
        if budget.spent_s > 1.3 * budget.seconds + 2:
            message = (
                f"Measuring took {budget.spent_s:.0f} s: {budget.seconds:g} s is too short to confirm anything here."
            )
            brief.notices.add("over_budget", f"{message} A larger --budget also searches further.")
        writer.update(result=result, measured_s=budget.spent_s)
        if result.best:
            write_deploy(writer.folder / names.DEPLOY, writer.record, result.best)
        _profile(workshop.rig, result, writer)


def _facts(brief: Brief, subject: Subject) -> ModelFacts:
    model, source = subject.model, public_name(brief.source.scenario.model)
    return ModelFacts(
        source=source, path=str(model.path), external=model.external, sha256=model.sha256, size_mb=model.size_mb
    )


def _profile(rig: Rig, result: Result, writer: RunWriter) -> None:
    nodes, traces = {}, {}
    runs = max(2, min(TRACED_RUNS, round(TRACING_S / rig.pilot.call_s)))
    for measured in (result.baseline, *result.finalists):
        rig.progress.stage(f"Profiling {measured.name}")
        try:
            trace = take_trace(rig.track, Entrant(measured.name, measured.plan, rig.workload), runs)
        except WorkerFailure as failure:
            rig.notices.add("no_profile", f"{measured.name} could not be profiled: {failure.cause}. Its times stand.")
            continue
        nodes[measured.name], traces[measured.name] = per_node(read_nodes(trace.path), trace.warm_up_runs), trace.path
    if nodes:
        writer.add_profiles(nodes, traces)


def _close(brief: Brief, writer: RunWriter, status: Status, error: str | None = None) -> Run:
    writer.update(status=status, error=error, finished_at=datetime.now(UTC), warnings=tuple(brief.notices.all))
    run = load(writer.folder)
    write_report(run)
    return run
