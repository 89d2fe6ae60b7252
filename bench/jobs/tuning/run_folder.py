"""Run a job into a run folder: record it as it goes, and leave the folder readable however it ends."""

import platform
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from bench.core.disk import naming_full_disk, staging_folder
from bench.core.errors import BenchError, Interrupted, as_failure, could_not_run, kept_in
from bench.core.failure import WorkerFailure
from bench.core.models import settings_of
from bench.core.ownership import move_in, remove_own
from bench.core.provider import Stack
from bench.core.result import Decoding, Finding, Notice, Result, Trial
from bench.core.secrets import public_scenario
from bench.core.variant import repairs_in
from bench.deploy.folder import write_for_verifying
from bench.deploy.stacks import write_deployment
from bench.explain.profile import no_profile, profiling_cost_s
from bench.jobs.tuning.profiling import profile_result
from bench.jobs.tuning.sustained import sustained_s, with_sustained
from bench.jobs.tuning.task_scores import with_task_metrics
from bench.jobs.tuning.tuner import Setup, set_up
from bench.model.prepared import PreparedModel
from bench.report.dashboard import write_report
from bench.requests.samples.model_files import ModelFiles
from bench.search.job_spec import JobSpec
from bench.search.planners import BASELINE
from bench.store import layout as names
from bench.store.contents import files_of_deploy
from bench.store.folders import sole_writer
from bench.store.layout import Status
from bench.store.record import ResumeSettings, RunRecord
from bench.store.run import read_run
from bench.store.writer import RunWriter

LIBRARIES = ("ortbench", "onnx", "numpy", "optuna", "pandas")

# An estimate, for `deploy/` and the page.
WRITING_S = 2.0


@contextmanager
def new_run(command: str, job: JobSpec, out: str | Path) -> Iterator[RunWriter]:
    """Make a run folder in `out`. It is removed again if the job ends before it has measured anything."""
    writer = RunWriter(Path(out).expanduser(), first_record(command, job))
    try:
        with sole_writer(writer.folder), closed_at_the_end(writer, job):
            yield writer
    except BaseException:
        if not writer.has_measurements:
            with suppress(OSError):
                remove_own(writer.folder, names.RUN_LAYOUT)
        raise


@contextmanager
def closed_at_the_end(writer: RunWriter, job: JobSpec) -> Iterator[None]:
    """However the job ends, its folder gets a status and a page."""
    try:
        with naming_full_disk(writer.folder):
            yield
        close(writer, job.notices.all, Status.FINISHED)
    except BaseException as error:
        if not writer.has_measurements:
            raise
        interrupted = isinstance(error, KeyboardInterrupt)
        resume_with = "bench run" if writer.record.command == "run" else None
        needs_command = bool(writer.record.request and writer.record.request.has_command)
        cause = as_failure(error).message if isinstance(error, BenchError | OSError) else type(error).__name__
        status = Status.INTERRUPTED if interrupted else Status.FAILED
        with suppress(OSError):  # The disk may be full, and the folder can be read as it is.
            close(writer, job.notices.all, status, None if interrupted else cause)
        if interrupted:
            raise Interrupted(writer.folder, resume_with, needs_command) from None
        if isinstance(error, OSError):
            raise could_not_run("os_error", f"{cause} {kept_in(writer.folder, resume_with, needs_command)}") from None
        raise


def first_record(command: str, job: JobSpec) -> RunRecord:
    source, scenario, flags = job.source, job.source.scenario, job.flags
    settings = ResumeSettings(
        folder=str(source.origin.folder.absolute()),
        runtimes=tuple(map(str, flags.runtimes)),
        stack=Stack(flags.stack) if flags.stack else None,
        offline=flags.offline,
        target=flags.target,
        has_command=bool(flags.command),
    )
    return RunRecord(
        command=command,
        name=source.name,
        label=job.flags.label,
        commit=source.commit or commit_of(source.origin.folder),
        started_at=datetime.now(UTC),
        scenario=public_scenario(source.written),
        request=settings,
        objective=scenario.objective,
        limits=scenario.constraints.limits,
        threshold=scenario.threshold,
        budget_s=scenario.budget,
        machine=job.machine,
        libraries={"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES},
    )


def commit_of(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    asked = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], cwd=folder, capture_output=True, check=False)
    return asked.stdout.decode().strip() or None


@contextmanager
def set_up_run(job: JobSpec, writer: RunWriter, prepared: PreparedModel | None = None) -> Iterator[Setup]:
    """Set a job up in a run folder. `prepared` is given where the folder holds the requests already."""
    if prepared is None:
        prepared = job.prepare_model(writer.folder / names.INPUTS, with_labels=True)
        facts, warnings = prepared.facts(job.source), tuple(job.notices.all)
        writer.describe(facts, prepared.workload, gate=prepared.gate, warnings=warnings)
    searches = writer.record.command != "measure"
    with set_up(job, prepared, searches, writer=writer) as setup:
        # The baseline is profiled, in a search a finalist too, and for one model its single thread or its sample text.
        profiles = 2 if searches else 1
        if len(prepared.workload.separate_models) == 1 and job.criteria.times_calls:
            profiles += 1
        traced = [setup.tuner.enter(BASELINE, setup.baseline)] * profiles
        sustaining_s = (2 if searches else 1) * sustained_s(setup.tuner)
        setup.tuner.budget.finishing_s = WRITING_S + profiling_cost_s(traced) + sustaining_s
        yield setup


def finish(setup: Setup, writer: RunWriter, result: Result) -> None:
    """Write the result and `deploy/`, and then the profiles that explain it."""
    job, tuner, result = setup.job, setup.tuner, with_task_metrics(setup, result)
    job.notices.extend(result.cautions)
    tuner.budget.warn_unless_fits(0.0, job.notices)
    result = with_sustained(tuner, result)
    writer.update(measured_s=tuner.budget.spent_s, warnings=tuple(job.notices.all))
    write_result(writer, result)
    job.progress.stage("Profiling")
    tuner.executor.close()
    writer.update(decoding=decoding_of(setup, result))
    trials = read_run(writer.folder).trial_records
    profile_result(tuner, result, trials, writer)
    writer.update(findings=_with_patterns(setup, result, trials, writer))


def _with_patterns(setup: Setup, result: Result, trials: Sequence[Trial], writer: RunWriter) -> tuple[Finding, ...]:
    """A slow pattern that no trial has repaired is the first cause, and what the profile suggests would mislead."""
    configs, found = [trial.config for trial in trials], []
    for name, model in setup.prepared.models.items():
        own = [settings_of(name, config) for config in configs]
        tried = {repair for config in own for repair in repairs_in(config.get("repair", ""))}
        tried |= {"denormal_weights" for config in own if config.get("denormal_as_zero")}
        for finding in model.findings:
            if finding.code not in tried | result.no_gain:
                found.append(finding.replace(cause=result.baseline.plan.prefixed(name, finding.cause)))
    return (*found, *(each.replace(remedy="") if found else each for each in writer.record.findings))


def decoding_of(setup: Setup, result: Result) -> Decoding | None:
    job, shown = setup.job, result.best or result.baseline
    files, original = ModelFiles(job.source, job.flags.offline, job.progress), setup.planners.original("all")
    try:
        return setup.prepared.workload.decoding(setup.tuner.executor, shown, original, files, setup.prepared.models)
    except WorkerFailure as failure:
        job.notices.extend([no_profile(failure)])
        return None


def write_result(writer: RunWriter, result: Result) -> None:
    """A run that is resumed after it wrote `deploy/` keeps that, with whatever the user has done to it since."""
    deploy = writer.folder / names.DEPLOY
    had_result = writer.record.result is not None
    writer.update(result=result)
    if not result.best:
        return
    if had_result and all((deploy / name).exists() for name in files_of_deploy(deploy, writer.record)):
        return
    with staging_folder(writer.folder) as staging:
        write_deployment(staging / names.DEPLOY, writer.record, result.best)
        write_for_verifying(staging / names.DEPLOY, read_run(writer.folder))
        move_in(staging / names.DEPLOY, deploy)


def close(writer: RunWriter, warnings: Sequence[Notice], status: Status, error: str | None = None) -> None:
    writer.update(status=status, error=error, finished_at=datetime.now(UTC), warnings=tuple(warnings))
    if status is Status.FINISHED:
        remove_own(writer.folder / names.JOURNAL, names.JOURNAL_LAYOUT)
    write_report(read_run(writer.folder))
