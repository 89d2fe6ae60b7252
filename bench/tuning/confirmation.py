"""Confirmation: the finalists race the baseline in fresh processes. Only these figures are the result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.core.accuracy import Gate
from bench.core.config import describe
from bench.core.errors import could_not_run
from bench.core.progress import Notices
from bench.core.result import Interval, Result, Trial, TrialState, Verdict
from bench.execution.process import WorkerFailure
from bench.race.constants import ENOUGH_HEATS, MOST_HEATS
from bench.race.evidence import Evidence
from bench.race.ranking import Finalists, choose_finalists, provider_defaults, ranked
from bench.race.sizing import RaceSize
from bench.race.verdict import NO_CHANGE, effort_needed, is_final, recommend
from bench.store.record import trial_name
from bench.tuning.trials import Trials
from bench.tuning.tuner import Tuner

CONFIRMATION_SHARE = 0.5
# Each look at the held-out samples makes them a little less unseen.
MOST_FAILURES = 3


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
    return result.replace(settling_budget_s=30 * math.ceil(max(needed_s, 1.5 * budget.seconds) / 30))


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
            raise could_not_run("baseline_failed", message)
        tuner.notices.add("finalist_failed", f"{failure.owner} failed in confirmation and is out: {failure.cause}.")

    number, evidence = tuner.race(candidates, size, is_settled if stops_early else None, drop)
    result = recommend(evidence, tuner.criteria, known, must_hold)
    return result.replace(race=number, over_provider_defaults=_over_defaults(result, trials))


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


def accurate_finalists(tuner: Tuner, trials: Trials) -> Finalists:
    passed: dict[str, bool] = {}

    def key(trial: Trial) -> str:
        return trials.candidate(trial).plan.arithmetic

    while True:
        may_look = list(passed.values()).count(False) < MOST_FAILURES
        left = [t for t in trials.all if t.accuracy is None or not t.number or passed.get(key(t), may_look)]
        finalists = choose_finalists(left, tuner.criteria)
        trial = next((t for t in (*finalists.needed, *finalists.spare) if t.accuracy and key(t) not in passed), None)
        if trial is None or tuner.accuracy is None:
            break
        try:
            miss = tuner.accuracy.gate.miss(tuner.accuracy.score(trials.candidate(trial), held_out=True))
        except WorkerFailure as failure:
            miss = failure.cause
        passed[key(trial)] = not miss
        if miss:
            message = f"{describe(trial.changes)} passed on the tuning samples, but not on the others: {miss}."
            tuner.notices.add("held_out_failed", f"{message} It is out.")
    if tuner.accuracy and not any(trial.accuracy for trial in ranked(left)):
        lossy = [trial for trial in trials.all if trials.candidate(trial).plan.lossy]
        _warn_that_none_passed(lossy, tuner.accuracy.gate, tuner.notices)
    return finalists


def _warn_that_none_passed(lossy: list[Trial], gate: Gate, notices: Notices) -> None:
    step = "Loosen `accuracy`, or raise the budget so that more are tried."
    if scored := [(gate.used(t.accuracy), t) for t in lossy if t.accuracy and t.state is TrialState.REJECTED]:
        nearest = min(scored, key=lambda pair: pair[0])[1]
        step = f"Nearest was {describe(nearest.changes)}, with {nearest.accuracy}. {step}"
    tried = "passed `accuracy`" if lossy else "was tried"
    notices.add("no_lossy_variant", f"No lossy variant {tried}, so the answer is the best exact configuration. {step}")
