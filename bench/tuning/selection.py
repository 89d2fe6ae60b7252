"""Selection: the trials that may be the best race each other, and the survivor goes on to confirmation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bench.core.accuracy import Gate
from bench.core.config import describe
from bench.core.metric import Metric, Sampling
from bench.core.progress import Notices
from bench.core.result import Trial, TrialState
from bench.execution.candidate import Candidate
from bench.execution.process import WorkerFailure
from bench.race.constants import FIRST_HEAT_SHARE, LUCK, MOST_CANDIDATES
from bench.race.heat import Heat
from bench.race.ranking import has_clear_gain, rank, ranked
from bench.race.selection import Selection, plausible
from bench.race.sizing import RaceSize, heat_cost_s, least_cost_s, ranking_block_s, size_race
from bench.search.space import Space
from bench.store.journal import EndOfScreening
from bench.store.record import trial_name
from bench.tuning.trials import Trials
from bench.tuning.tuner import Tuner

# Of the time that screening left. Confirmation gets the rest.
SELECTION_SHARE = 0.55
# With a clear gain in hand, what is left to find is small beside it. Selection then takes at most this long.
CLEAR_GAIN_S = 45.0
# A second selection needs this share of the budget to be left, and takes this many new trials at most.
SECOND_SHARE, MOST_CROSSED = 0.45, 8
# Each look at the held-out samples makes them a little less unseen.
MOST_FAILURES = 3


class Selected(NamedTuple):
    selection: Selection
    order: list[Trial]
    """All that could be recommended in the baseline's place, best first."""


def select_best(tuner: Tuner, trials: Trials, spaces: Mapping[str, Space]) -> Selected:
    """Where much time is left, the survivor then takes on the options of those that came near it, and races again."""
    selected, budget = select(tuner, trials), tuner.budget
    if (
        not (selected.selection.all_heats and selected.selection.order)
        or budget.left_s < SECOND_SHARE * budget.seconds
        or tuner.journal.entered(False)
    ):
        return selected
    leader, *near = map(trials.named, selected.selection.near_leader())
    count, own = (
        len(trials.all),
        [space for space in spaces.values() if space.provider.name == leader.config["provider"]],
    )
    crossed = [
        space.candidate(config) for space in own for config in space.crossed(leader.config, [t.config for t in near])
    ]
    for candidate in filter(None, crossed):
        if (
            len(trials.all) < count + MOST_CROSSED
            and not trials.of_plan(candidate)
            and tuner.preparer.affordable(candidate.plan)
        ):
            trials.screen(candidate)
    if len(trials.all) == count:
        return selected
    tuner.journal.clear()
    tuner.journal.end_screening(EndOfScreening(len(trials.all), budget.spent_s))
    return select(tuner, trials, selected.selection, [leader, *near[:2], *trials.all[count:]])


def select(tuner: Tuner, trials: Trials, earlier: Selection | None = None, among: Sequence[Trial] = ()) -> Selected:
    """A second selection is `among` a few trials, and keeps the evidence of the `earlier` one."""
    eligible, timing, criteria = accurate_trials(tuner, trials), tuner.executor.timing, tuner.criteria
    hopeful, failed = plausible([t for t in among if t in eligible] or eligible)[:MOST_CANDIDATES], set[str]()
    known, before = ([*earlier.trials.values()], [*earlier.all_heats]) if earlier else ([], [])

    def candidates(entered: Sequence[Trial]) -> list[Candidate]:
        return [trials.candidate(trial) for trial in entered]

    confirming_s = least_cost_s(candidates([trials.all[0], *hopeful[:1]]), timing, criteria.calls)
    seconds = min(SELECTION_SHARE * tuner.budget.left_s, tuner.budget.left_s - confirming_s)
    seconds = min(seconds, CLEAR_GAIN_S) if has_clear_gain(eligible) else seconds
    # Half of the calls that a tail needs are enough to rank by it.
    calls = criteria.calls // 2 if any(metric.sampling is Sampling.LONG_BLOCKS for metric in criteria.wanted) else None

    def size_of(entered: Sequence[Trial]) -> RaceSize:
        times_startup = Metric.STARTUP in criteria.wanted
        block_s = ranking_block_s(trials.candidate(trials.all[0]), timing, criteria)
        size = size_race(
            candidates(entered), replace(timing, block_s=block_s), calls, seconds, least=1, times_startup=times_startup
        )
        return replace(size, heat=replace(size.heat, block_s=block_s), least=1)

    def fits(entered: Sequence[Trial]) -> bool:
        return heat_cost_s(size_of(entered).heat, candidates(entered), timing) <= FIRST_HEAT_SHARE * seconds

    def so_far(heats: Sequence[Heat]) -> Selection:
        selection = trials.selection(
            [t for t in (*known, *(entered or hopeful)) if trial_name(t.number) not in failed], [*before, *heats]
        )
        show_leader(tuner, selection)
        return selection

    def drop(failure: WorkerFailure) -> None:
        tuner.notices.add("finalist_failed", f"{failure.owner} failed in a race and is out: {failure.cause}.")
        failed.add(failure.owner)

    if (names := tuner.journal.entered(is_selection=True)) is None:
        entered = next((hopeful[:count] for count in range(len(hopeful), 1, -1) if fits(hopeful[:count])), [])
    else:
        entered = [*map(trials.named, names)]
    heats: Sequence[Heat] = ()
    # The baseline and one rival need no selection: confirmation races them.
    if sum(bool(trial.number) for trial in entered) > 1:
        _, evidence = tuner.race(
            candidates(entered),
            size_of(entered),
            None,
            drop,
            lambda heats: so_far(heats).survivors(seconds - sum(heat.seconds for heat in heats)),
        )
        heats = evidence.all_heats
    selection = so_far(heats)
    others = [trial for trial in eligible if trial_name(trial.number) not in {*selection.trials, *failed}]
    return Selected(selection, [t for t in (*map(trials.named, selection.order), *others) if t.number])


def show_leader(tuner: Tuner, selection: Selection) -> None:
    for name in selection.order[:1]:
        trial, gain = selection.trials[name], selection.gain(name)
        tuner.leader = describe(trial.changes) or "the baseline"
        tuner.leader += f", {gain:.2f}x" if gain and trial.number else ""
    tuner.show_status()


def accurate_trials(tuner: Tuner, trials: Trials) -> list[Trial]:
    """Those that count, best first. A lossy one is among them only if it passes on the held-out samples too."""
    passed: dict[str, bool] = {}
    order = ranked(trials.all)
    if tuner.accuracy is None:
        return order

    def key(trial: Trial) -> str:
        return trials.candidate(trial).plan.arithmetic

    for trial in (trial for trial in order if trial.accuracy and trial.number):
        best = next((each for each in order if not each.accuracy or passed.get(key(each))), trial)
        is_behind = rank(best) < (rank(trial)[0], rank(trial)[1] / LUCK)
        if key(trial) in passed or list(passed.values()).count(False) >= MOST_FAILURES or is_behind:
            continue
        try:
            miss = tuner.accuracy.gate.miss(tuner.accuracy.score(trials.candidate(trial), held_out=True))
        except WorkerFailure as failure:
            miss = failure.cause
        passed[key(trial)] = not miss
        if miss:
            message = f"{describe(trial.changes)} passed on the tuning samples, but not on the others: {miss}."
            tuner.notices.add("held_out_failed", f"{message} It is out.")
    if not any(trial.accuracy and passed.get(key(trial), len(passed) < MOST_FAILURES) for trial in order):
        lossy = [trial for trial in trials.all if trials.candidate(trial).plan.lossy]
        _warn_that_none_passed(lossy, tuner.accuracy.gate, tuner.notices)
    return [trial for trial in order if not trial.accuracy or not trial.number or passed.get(key(trial))]


def _warn_that_none_passed(lossy: list[Trial], gate: Gate, notices: Notices) -> None:
    step = "Loosen `accuracy`, or raise the budget so that more are tried."
    if scored := [(gate.used(t.accuracy), t) for t in lossy if t.accuracy and t.state is TrialState.REJECTED]:
        nearest = min(scored, key=lambda pair: pair[0])[1]
        step = f"Nearest was {describe(nearest.changes)}, with {nearest.accuracy}. {step}"
    tried = "passed `accuracy`" if lossy else "was tried"
    notices.add("no_lossy_variant", f"No lossy variant {tried}, so the answer is the best exact configuration. {step}")
