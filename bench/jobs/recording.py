"""Run a job into a run folder: record it as it goes, and leave the folder readable however it ends."""

import platform
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from bench.core.errors import BenchError, Exit, Interrupted, as_failure, kept_in
from bench.core.files import atomic, remove
from bench.core.result import Notice, Result
from bench.core.secrets import public_name, public_scenario
from bench.deploy.folder import write_deploy, write_for_verifying
from bench.jobs.brief import Brief
from bench.jobs.explain import explain
from bench.jobs.subject import Subject, open_subject
from bench.jobs.workshop import Workshop, open_workshop
from bench.report.dashboard import write_report
from bench.store import record as names
from bench.store.folders import sole_writer
from bench.store.record import ModelFacts, Request, RunRecord, Status
from bench.store.run import Run, load
from bench.store.writer import RunWriter

LIBRARIES = ("ortbench", "onnx", "numpy", "optuna", "pandas")

Job = Callable[[Workshop, RunWriter], Result]


def record_job(command: str, brief: Brief, out: str | Path, job: Job) -> Run:
    writer = RunWriter(Path(out).expanduser(), first_record(command, brief))
    try:
        with sole_writer(writer.folder):
            return see_through(brief, writer, job)
    except BaseException:
        if not writer.has_measurements:
            shutil.rmtree(writer.folder, ignore_errors=True)
        raise


def see_through(brief: Brief, writer: RunWriter, job: Job, subject: Subject | None = None) -> Run:
    """`subject` is given where the folder holds the requests already."""
    try:
        _carry_out(brief, writer, job, subject or _new_subject(brief, writer))
        return close(writer, brief.notices.all, Status.FINISHED)
    except BaseException as error:
        if not writer.has_measurements:
            raise
        interrupted = isinstance(error, KeyboardInterrupt)
        resume_with = "bench run" if writer.record.command == "run" else None
        cause = (
            as_failure(error).message
            if isinstance(error, BenchError | OSError)
            else None
            if interrupted
            else repr(error)
        )
        with suppress(OSError):  # The disk may be full, and the folder can be read as it is.
            close(writer, brief.notices.all, Status.INTERRUPTED if interrupted else Status.FAILED, cause)
        if interrupted:
            raise Interrupted(writer.folder, resume_with) from None
        if isinstance(error, OSError):
            raise BenchError("os_error", f"{cause} {kept_in(writer.folder, resume_with)}", Exit.COULD_NOT_RUN) from None
        raise


def first_record(command: str, brief: Brief) -> RunRecord:
    source, scenario, flags = brief.source, brief.source.scenario, brief.flags
    return RunRecord(
        command=command,
        name=source.name,
        label=brief.flags.label,
        commit=source.commit or commit_of(source.origin.folder),
        started_at=datetime.now(UTC),
        scenario=public_scenario(source.written),
        request=Request.model_validate(
            {
                "folder": str(source.origin.folder.absolute()),
                "runtimes": [*map(str, flags.runtimes)],
                "stack": flags.stack,
                "offline": flags.offline,
            }
        ),
        objective=scenario.objective,
        limits=scenario.constraints.limits,
        threshold=scenario.threshold,
        budget_s=scenario.budget,
        machine=brief.machine,
        libraries={"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES},
    )


def commit_of(folder: Path) -> str | None:
    """Of the repository that holds the scenario."""
    if not shutil.which("git"):
        return None
    asked = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], cwd=folder, capture_output=True, check=False)
    return asked.stdout.decode().strip() or None


def _new_subject(brief: Brief, writer: RunWriter) -> Subject:
    inputs = writer.folder / names.INPUTS
    subject = open_subject(brief.source, inputs, brief.flags.offline, brief.notices, brief.progress)
    writer.describe(model_facts(brief, subject), subject.workload, gate=subject.gate, warnings=tuple(brief.notices.all))
    return subject


def _carry_out(brief: Brief, writer: RunWriter, job: Job, subject: Subject) -> None:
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
        remove(writer.folder / names.DEPLOY)
        with atomic(writer.folder / names.DEPLOY) as partial:
            write_deploy(partial, writer.record, result.best)
            write_for_verifying(partial, writer.record, writer.folder / names.INPUTS)


def model_facts(brief: Brief, subject: Subject) -> ModelFacts:
    model, source = subject.model, public_name(str(brief.source.written["model"]))
    return ModelFacts(
        source=source, path=str(model.path), external=model.external, sha256=model.sha256, size_mb=model.size_mb
    )


def close(writer: RunWriter, warnings: Sequence[Notice], status: Status, error: str | None = None) -> Run:
    writer.update(status=status, error=error, finished_at=datetime.now(UTC), warnings=tuple(warnings))
    if status is Status.FINISHED:
        remove(writer.folder / names.JOURNAL)
    run = load(writer.folder)
    write_report(run)
    return run
