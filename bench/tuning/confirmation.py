"""Confirmation: the finalists race the baseline in fresh processes. Only these figures are the result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.core.errors import BenchError, Exit
from bench.core.result import Interval, Result, Trial, Verdict
from bench.execution.process import WorkerFailure
from bench.race.constants import ENOUGH_HEATS, MOST_HEATS
from bench.race.evidence import Evidence
from bench.race.finalists import provider_defaults
from bench.race.ranking import ranked
from bench.race.sizing import RaceSize
from bench.race.verdict import NO_CHANGE, effort_needed, is_final, recommend
from bench.store.record import trial_name
from bench.tuning.finalists import accurate_finalists
from bench.tuning.trials import Trials
from bench.tuning.tuner import Tuner

CONFIRMATION_SHARE = 0.5


def confirm(tuner: Tuner, trials: Trials) -> Result:
    """With what is left of the budget, and its share at least."""
    budget, (finalists, spare) = tuner.budget, accurate_finalists(tuner, trials)
    seconds, began = max(budget.left_s, CONFIRMATION_SHARE * budget.seconds), budget.spent_s
    for trial in spare:
        if size_for(tuner, trials, [*finalists, trial], seconds).planned >= ENOUGH_HEATS:
            finalists.append(trial)
    result = race_finalists(tuner, trials, finalists, size_for(tuner, trials, finalists, seconds))
    if result.verdict is not Verdict.INCONCLUSIVE:
        return result
    needed_s = effort_needed(result, tuner.criteria.threshold) * (budget.spent_s - began) / CONFIRMATION_SHARE
    return result.model_copy(update={"settling_budget_s": 30 * math.ceil(max(needed_s, 1.5 * budget.seconds) / 30)})


def size_for(
    tuner: Tuner, trials: Trials, finalists: Sequence[Trial], seconds: float, most: int = MOST_HEATS
) -> RaceSize:
    candidates = [replace(trials.candidate(trial), workload=tuner.workload) for trial in (trials.all[0], *finalists)]
    return tuner.size_race(candidates, seconds, most)


def race_finalists(
    tuner: Tuner,
    trials: Trials,
    finalists: Sequence[Trial],
    size: RaceSize,
    stops_early: bool = True,
    must_hold: bool = False,
) -> Result:
    """One race of the baseline and these, and its verdict."""
    entered = [trials.all[0], *finalists]
    candidates = [replace(trials.candidate(trial), workload=tuner.workload) for trial in entered]
    known = {trial_name(trial.number): _known(tuner, trials, trial) for trial in entered}

    def is_settled(evidence: Evidence) -> bool:
        return is_final(recommend(evidence, tuner.criteria, known), tuner.criteria.threshold)

    def drop(failure: WorkerFailure) -> None:
        if failure.owner == candidates[0].name:
            message = f"The baseline failed in confirmation: {failure.cause}. Check the free memory, and run again."
            raise BenchError("baseline_failed", message, Exit.COULD_NOT_RUN)
        tuner.notices.add("finalist_failed", f"{failure.owner} failed in confirmation and is out: {failure.cause}.")

    number, evidence = tuner.race(candidates, size, is_settled if stops_early else None, drop)
    result = recommend(evidence, tuner.criteria, known, must_hold)
    return result.model_copy(update={"race": number, "over_provider_defaults": _over_defaults(result, trials)})


def _known(tuner: Tuner, trials: Trials, trial: Trial) -> dict[str, Any]:
    unmet, accuracy = [trial.cause], None
    if tuner.accuracy and trial.accuracy:
        accuracy = tuner.accuracy.score(trials.candidate(trial), held_out=True)
        unmet.append(tuner.accuracy.gate.miss(accuracy))
    kept = {name: getattr(trial, name) for name in ("placement", "build_s", "notes")}
    return kept | {"unmet": [*filter(None, unmet)], "accuracy": accuracy}


def _over_defaults(result: Result, trials: Trials) -> Interval | None:
    best = result.best
    if best is None or best.config["provider"] == result.baseline.config["provider"]:
        return None
    name = trial_name(provider_defaults(ranked(trials.all), best.config).number)
    return NO_CHANGE if name == best.name else result.lead[name].gain if name in result.lead else None
