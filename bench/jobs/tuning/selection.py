"""Selection: the trials that may be the best race each other, and the survivor goes on to confirmation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from bench.core.candidate import Candidate
from bench.core.metric import Metric, Sampling
from bench.core.result import Trial
from bench.jobs.tuning.eligibility import accurate_trials
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race.budget import CLEAR_GAIN_S, SECOND_SHARE, SELECTION_SHARE
from bench.race.constants import FIRST_HEAT_SHARE, HEATS_FOR_SMALL_GAIN, LEAST_HEATS, MOST_CANDIDATES
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.race.questions import WhichIsBest
from bench.race.ranking import has_clear_gain
from bench.race.selection import Selection, plausible
from bench.race.sizing import RaceSize, heat_cost_s, least_cost_s, ranking_block_s, size_race
from bench.search.space import Space
from bench.store.layout import trial_name

# A second selection takes this many new trials at most.
MOST_CROSSED = 8


class Selected(NamedTuple):
    selection: Selection
    order: list[Trial]
    """All that could be recommended in the baseline's place, best first."""


def select_best(tuner: Tuner, trials: Trials, spaces: Mapping[str, Space]) -> Selected:
    """Where much time is left, the survivor then takes on the options of those that came near it, and races again."""
    selected, budget = select(tuner, trials), tuner.budget
    was_raced = selected.selection.all_heats and selected.selection.order
    if not was_raced or budget.left_s < SECOND_SHARE * budget.seconds or tuner.log.entered(is_selection=False):
        return selected
    leader, *near = map(trials.named, selected.selection.near_leader())
    space = spaces.get(str(leader.config["provider"]))
    crossed = _screen_crossed(tuner, trials, space, leader, near) if space else []
    if not crossed:
        return selected
    tuner.log.end_screening(len(trials.all))
    return select(tuner, trials, selected.selection, [leader, *near[:2], *crossed])


def _screen_crossed(tuner: Tuner, trials: Trials, space: Space, leader: Trial, near: Sequence[Trial]) -> list[Trial]:
    candidates = filter(None, map(space.candidate, space.crossed(leader.config, [trial.config for trial in near])))
    new = (each for each in candidates if not trials.of_plan(each) and tuner.preparer.affordable(each.plan))
    return [*map(trials.screen, islice(new, MOST_CROSSED))]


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
    """The least time in which a race of these and the baseline is likely to settle."""
    candidates = [*map(trials.candidate, (trials.all[0], *finalists))]
    heats = LEAST_HEATS if has_clear_gain(trials.all) else HEATS_FOR_SMALL_GAIN
    return least_cost_s(candidates, tuner.executor.timing, tuner.criteria.calls, heats)


def _size(tuner: Tuner, candidates: Sequence[Candidate], seconds: float) -> RaceSize:
    timing, criteria = tuner.executor.timing, tuner.criteria
    # Half of the calls that a tail needs are enough to rank by it.
    calls = criteria.calls // 2 if any(metric.sampling is Sampling.LONG_BLOCKS for metric in criteria.wanted) else None
    timing = replace(timing, block_s=ranking_block_s(candidates[0], timing, criteria))
    size = size_race(candidates, timing, calls, seconds, least=1, times_startup=Metric.STARTUP in criteria.wanted)
    return replace(size, heat=replace(size.heat, block_s=timing.block_s), least=1)


def _how_many_fit(tuner: Tuner, candidates: Sequence[Candidate], seconds: float) -> int:
    def fit(first: Sequence[Candidate]) -> bool:
        return (
            heat_cost_s(_size(tuner, first, seconds).heat, first, tuner.executor.timing) <= FIRST_HEAT_SHARE * seconds
        )

    return next((count for count in range(len(candidates), 1, -1) if fit(candidates[:count])), 0)
