"""What each option of a winner is worth: undo it, and race. Options that are worth nothing are dropped."""

from collections.abc import Mapping

from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.result import Measured, Result, Trial, Verdict, Worth
from bench.jobs.tuning.confirmation import race_finalists, size_for
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race import verdict
from bench.race.budget import WORTH_S, WORTH_SHARE
from bench.race.constants import FEWEST_HEATS, USUAL_HEATS
from bench.race.engine import run_race
from bench.race.questions import Question
from bench.race.ranking import ranked
from bench.race.sizing import size_race
from bench.search.space import Space
from bench.store.layout import trial_name

NO_TIME = "the budget left no time to measure its own gain"


def weigh_options(tuner: Tuner, trials: Trials, result: Result, spaces: Mapping[str, Space]) -> Result:
    best = result.best
    if best is None or result.verdict is not Verdict.IMPROVED:
        return result
    space = spaces[str(best.config["provider"])]
    winner = trials.named(best.name)
    try:
        worth = [*_provider_worth(result, best), *_option_worths(tuner, trials, result, winner, space)]
        simpler = _race_without([each.option for each in worth if each.dropped], tuner, trials, winner, space)
    except WorkerFailure as failure:
        message = f"Each option's gain could not be measured: {failure.cause}. The result is valid."
        tuner.notices.add("not_weighed", message)
        return result
    if simpler and simpler.best and simpler.verdict is Verdict.IMPROVED:
        lead = simpler.lead.get(best.name)
        if lead and verdict.is_as_good(lead, tuner.criteria):
            result, best = simpler, simpler.best
    worth = [each.replace(dropped=each.option not in best.changes) for each in worth]
    return result.replace(worth=tuple(worth))


def _provider_worth(result: Result, best: Measured) -> list[Worth]:
    if "provider" not in best.changes:
        return []
    own = [finalist for finalist in result.finalists if finalist.config["provider"] == best.config["provider"]]
    defaults = min(own, key=lambda finalist: len(finalist.changes))
    return [Worth(option="provider", gain=defaults.improvement)]


def _option_worths(tuner: Tuner, trials: Trials, result: Result, winner: Trial, space: Space) -> list[Worth]:
    names = [name for name in winner.changes if name != "provider"]
    leads, best = dict(result.lead), trials.candidate(winner)
    has_time = tuner.least_cost_s([best] * (1 + len(names)), FEWEST_HEATS) <= tuner.budget.left_s
    candidates = {name: space.candidate(space.reverted(winner.config, name)) for name in names}
    without: dict[str, Trial | None] = dict.fromkeys(names)
    for name, candidate in candidates.items():
        if candidate:
            without[name] = trials.of_plan(candidate) or (trials.screen(candidate) if has_time else None)
    rivals = [trials.candidate(trial) for trial in without.values() if trial and trial is not winner and _counts(trial)]
    if has_time and (unraced := {rival.name: rival for rival in rivals if rival.name not in leads}):
        entered = [best, *unraced.values()]
        seconds = min(WORTH_SHARE * tuner.budget.seconds, WORTH_S, tuner.budget.left_s)
        timing, times_startup = tuner.executor.timing, Metric.STARTUP in tuner.criteria.wanted
        size = size_race(entered, timing, tuner.criteria.calls, seconds, USUAL_HEATS, FEWEST_HEATS, times_startup)
        evidence = run_race(tuner.executor, tuner.log, entered, size, Question(tuner.criteria.objective))
        evidence = evidence.shared_by(len(unraced))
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


def _race_without(idle: list[str], tuner: Tuner, trials: Trials, winner: Trial, space: Space) -> Result | None:
    """The winner stays in this race, since two options can each be worth nothing only while the other is set."""
    config = winner.config
    for name in idle:
        config = space.reverted(config, name)
    candidate = space.candidate(config) if 0 < len(idle) < len(winner.changes) else None
    if candidate is None or tuner.least_cost_s(trials.with_baseline([winner, winner])) > tuner.budget.left_s:
        return None
    simpler = trials.of_plan(candidate) or trials.screen(candidate)
    if simpler is winner or not simpler.number or not _counts(simpler):
        return None
    seconds = min(2 * WORTH_SHARE * tuner.budget.seconds, WORTH_S, tuner.budget.left_s)
    size = size_for(tuner, trials, [winner, simpler], seconds, USUAL_HEATS)
    return race_finalists(tuner, trials, [winner, simpler], size)
