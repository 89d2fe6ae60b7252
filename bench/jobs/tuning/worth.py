"""What each option of a winner is worth: undo it, and race. Options that are worth nothing are dropped."""

from collections.abc import Mapping

from bench.core.failure import WorkerFailure
from bench.core.result import Measured, Result, Trial, Verdict, Worth
from bench.jobs.tuning.confirmation import race_finalists, size_for
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race import verdict
from bench.race.budget import OVERTIME_SHARE, WORTH_S, WORTH_SHARE
from bench.race.constants import FEWEST_HEATS, MOST_HEATS
from bench.race.engine import run_race
from bench.race.questions import WhatIsEachOptionWorth
from bench.race.ranking import ranked
from bench.race.sizing import size_race
from bench.search.space import Space
from bench.store.layout import trial_name

NO_TIME = "the budget left no time to measure its own gain"
NOT_CONFIRMED = "the other options were not confirmed without it"


def weigh_options(tuner: Tuner, trials: Trials, result: Result, spaces: Mapping[str, Space]) -> Result:
    best = result.best
    if best is None or result.verdict is not Verdict.IMPROVED:
        return result
    space = spaces[str(best.config["provider"])]
    winner = trials.named(best.name)
    try:
        worth = [*_provider_worth(result, best), *_option_worths(tuner, trials, result, winner, space)]
        result, worth = _without_idle_options(tuner, trials, result, worth, space)
    except WorkerFailure as failure:
        message = f"Each option's gain could not be measured: {failure.cause}. The result is valid."
        tuner.notices.add("not_weighed", message)
        return result
    assert result.best
    return result.replace(worth=tuple(each.replace(dropped=each.option not in result.best.changes) for each in worth))


def _provider_worth(result: Result, best: Measured) -> list[Worth]:
    if "provider" not in best.changes:
        return []
    own = [finalist for finalist in result.finalists if finalist.config["provider"] == best.config["provider"]]
    defaults = min(own, key=lambda finalist: len(finalist.changes))
    return [Worth(option="provider", gain=defaults.improvement)]


def _option_worths(tuner: Tuner, trials: Trials, result: Result, winner: Trial, space: Space) -> list[Worth]:
    names = [name for name in winner.changes if name != "provider"]
    leads, best = dict(result.lead), trials.candidate(winner)
    # An option that shows no gain must go, so there has to be time to confirm the rest without it too.
    confirming_s = tuner.least_cost_s(trials.with_baseline([winner, winner]))
    spare_s = tuner.budget.left_s + OVERTIME_SHARE * tuner.budget.seconds - confirming_s
    has_time = tuner.least_cost_s([best] * (1 + len(names)), FEWEST_HEATS) <= spare_s
    candidates = {name: space.candidate(space.reverted(winner.config, name)) for name in names}
    without: dict[str, Trial | None] = dict.fromkeys(names)
    for name, candidate in candidates.items():
        if candidate:
            without[name] = trials.of_plan(candidate) or (trials.screen(candidate) if has_time else None)
    rivals = [trials.candidate(trial) for trial in without.values() if trial and trial is not winner and _counts(trial)]
    if has_time and (unraced := {rival.name: rival for rival in rivals if rival.name not in leads}):
        entered = [best, *unraced.values()]
        seconds = min(WORTH_SHARE * tuner.budget.left_s, WORTH_S, tuner.budget.left_s - confirming_s)
        timing, times_startup = tuner.executor.timing, tuner.criteria.times_startup
        size = size_race(entered, timing, tuner.long_calls, seconds, MOST_HEATS, FEWEST_HEATS, times_startup)
        evidence = run_race(tuner.executor, tuner.log, entered, size, WhatIsEachOptionWorth(tuner.criteria))
        leads |= {name: verdict.worth(evidence, best.name, name, tuner.criteria) for name in unraced}

    def worth(option: str, trial: Trial | None) -> Worth:
        if candidates[option] is None or trial is winner:
            return Worth(option=option, note="`search` or the other options require it")
        if trial and not _counts(trial):
            cause = (trial.cause or "a constraint is missed").removeprefix("accuracy: ")
            return Worth(option=option, note=f"without it: {cause}")
        lead = leads.get(trial_name(trial.number)) if trial else None
        if not (trial and lead):
            return Worth(option=option, note=NO_TIME)
        # Setting one option back can take others with it, as the default thread count does `replicas`.
        others = ", ".join(name for name in names if name != option and name not in trial.changes)
        return lead.replace(option=option, note=lead.note or (f"together with {others}" if others else None))

    return [worth(option, trial) for option, trial in without.items()]


def _counts(trial: Trial) -> bool:
    return bool(ranked([trial])) and trial.violation <= 0


def _without_idle_options(
    tuner: Tuner, trials: Trials, result: Result, worth: list[Worth], space: Space
) -> tuple[Result, list[Worth]]:
    """Confirm the winner without the options that showed no gain. They stay only where this race shows one.

    The winner is in the race too, since two options can each be worth nothing only while the other is set.
    """
    assert result.best
    winner = trials.named(result.best.name)
    simpler = _simpler_trials(tuner, trials, winner, [each for each in worth if each.dropped], space)
    if not simpler:
        return result, worth
    seconds = min(WORTH_S, tuner.budget.left_s)
    entered = [winner, *simpler]
    size = size_for(tuner, trials, entered, seconds)
    # A clear gain over the baseline would end it before the small ones between these can show.
    is_close = any(each.gain and each.gain.high > 1 + tuner.criteria.threshold for each in worth if each.dropped)
    again = race_finalists(tuner, trials, entered, size, stops_early=not is_close)
    if again.verdict is not Verdict.IMPROVED or again.best is None:
        return result, [each.replace(note=NOT_CONFIRMED) if each.dropped else each for each in worth]
    kept = again.best.changes

    def weighed_again(own: Worth) -> Worth:
        lacking = [trial for trial in (*simpler, trials.all[0]) if own.option not in trial.changes]
        if not (own.dropped and own.option in kept and (lead := again.lead.get(trial_name(lacking[0].number)))):
            return own
        others = ", ".join(name for name in kept if name != own.option and name not in lacking[0].changes)
        return lead.replace(option=own.option, note=f"together with {others}" if others else None)

    return again, [*map(weighed_again, worth)]


def _simpler_trials(tuner: Tuner, trials: Trials, winner: Trial, idle: list[Worth], space: Space) -> list[Trial]:
    """Return the winner without the options whose estimates are no gain, and then without all that showed none."""
    idle = sorted(idle, key=lambda each: each.gain.value if each.gain else 1.0)
    useless = sum(not each.gain or each.gain.value <= 1 + tuner.criteria.threshold for each in idle)
    found = []
    # The winner has beaten the baseline, so one of its changes stays.
    for count in sorted({min(count, len(winner.changes) - 1) for count in (useless, len(idle))} - {0}):
        config = winner.config
        for each in idle[:count]:
            config = space.reverted(config, each.option)
        if candidate := space.candidate(config):
            found.append(trials.of_plan(candidate) or trials.screen(candidate))
    distinct = {trial.number: trial for trial in found if trial is not winner and trial.number and _counts(trial)}
    return [*distinct.values()]
