"""What each option of a winner is worth: undo it, and race. Options that are worth nothing are dropped."""

from collections.abc import Mapping

from bench.core.config import Config
from bench.core.result import Interval, Measured, Result, Trial, TrialState, Verdict, Worth
from bench.measure import metrics
from bench.measure.process import WorkerFailure
from bench.search import sizing
from bench.search.confirm import Confirmation, race, size_for
from bench.search.doubt import can_sway
from bench.search.rig import Rig
from bench.search.screen import Screening, trial_name
from bench.search.space import Space

# Of the budget, on top of it.
SHARE = 0.15


def weigh(rig: Rig, screening: Screening, result: Result, spaces: Mapping[str, Space]) -> Result:
    best = result.best
    if best is None or result.verdict is not Verdict.IMPROVED:
        return result
    space = spaces[str(best.config["provider"])]
    with rig.budget.paused():
        try:
            worth = _worth(rig, screening, result, best, space)
            idle = [
                each.option
                for each in worth
                if each.gain and each.gain.low <= 1 and each.gain.value <= 1 + rig.threshold
            ]
            leaner = _without(rig, screening, best, idle, space) if 0 < len(idle) < len(best.changes) else None
        except WorkerFailure as failure:
            rig.notices.add("not_weighed", f"The options could not be weighed: {failure.cause}. The result stands.")
            return result
    if leaner and _replaces(rig, leaner, best):
        result = leaner
    kept = result.best.changes if result.best else {}
    return result.model_copy(
        update={"worth": tuple(w.model_copy(update={"dropped": w.option not in kept}) for w in worth)}
    )


def _replaces(rig: Rig, leaner: Result, winner: Measured) -> bool:
    if leaner.best is None or leaner.verdict is not Verdict.IMPROVED or leaner.best.name == winner.name:
        return False
    return not (leaner.disturbed and can_sway(rig.objective, leaner.best.plan, winner.plan))


def _worth(rig: Rig, screening: Screening, result: Result, best: Measured, space: Space) -> list[Worth]:
    names = [name for name in best.changes if name != "provider"]
    trials = {
        name: _trial(screening, space, config)
        for name, config in zip(names, space.reversions(best.config), strict=True)
    }
    gains: dict[int, Interval | None] = {0: best.improvement} | result.lead
    winner = next(trial for trial in screening.trials if trial_name(trial.number) == best.name)
    unraced = {t.number: t for t in trials.values() if t and t is not winner and _counts(t) and t.number not in gains}
    if unraced:
        entrants = [winner, *unraced.values()]
        design = size_for(rig, entrants, SHARE * rig.budget.seconds, sizing.USUAL_HEATS)
        rig.track.close()
        _, heats = race(rig, {trial_name(t.number): screening.candidates[t.number] for t in entrants}, design)
        for number in unraced:
            gains[number] = metrics.improvement(heats, best.name, trial_name(number), rig.objective, len(unraced))

    found = []
    if "provider" in best.changes:
        defaults = min(
            (f for f in result.finalists if f.config["provider"] == best.config["provider"]),
            key=lambda f: len(f.changes),
        )
        found.append(Worth(option="provider", gain=defaults.improvement))
    for name, trial in trials.items():
        if trial is None or trial is winner:
            found.append(Worth(option=name, note="`search` or the other options require it"))
        elif not _counts(trial):
            found.append(Worth(option=name, note=f"without it: {trial.cause or 'a constraint is missed'}"))
        else:
            found.append(Worth(option=name, gain=gains[trial.number]))
    return found


def _counts(trial: Trial) -> bool:
    return trial.state in (TrialState.COMPLETE, TrialState.PRUNED) and trial.violation <= 0


def _trial(screening: Screening, space: Space, config: Config) -> Trial | None:
    """The trial of this Config, which is screened now if it has not been."""
    candidate = space.candidate(config)
    if candidate is None:
        return None
    return next((t for t in screening.trials if t.plan_key == candidate.plan.key), None) or screening.screen(candidate)


def _without(rig: Rig, screening: Screening, best: Measured, idle: list[str], space: Space) -> Result | None:
    """The winner stays in this race, since two options can each be worth nothing only while the other is set."""
    config = best.config
    for name in (name for name in idle if name != "provider"):
        config = space.reverted(config, name)
    leaner = _trial(screening, space, config)
    winner = next(trial for trial in screening.trials if trial_name(trial.number) == best.name)
    if leaner is None or leaner is winner or not leaner.number or not _counts(leaner):
        return None
    return Confirmation(rig, screening, [winner, leaner]).run(2 * SHARE * rig.budget.seconds, sizing.USUAL_HEATS)
