"""Run a job into a run folder: record it as it goes, and leave the folder readable however it ends."""

import platform
import shutil
import subprocess
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from bench.core.errors import BenchError, Interrupted
from bench.core.result import Notice, Result
from bench.deploy.folder import write_deploy, write_for_verifying
from bench.jobs.brief import Brief
from bench.jobs.explain import explain
from bench.jobs.subject import Subject, open_subject
from bench.jobs.workshop import Workshop, open_workshop
from bench.report.dashboard import write_report
from bench.scenario.sources import public_name
from bench.store import record as names
from bench.store.record import ModelFacts, RunRecord, Status
from bench.store.run import Run, load
from bench.store.writer import RunWriter

LIBRARIES = ("ortbench", "onnx", "numpy", "optuna", "pandas")

Job = Callable[[Workshop, RunWriter], Result]


def record_job(command: str, brief: Brief, out: str | Path, job: Job) -> Run:
    writer = RunWriter(Path(out).expanduser(), first_record(command, brief))
    try:
        _carry_out(brief, writer, job)
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        if not writer.has_measurements:
            shutil.rmtree(writer.folder, ignore_errors=True)
            raise
        cause = error.message if isinstance(error, BenchError) else None if interrupted else repr(error)
        close(writer, brief.notices.all, Status.INTERRUPTED if interrupted else Status.FAILED, cause)
        if interrupted:
            raise Interrupted(writer.folder) from None
        raise
    return close(writer, brief.notices.all, Status.FINISHED)


def first_record(command: str, brief: Brief) -> RunRecord:
    source, scenario = brief.source, brief.source.scenario
    return RunRecord(
        command=command,
        name=source.name,
        label=brief.flags.label,
        commit=_commit(source.origin.folder),
        started_at=datetime.now(UTC),
        scenario=source.written | {"model": public_name(scenario.model)},
        objective=scenario.objective,
        limits=scenario.constraints.limits,
        threshold=scenario.threshold,
        budget_s=scenario.budget,
        machine=brief.machine,
        libraries={"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES},
    )


def _commit(folder: Path) -> str | None:
    """Of the repository that holds the scenario."""
    if not shutil.which("git"):
        return None
    asked = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], cwd=folder, capture_output=True, check=False)
    return asked.stdout.decode().strip() or None


def _carry_out(brief: Brief, writer: RunWriter, job: Job) -> None:
    subject = open_subject(
        brief.source, writer.folder / names.INPUTS, brief.flags.offline, brief.notices, brief.progress
    )
    writer.describe(model_facts(brief, subject), subject.workload)
    writer.update(gate=subject.gate)
    with open_workshop(brief, subject, writer.add_heat) as workshop:
        result, budget = job(workshop, writer), workshop.rig.budget
        for caution in result.cautions:
            brief.notices.add(caution.code, caution.message)
        if budget.spent_s > 1.3 * budget.seconds + 2:
            message = (
                f"Measuring took {budget.spent_s:.0f} s: {budget.seconds:g} s is too short to confirm anything here."
            )
            brief.notices.add("over_budget", f"{message} A larger --budget also searches further.")
        writer.update(measured_s=budget.spent_s, warnings=tuple(brief.notices.all))
        hand_over(writer, result)
        explain(workshop.rig, result, writer)


def hand_over(writer: RunWriter, result: Result) -> None:
    writer.update(result=result)
    if result.best:
        write_deploy(writer.folder / names.DEPLOY, writer.record, result.best)
        write_for_verifying(writer.folder / names.DEPLOY, writer.record, writer.folder / names.INPUTS)


def model_facts(brief: Brief, subject: Subject) -> ModelFacts:
    model, source = subject.model, public_name(brief.source.scenario.model)
    return ModelFacts(
        source=source, path=str(model.path), external=model.external, sha256=model.sha256, size_mb=model.size_mb
    )


def close(writer: RunWriter, warnings: Sequence[Notice], status: Status, error: str | None = None) -> Run:
    writer.update(status=status, error=error, finished_at=datetime.now(UTC), warnings=tuple(warnings))
    run = load(writer.folder)
    write_report(run)
    return run
