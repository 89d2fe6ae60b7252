"""Run a job into a run folder: record it as it goes, and leave the folder readable however it ends."""

import platform
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from bench.core.errors import BenchError, Interrupted, as_failure, could_not_run, kept_in
from bench.core.models import settings_of
from bench.core.result import Decoding, Finding, Notice, Result
from bench.core.variant import repairs_in
from bench.data.model_files import ModelFiles
from bench.deploy.folder import write_deploy, write_for_verifying
from bench.execution.process import WorkerFailure
from bench.execution.profile import no_profile, profiling_cost_s
from bench.explain.decoding import describe_decoding
from bench.explain.profiling import profile_result
from bench.files.disk import naming_full_disk, staging_folder
from bench.files.ownership import move_in, remove_own
from bench.files.secrets import public_scenario
from bench.prepare.job import JobSpec
from bench.prepare.model import PreparedModel
from bench.prepare.planners import BASELINE
from bench.report.dashboard import write_report
from bench.store import record as names
from bench.store.contents import files_of_deploy
from bench.store.folders import sole_writer
from bench.store.record import ResumeSettings, RunRecord, Status
from bench.store.run import Run, load
from bench.store.writer import RunWriter
from bench.tuning.task_scores import with_task_metrics
from bench.tuning.tuner import Setup, set_up

LIBRARIES = ("ortbench", "onnx", "numpy", "optuna", "pandas")

# An estimate, for `deploy/` and the page.
WRITING_S = 2.0
Stages = Callable[[Setup, RunWriter], Result]


def record_job(command: str, job: JobSpec, out: str | Path, stages: Stages) -> Run:
    writer = RunWriter(Path(out).expanduser(), first_record(command, job))
    try:
        with sole_writer(writer.folder):
            return run_to_end(job, writer, stages)
    except BaseException:
        if not writer.has_measurements:
            with suppress(OSError):
                remove_own(writer.folder, names.RUN_LAYOUT)
        raise


def run_to_end(job: JobSpec, writer: RunWriter, stages: Stages, prepared: PreparedModel | None = None) -> Run:
    """`prepared` is given where the folder holds the requests already."""
    try:
        with naming_full_disk(writer.folder):
            _run(job, writer, stages, prepared or _prepare(job, writer))
        return close(writer, job.notices.all, Status.FINISHED)
    except BaseException as error:
        if not writer.has_measurements:
            raise
        interrupted = isinstance(error, KeyboardInterrupt)
        resume_with = "bench run" if writer.record.command == "run" else None
        cause = as_failure(error).message if isinstance(error, BenchError | OSError) else type(error).__name__
        status = (Status.INTERRUPTED, None) if interrupted else (Status.FAILED, cause)
        with suppress(OSError):  # The disk may be full, and the folder can be read as it is.
            close(writer, job.notices.all, *status)
        if interrupted:
            raise Interrupted(writer.folder, resume_with) from None
        if isinstance(error, OSError):
            raise could_not_run("os_error", f"{cause} {kept_in(writer.folder, resume_with)}") from None
        raise


def first_record(command: str, job: JobSpec) -> RunRecord:
    source, scenario, flags = job.source, job.source.scenario, job.flags
    settings: dict[str, object] = {
        "runtimes": [*map(str, flags.runtimes)],
        "stack": flags.stack,
        "offline": flags.offline,
    }
    settings["has_command"] = bool(flags.command)
    return RunRecord(
        command=command,
        name=source.name,
        label=job.flags.label,
        commit=source.commit or commit_of(source.origin.folder),
        started_at=datetime.now(UTC),
        scenario=public_scenario(source.written),
        request=ResumeSettings.model_validate(settings | {"folder": str(source.origin.folder.absolute())}),
        objective=scenario.objective,
        limits=scenario.constraints.limits,
        threshold=scenario.threshold,
        budget_s=scenario.budget,
        machine=job.machine,
        libraries={"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES},
    )


def commit_of(folder: Path) -> str | None:
    """Of the repository that holds the scenario."""
    if not shutil.which("git"):
        return None
    asked = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], cwd=folder, capture_output=True, check=False)
    return asked.stdout.decode().strip() or None


def _prepare(job: JobSpec, writer: RunWriter) -> PreparedModel:
    inputs = writer.folder / names.INPUTS
    prepared = job.prepare_model(inputs, with_labels=True)
    writer.describe(prepared.facts(job.source), prepared.workload, gate=prepared.gate, warnings=tuple(job.notices.all))
    return prepared


def _run(job: JobSpec, writer: RunWriter, stages: Stages, prepared: PreparedModel) -> None:
    with set_up(job, prepared, searches=writer.record.command != "measure") as setup:
        setup.tuner.save_heat, like = writer.add_heat, setup.tuner.enter(BASELINE, setup.baseline)
        # The baseline, a finalist and, of a single model, one thread. A generation's sample texts take as long.
        traced = 1 + (writer.record.command != "measure") + (not like.workload.models)
        setup.tuner.budget.finishing_s = WRITING_S + profiling_cost_s([like] * traced)
        result, budget = with_task_metrics(setup, stages(setup, writer)), setup.tuner.budget
        job.notices.extend(result.cautions)
        budget.warn_unless_fits(0.0, job.notices)
        writer.update(measured_s=budget.spent_s, warnings=tuple(job.notices.all))
        write_result(writer, result)
        job.progress.stage("Profiling")
        setup.tuner.executor.close()
        writer.update(decoding=decoding_of(setup, result))
        profile_result(setup.tuner.executor, result, setup.tuner.workload, setup.tuner.pilot, writer, job.notices)
        writer.update(findings=_with_patterns(setup, result, writer))


def _with_patterns(setup: Setup, result: Result, writer: RunWriter) -> tuple[Finding, ...]:
    """A slow pattern that no trial has repaired is the first cause, and what the profile suggests would mislead."""
    configs, found = [trial.config for trial in load(writer.folder).trial_records], []
    for name, model in setup.prepared.models.items():
        own = [settings_of(name, config) for config in configs]
        tried = {repair for config in own for repair in repairs_in(config.get("repair", ""))}
        tried |= {"denormal_weights" for config in own if config.get("denormal_as_zero")}
        named = f"{name}: " * bool(result.baseline.plan.models)
        found += [each.replace(cause=named + each.cause) for each in model.findings if each.code not in tried]
    return (*found, *(each.replace(remedy="") if found else each for each in writer.record.findings))


def decoding_of(setup: Setup, result: Result) -> Decoding | None:
    job, shown = setup.job, result.best or result.baseline
    if not setup.prepared.workload.generation:
        return None
    files, original = ModelFiles(job.source, job.flags.offline, job.progress), setup.planners.original("all")
    tokenizer = files.fetch(named) if (named := job.source.scenario.tokenizer) else None
    try:
        return describe_decoding(setup.tuner.executor, shown, original, setup.prepared, tokenizer)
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
        write_deploy(staging / names.DEPLOY, writer.record, result.best)
        write_for_verifying(staging / names.DEPLOY, load(writer.folder))
        move_in(staging / names.DEPLOY, deploy)


def close(writer: RunWriter, warnings: Sequence[Notice], status: Status, error: str | None = None) -> Run:
    writer.update(status=status, error=error, finished_at=datetime.now(UTC), warnings=tuple(warnings))
    if status is Status.FINISHED:
        remove_own(writer.folder / names.JOURNAL, names.JOURNAL_LAYOUT)
    run = load(writer.folder)
    write_report(run)
    return run
