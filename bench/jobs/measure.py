"""`bench measure`: the figures of one Config."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bench.core.errors import BenchError, Exit, could_not_run
from bench.core.progress import Progress
from bench.core.result import Decoding, Measured, Notice, Rejection, Result, Trial
from bench.core.task import TaskMetric
from bench.execution.schedule import SHORT_BLOCK_S
from bench.prepare.job import read_job, require_a_provider
from bench.race.constants import MOST_HEATS, USUAL_HEATS
from bench.race.heat import HeatSize
from bench.scenario.flags import Flags
from bench.tuning.confirmation import race_finalists, size_for
from bench.tuning.run_folder import decoding_of, record_job
from bench.tuning.task_scores import with_task_metrics
from bench.tuning.trials import Trials
from bench.tuning.tuner import Setup, set_up

# One Config has no rival, so beyond this it takes a third of the budget, unless a constraint is unsettled.
ENOUGH_S = 20.0


class Measurement(NamedTuple):
    measured: Measured
    warnings: Sequence[Notice]
    run_dir: Path | None
    decoding: Decoding | None
    task_metrics: Sequence[TaskMetric]


def measure(scenario: str | Path, flags: Flags, out: Path | None, progress: Progress | None = None) -> Measurement:
    """The scenario's baseline, with `flags.settings` laid over it. With `out`, a run folder is kept."""
    job = read_job(scenario, flags, progress)
    require_a_provider(job, searched=False)
    if out:
        run = record_job("measure", job, out, lambda setup, writer: _baseline(setup, writer.add_trial))
        result = run.require_result()
        return Measurement(result.baseline, run.record.warnings, run.run_dir, run.record.decoding, result.task_metrics)
    with set_up(job, None, searches=False) as setup:
        result = with_task_metrics(setup, _baseline(setup, lambda trial: None))
        decoding = decoding_of(setup, result)
    return Measurement(result.baseline, [*job.notices.all, *result.cautions], None, decoding, result.task_metrics)


def _baseline(setup: Setup, on_trial: Callable[[Trial], None]) -> Result:
    tuner, trials = setup.tuner, Trials(setup.tuner, on_trial)
    tuner.budget.warn_unless_fits(tuner.require_time(setup.baseline, trials=1, candidates=1), tuner.notices)
    trial = trials.screen(setup.baseline, size=HeatSize(1, SHORT_BLOCK_S))
    if trial.rejection is Rejection.IDLE_PROVIDER:
        raise could_not_run("provider_failed", f"{trial.cause}, so no time would be its own.")
    if trial.rejection in (Rejection.OUTPUTS, Rejection.ACCURACY):
        known = [notice.message for notice in tuner.notices.all if notice.code == "optimizer_changes_outputs"]
        cause = known[0] if known else f"This configuration is wrong: {trial.cause}."
        raise BenchError(
            "outputs_differ", f"{cause} If that is acceptable, loosen `tolerance` or `accuracy`.", Exit.CHECK_FAILED
        )
    size = size_for(tuner, trials, [], min(tuner.budget.left_s, max(ENOUGH_S, tuner.budget.seconds / 3)), USUAL_HEATS)
    if tuner.criteria.limits:
        size = replace(size, least=size.planned, most=MOST_HEATS, seconds=tuner.budget.left_s)
    return race_finalists(tuner, trials, [], size, stops_early=bool(tuner.criteria.limits))
