"""What each option of a winner is worth: undo it, and race. Options that are worth nothing are dropped."""

from collections.abc import Mapping

from bench.core.config import Config
from bench.core.result import Measured, Result, Trial, Verdict, Worth
from bench.execution.process import WorkerFailure
from bench.race import verdict
from bench.race.constants import USUAL_HEATS
from bench.race.ranking import ranked
from bench.search.space import Space
from bench.store.record import trial_name
from bench.tuning.confirmation import race_finalists, size_for
from bench.tuning.trials import Trials
from bench.tuning.tuner import Tuner

# Of the budget, on top of it.
SHARE = 0.15


def weigh_options(tuner: Tuner, trials: Trials, result: Result, spaces: Mapping[str, Space]) -> Result:
    best = result.best
    if best is None or result.verdict is not Verdict.IMPROVED:
        return result
    space = spaces[str(best.config["provider"])]
    winner = next(trial for trial in trials.all if trial_name(trial.number) == best.name)
    with tuner.budget.paused():
        try:
            worth = [*_of_provider(result, best), *_of_options(tuner, trials, result, winner, space)]
            simpler = _without([each.option for each in worth if each.dropped], tuner, trials, winner, space)
        except WorkerFailure as failure:
            tuner.notices.add("not_weighed", f"The options could not be weighed: {failure.cause}. The result stands.")
            return result
    if simpler and simpler.best and simpler.verdict is Verdict.IMPROVED and simpler.best.name != best.name:
        result, best = simpler, simpler.best
    worth = [each.replace(dropped=each.option not in best.changes) for each in worth]
    return result.replace(worth=tuple(worth))


def _of_provider(result: Result, best: Measured) -> list[Worth]:
    own = [finalist for finalist in result.finalists if finalist.config["provider"] == best.config["provider"]]
    defaults = min(own, key=lambda finalist: len(finalist.changes))
    return [Worth(option="provider", gain=defaults.improvement)] * ("provider" in best.changes)


def _of_options(tuner: Tuner, trials: Trials, result: Result, winner: Trial, space: Space) -> list[Worth]:
    names = [name for name in winner.changes if name != "provider"]
    without = {name: _trial(trials, space, space.reverted(winner.config, name)) for name in names}
    leads, best = dict(result.lead), trials.candidate(winner)
    rivals = [trials.candidate(trial) for trial in without.values() if trial and trial is not winner and _counts(trial)]
    if unraced := {rival.name: rival for rival in rivals if rival.name not in leads}:
        candidates = [best, *unraced.values()]
        _, evidence = tuner.race(candidates, tuner.size_race(candidates, SHARE * tuner.budget.seconds, USUAL_HEATS))
        evidence = evidence.shared_by(len(unraced))
        leads |= {name: verdict.worth(evidence, best.name, name, tuner.criteria) for name in unraced}

    def worth(option: str, trial: Trial | None) -> Worth:
        if trial is None or trial is winner:
            return Worth(option=option, note="`search` or the other options require it")
        if not _counts(trial):
            return Worth(option=option, note=f"without it: {trial.cause or 'a constraint is missed'}")
        return leads[trial_name(trial.number)].replace(option=option)

    return [worth(option, trial) for option, trial in without.items()]


def _counts(trial: Trial) -> bool:
    return bool(ranked([trial])) and trial.violation <= 0


def _trial(trials: Trials, space: Space, config: Config) -> Trial | None:
    """The trial of this Config, which is screened now if it has not been."""
    candidate = space.candidate(config)
    return None if candidate is None else trials.of_plan(candidate) or trials.screen(candidate)


def _without(idle: list[str], tuner: Tuner, trials: Trials, winner: Trial, space: Space) -> Result | None:
    """The winner stays in this race, since two options can each be worth nothing only while the other is set."""
    config = winner.config
    for name in idle:
        config = space.reverted(config, name)
    simpler = _trial(trials, space, config) if 0 < len(idle) < len(winner.changes) else None
    if simpler is None or simpler is winner or not simpler.number or not _counts(simpler):
        return None
    size = size_for(tuner, trials, [winner, simpler], 2 * SHARE * tuner.budget.seconds, USUAL_HEATS)
    return race_finalists(tuner, trials, [winner, simpler], size)
