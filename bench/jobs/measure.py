"""`bench measure`: the figures of one configuration."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, computed_field

from bench.core.candidate import Candidate
from bench.core.errors import BenchError, Exit, could_not_run
from bench.core.metric import Metric
from bench.core.progress import Progress
from bench.core.result import Application, Decoding, Measured, Notice, Rejection, Result, Trial
from bench.core.task import TaskMetric
from bench.jobs.record_server import with_server
from bench.jobs.tuning.confirmation import race_finalists, size_for
from bench.jobs.tuning.run_folder import decoding_of, finish, new_run, set_up_run
from bench.jobs.tuning.sustained import with_sustained
from bench.jobs.tuning.task_scores import with_task_metrics
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Setup, set_up
from bench.race.budget import ENOUGH_S
from bench.race.constants import MOST_HEATS, USUAL_HEATS
from bench.race.heat import HeatSize
from bench.scenario.flags import Flags
from bench.search.job_spec import JobSpec, require_a_provider
from bench.store.run import read_run
from bench.targets.schedule import SHORT_BLOCK_S


class Measurement(Measured):
    objective: Metric
    given: tuple[str, ...] = Field(exclude=True)
    """The options that the scenario or `settings` set."""
    decoding: Decoding | None
    application: Application | None
    task_metrics: tuple[TaskMetric, ...]
    run_dir: Path | None
    warnings: tuple[Notice, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def task_metric(self) -> TaskMetric | None:
        return next(iter(self.task_metrics), None)


def measure(
    scenario: str | Path | None = None, *, out: str | Path | None = None, progress: Progress | None = None, **flags: Any
) -> Measurement:
    """Measure one configuration: the scenario's baseline, with the options in `settings` changed.

    `flags` are those of `run`, and `settings`. A run folder is kept under `out`, or with a `label` under `results`.
    """
    asked, progress = Flags(**flags), progress or Progress()
    out = out or ("results" if asked.label else None)
    with with_server(scenario, asked, out, progress) as found:
        return _measure(found.job(progress, times_programs=False), out)


def _measure(job: JobSpec, out: str | Path | None) -> Measurement:
    require_a_provider(job, searched=False)
    if out:
        with new_run("measure", job, out) as writer, set_up_run(job, writer) as setup:
            finish(setup, writer, _measure_baseline(setup, Trials(setup.tuner, writer.add_trial)))
        run = read_run(writer.folder)
        result, run_dir = run.require_result(), run.run_dir
        decoding, warnings = run.record.decoding, run.record.warnings
    else:
        with set_up(job, None, searches=False) as setup:
            result = with_task_metrics(setup, _measure_baseline(setup, Trials(setup.tuner)))
            result = with_sustained(setup.tuner, result)
            run_dir, decoding = None, decoding_of(setup, result)
        warnings = (*job.notices.all, *result.cautions)
    return Measurement(
        **dict(result.baseline),
        objective=job.criteria.objective,
        given=tuple(job.source.scenario.baseline),
        decoding=decoding,
        application=result.application,
        task_metrics=result.task_metrics,
        run_dir=run_dir,
        warnings=warnings,
    )


def _measure_baseline(setup: Setup, trials: Trials) -> Result:
    tuner = setup.tuner
    tuner.budget.warn_unless_fits(tuner.require_time(setup.baseline, trials=1, candidates=1), tuner.notices)
    trial = trials.screen(setup.baseline, size=HeatSize(1, SHORT_BLOCK_S))
    if trial.rejection is Rejection.IDLE_PROVIDER:
        step = "`bench inspect` shows which providers take its nodes."
        raise could_not_run("provider_failed", f"{trial.cause}, so the time would not be that provider's. {step}")
    if trial.rejection is Rejection.FAILED_REQUESTS:
        raise could_not_run(
            "server_failed", f"The server does not stand this load: {trial.cause}. Try fewer --clients."
        )
    if problem := _wrong_outputs(setup, trials.candidate(trial), trial):
        known = [notice.message for notice in tuner.notices.all if notice.code == "optimizer_changes_outputs"]
        cause = known[0] if known else f"This configuration gives wrong outputs: {problem}."
        message = f"{cause} If that is acceptable, loosen `tolerance` or `accuracy`."
        raise BenchError("outputs_differ", message, Exit.CHECK_FAILED)
    size = size_for(tuner, trials, [], min(tuner.budget.left_s, max(ENOUGH_S, tuner.budget.seconds / 3)), USUAL_HEATS)
    if tuner.criteria.limits:
        size = replace(size, least=size.planned, most=MOST_HEATS, seconds=tuner.budget.left_s)
    return race_finalists(tuner, trials, [], size, stops_early=bool(tuner.criteria.limits))


def _wrong_outputs(setup: Setup, candidate: Candidate, trial: Trial) -> str | None:
    if trial.rejection in (Rejection.OUTPUTS, Rejection.ACCURACY):
        return trial.cause
    quality = setup.check.check(candidate)
    if quality.unproven:
        setup.job.notices.add(quality.unproven.code, quality.unproven.message)
    return quality.problem
