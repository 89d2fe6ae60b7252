"""Between selection and confirmation: withhold the leaders whose answers are not shown to be the same."""

from collections.abc import Mapping

from bench.core.config import Config
from bench.core.provider import complete
from bench.core.result import Rejection, Trial
from bench.jobs.tuning.eligibility import is_shown
from bench.jobs.tuning.selection import Selected
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race.ranking import choose_finalists, rank, ranked
from bench.search.space import Space


def with_shown_answers(tuner: Tuner, trials: Trials, spaces: Mapping[str, Space], selected: Selected) -> Selected:
    """Only the finalists get the full check. One that fails takes along the other trials of its model."""
    order, heats, dropped = selected.order, selected.selection.all_heats, list[Trial]()
    has_tried_without = False
    while True:
        finalists = choose_finalists(order, trials.all[0], tuner.criteria, bool(heats))
        if failed := next((trial for trial in finalists if not is_shown(tuner, trials, trial)), None):
            dropped += [trial for trial in order if _has_the_fault_of(failed, trial, trials)]
            order = [trial for trial in order if trial not in dropped]
        elif has_tried_without:
            break
        else:
            order, has_tried_without = _with_harmless_options(tuner, trials, spaces, order, dropped), True
    raced = [trial for trial in selected.selection.trials.values() if trial not in dropped]
    return Selected(trials.selection(raced, heats) if dropped else selected.selection, order)


def _has_the_fault_of(failed: Trial, trial: Trial, trials: Trials) -> bool:
    theirs, own = trials.candidate(failed).plan, trials.candidate(trial).plan
    is_variant = theirs.variant != trials.candidate(trials.all[0]).plan.variant
    return own.arithmetic == theirs.arithmetic or (is_variant and own.variant == theirs.variant)


def _with_harmless_options(
    tuner: Tuner, trials: Trials, spaces: Mapping[str, Space], order: list[Trial], dropped: list[Trial]
) -> list[Trial]:
    """The search may have found its best threads only together with a change that is withheld. They still count."""
    unproven = [trial for trial in trials.all if trial.rejection is Rejection.UNPROVEN]
    lossy = [trial for trial in ranked(trials.all) if trial.accuracy and trial.number and trial not in order]
    leader = min([*unproven, *dropped, *lossy], key=rank, default=None)
    if leader is None or "provider" in leader.changes or rank(leader) >= min(map(rank, [trials.all[0], *order])):
        return order
    space = spaces[str(leader.config["provider"])]
    candidate = space.candidate(_undone(space, leader.config, answer_options(space, leader.config)))
    if candidate is None or trials.of_plan(candidate):
        return order
    trial = trials.screen(candidate)
    tuner.log.end_screening(len(trials.all))
    if not ranked([trial]):
        return order
    return [trial, *order] if not order or rank(trial) < rank(order[0]) else [*order, trial]


def answer_options(space: Space, config: Config) -> Config:
    """Those of the Config's changes that can change a model's answers."""

    def computations(own: Config) -> list[str] | None:
        candidate = space.candidate(own)
        return [part.computation for part in candidate.plan.parts.values()] if candidate else None

    changes, own = space.changes(config), computations(config)
    return {
        name: value for name, value in changes.items() if computations(_undone(space, config, {name: value})) != own
    }


def _undone(space: Space, config: Config, changes: Config) -> Config:
    """Even where `search` fixes them, since the baseline does without them too."""
    return complete(space.provider, config | {name: space.usual(name) for name in changes if name != "provider"})
