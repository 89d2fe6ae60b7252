"""Confirmation: the finalists race the baseline in fresh processes. Only these figures are the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.core.errors import could_not_run
from bench.core.failure import WorkerFailure
from bench.core.interval import Interval
from bench.core.result import Result, Trial, Verdict
from bench.jobs.tuning.selection import Selected, confirming_s
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race.budget import ABLATION_SHARE, CONFIRMATION_SHARE, larger_budget_s
from bench.race.constants import MOST_HEATS
from bench.race.engine import run_race
from bench.race.questions import WhatToDeploy
from bench.race.ranking import choose_finalists, provider_defaults, ranked
from bench.race.selection import Selection
from bench.race.sizing import RaceSize, least_cost_s, size_race
from bench.race.verdict import NO_CHANGE, effort_needed, headroom, recommend
from bench.store.layout import trial_name


def confirm(tuner: Tuner, trials: Trials, selected: Selected) -> Result:
    """Race the finalists with what is left of the budget."""
    budget, began = tuner.budget, tuner.budget.spent_s
    wanted = choose_finalists(selected.order, trials.all[0], tuner.criteria, bool(selected.selection.all_heats))
    counts = (n for n in range(len(wanted), 1, -1) if confirming_s(tuner, trials, wanted[:n]) <= budget.left_s)
    finalists = wanted[: next(counts, 1)]
    if names := tuner.log.entered(is_selection=False):
        finalists = [*map(trials.named, names[1:])]
    budget.warn_unless_fits(tuner.least_cost_s(trials.with_baseline(finalists)), tuner.notices)
    will_ablate = finalists and len(finalists[0].changes.keys() - {"provider"}) > 1
    seconds = budget.left_s * (1 - ABLATION_SHARE) if will_ablate else budget.left_s
    result = race_finalists(tuner, trials, finalists, size_for(tuner, trials, finalists, seconds))
    if result.verdict is not Verdict.INCONCLUSIVE:
        return result
    needed_s = effort_needed(result, tuner.criteria.threshold) * (budget.spent_s - began) / CONFIRMATION_SHARE
    return result.replace(settling_budget_s=larger_budget_s(needed_s, budget.seconds))


def with_headroom(result: Result, trials: Trials, selection: Selection) -> Result:
    """Add the most that any raced trial could still gain. The recommendation need not have been in the selection."""
    compared = [*selection.trials.values()]
    if result.best:
        compared.append(trials.named(result.best.name))
    return result.replace(headroom=headroom(result, trials.selection(compared, selection.all_heats)))


def size_for(
    tuner: Tuner, trials: Trials, finalists: Sequence[Trial], seconds: float, most: int = MOST_HEATS
) -> RaceSize:
    candidates = [replace(each, workload=tuner.workload) for each in trials.with_baseline(finalists)]
    timing, calls = tuner.executor.timing, tuner.long_calls
    # Throughput and CPU time need long blocks. Where nobody asked for them, they are left out only if time is short.
    if calls is None and least_cost_s(candidates, timing, 0, tuner.least_heats) <= seconds:
        calls = 0
    return size_race(candidates, timing, calls, seconds, most, tuner.least_heats)


def race_finalists(
    tuner: Tuner,
    trials: Trials,
    finalists: Sequence[Trial],
    size: RaceSize,
    stops_early: bool = True,
    must_hold: bool = False,
) -> Result:
    """Race the finalists against the baseline once, and return the verdict."""
    candidates = [replace(each, workload=tuner.workload) for each in trials.with_baseline(finalists)]
    known = {trial_name(trial.number): _screening_facts(tuner, trials, trial) for trial in (trials.all[0], *finalists)}
    question = WhatToDeploy(tuner.criteria, known, stops_early)
    try:
        evidence = run_race(tuner.executor, tuner.log, candidates, size, question, may_fail=candidates[1:])
    except WorkerFailure as failure:
        message = f"The baseline failed in the final measurement: {failure.cause}."
        raise could_not_run("baseline_failed", f"{message} Check the free memory, and run again.") from None
    for name, cause in evidence.failures.items():
        tuner.notices.add("finalist_failed", f"{name} failed in the final measurement, and was dropped: {cause}.")
    result = recommend(evidence, tuner.criteria, known, must_hold)
    return result.replace(race=evidence.race, over_provider_defaults=_over_defaults(result, trials))


def _screening_facts(tuner: Tuner, trials: Trials, trial: Trial) -> dict[str, Any]:
    """Whichever way a trial came into a race, it can win only with answers that were shown to be the same."""
    known = {name: getattr(trial, name) for name in ("placement", "build_s", "notes")}
    unmet = [trial.cause]
    if tuner.check:
        quality = tuner.check.check(trials.candidate(trial))
        known |= {"quality": quality, "accuracy": quality.held_out}
        unmet.append(None if trial.cause else quality.problem)
        if trial.number and quality.unproven:
            unmet.append(quality.unproven.reason)
        elif quality.unproven and trials.candidate(trial).plan.lossy:
            tuner.notices.add(quality.unproven.code, quality.unproven.message)
    return known | {"unmet": [*filter(None, unmet)]}


def _over_defaults(result: Result, trials: Trials) -> Interval | None:
    best = result.best
    if best is None or best.config["provider"] == result.baseline.config["provider"]:
        return None
    name = trial_name(provider_defaults(ranked(trials.all), best.config).number)
    if name == best.name:
        return NO_CHANGE
    return result.lead[name].gain if name in result.lead else None
