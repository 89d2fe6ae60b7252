"""Selection: the likeliest trials race each other, and the leaders with proven answers go on to confirmation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from bench.core.candidate import Candidate
from bench.core.config import Config
from bench.core.metric import Sampling
from bench.core.provider import complete
from bench.core.result import Rejection, Trial
from bench.jobs.tuning.eligibility import accurate_trials, is_shown
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race.budget import CLEAR_GAIN_S, SECOND_SHARE, SELECTION_SHARE
from bench.race.constants import FIRST_HEAT_SHARE, HEATS_FOR_SMALL_GAIN, MOST_CANDIDATES
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.race.questions import WhichIsBest
from bench.race.ranking import choose_finalists, has_clear_gain, rank, ranked
from bench.race.selection import Selection, plausible
from bench.race.sizing import RaceSize, heat_cost_s, ranking_block_s, size_race
from bench.search.space import Space
from bench.store.layout import trial_name

# A second selection takes this many new trials at most.
MOST_CROSSED = 8


class Selected(NamedTuple):
    selection: Selection
    order: list[Trial]
    """These are all the trials that could be recommended in the baseline's place, best first."""


def select_best(tuner: Tuner, trials: Trials, spaces: Mapping[str, Space]) -> Selected:
    """Select the best trials. With much time left, the leader then takes on its rivals' options and races again."""
    selected, budget = select(tuner, trials), tuner.budget
    was_raced = selected.selection.all_heats and selected.selection.order
    if not was_raced or budget.left_s < SECOND_SHARE * budget.seconds or tuner.log.entered(is_selection=False):
        return selected
    leader, *near = map(trials.named, selected.selection.near_leader())
    space = spaces.get(str(leader.config["provider"]))
    if space is None:
        return selected
    candidates = filter(None, map(space.candidate, space.crossed(leader.config, [trial.config for trial in near])))
    new = (each for each in candidates if not trials.of_plan(each) and tuner.preparer.affordable(each.plan))
    crossed = [*map(trials.screen, islice(new, MOST_CROSSED))]
    if not crossed:
        return selected
    tuner.log.end_screening(len(trials.all))
    return select(tuner, trials, selected.selection, [leader, *near[:2], *crossed])


def select(tuner: Tuner, trials: Trials, earlier: Selection | None = None, among: Sequence[Trial] = ()) -> Selected:
    """A second selection is `among` a few trials, and keeps the evidence of the `earlier` one."""
    eligible = accurate_trials(tuner, trials)
    contenders = plausible([trial for trial in among if trial in eligible] or eligible)[:MOST_CANDIDATES]
    known, before = ([*earlier.trials.values()], [*earlier.all_heats]) if earlier else ([], [])
    left_s = tuner.budget.left_s
    seconds = min(SELECTION_SHARE * left_s, left_s - confirming_s(tuner, trials, contenders[:1]))
    if has_clear_gain(eligible):
        seconds = min(seconds, CLEAR_GAIN_S)
    if (names := tuner.log.entered(is_selection=True)) is None:
        entered = contenders[: _how_many_fit(tuner, [*map(trials.candidate, contenders)], seconds)]
    else:
        entered = [*map(trials.named, names)]

    question = WhichIsBest(trials.selection([*known, *(entered or contenders)], before))
    evidence = Evidence(())
    # The baseline and one rival need no selection: confirmation races them.
    if sum(bool(trial.number) for trial in entered) > 1:
        candidates = [*map(trials.candidate, entered)]
        size = _size(tuner, candidates, seconds)
        evidence = run_race(tuner.executor, tuner.log, candidates, size, question, may_fail=candidates)
    for name, cause in evidence.failures.items():
        tuner.notices.add("finalist_failed", f"{name} failed when measured again, and was dropped: {cause}.")
    selection = question.standings(evidence.all_heats, evidence.failures)
    tuner.log.show_leader(selection)
    others = [trial for trial in eligible if trial_name(trial.number) not in {*selection.trials, *evidence.failures}]
    return Selected(selection, [t for t in (*map(trials.named, selection.order), *others) if t.number])


def confirming_s(tuner: Tuner, trials: Trials, finalists: Sequence[Trial]) -> float:
    """Return the least time in which a race of these and the baseline is likely to settle."""
    is_quick = has_clear_gain(trials.all) or not tuner.criteria.objective.load_affects
    heats = tuner.least_heats if is_quick else HEATS_FOR_SMALL_GAIN
    return tuner.least_cost_s(trials.with_baseline(finalists), heats)


def _size(tuner: Tuner, candidates: Sequence[Candidate], seconds: float) -> RaceSize:
    timing, criteria = tuner.executor.timing, tuner.criteria
    # Half of the calls that a tail needs are enough to rank by it.
    calls = criteria.calls // 2 if any(metric.sampling is Sampling.LONG_BLOCKS for metric in criteria.wanted) else None
    timing = replace(timing, block_s=ranking_block_s(candidates[0], timing, criteria))
    size = size_race(candidates, timing, calls, seconds, least=1, times_startup=criteria.times_startup)
    return replace(size, heat=replace(size.heat, block_s=timing.block_s), least=1)


def _how_many_fit(tuner: Tuner, candidates: Sequence[Candidate], seconds: float) -> int:
    for count in range(len(candidates), 1, -1):
        first = candidates[:count]
        if heat_cost_s(_size(tuner, first, seconds).heat, first, tuner.executor.timing) <= FIRST_HEAT_SHARE * seconds:
            return count
    return 0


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
    """Return those of the Config's changes that can change a model's answers."""

    def computations(own: Config) -> list[str] | None:
        candidate = space.candidate(own)
        return [part.computation for part in candidate.plan.parts.values()] if candidate else None

    changes, own = space.changes(config), computations(config)
    return {name: changes[name] for name in changes if computations(_undone(space, config, [name])) != own}


def _undone(space: Space, config: Config, changes: Iterable[str]) -> Config:
    """Set these options back, even where `search` fixes them, since the baseline does without them too."""
    return complete(space.provider, config | {name: space.usual(name) for name in changes if name != "provider"})
