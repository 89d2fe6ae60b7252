"""Selection: the trials that may be the best race each other, and the survivor goes on to confirmation."""

from collections.abc import Sequence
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
from bench.race.sizing import RaceSize, heat_cost_s, least_cost_s, size_race
from bench.store.record import trial_name
from bench.tuning.trials import Trials
from bench.tuning.tuner import Tuner

# Of the time that screening left. Confirmation gets the rest.
SELECTION_SHARE = 0.55
# With a clear gain in hand, it takes no longer than this many heats of all its candidates.
CLEAR_HEATS = 3
# Each look at the held-out samples makes them a little less unseen.
MOST_FAILURES = 3


class Selected(NamedTuple):
    selection: Selection
    order: list[Trial]
    """All that could be recommended in the baseline's place, best first."""


def select(tuner: Tuner, trials: Trials) -> Selected:
    eligible, timing, criteria = accurate_trials(tuner, trials), tuner.executor.timing, tuner.criteria
    hopeful, failed = plausible(eligible)[:MOST_CANDIDATES], set[str]()

    def candidates(entered: Sequence[Trial]) -> list[Candidate]:
        return [trials.candidate(trial) for trial in entered]

    confirming_s = least_cost_s(candidates([trials.all[0], *hopeful[:1]]), timing, criteria.calls)
    seconds = min(SELECTION_SHARE * tuner.budget.left_s, tuner.budget.left_s - confirming_s)
    # Half of the calls that a tail needs are enough to rank by it.
    calls = criteria.calls // 2 if any(metric.sampling is Sampling.LONG_BLOCKS for metric in criteria.wanted) else None

    def size_of(entered: Sequence[Trial]) -> RaceSize:
        times_startup = Metric.STARTUP in criteria.wanted
        size = size_race(candidates(entered), timing, calls, seconds, least=1, times_startup=times_startup)
        return replace(size, least=1)

    def fits(entered: Sequence[Trial]) -> bool:
        return heat_cost_s(size_of(entered).heat, candidates(entered), timing) <= FIRST_HEAT_SHARE * seconds

    def so_far(heats: Sequence[Heat]) -> Selection:
        selection = trials.selection([t for t in entered or hopeful if trial_name(t.number) not in failed], heats)
        show_leader(tuner, selection)
        return selection

    def drop(failure: WorkerFailure) -> None:
        tuner.notices.add("finalist_failed", f"{failure.owner} failed in a race and is out: {failure.cause}.")
        failed.add(failure.owner)

    if (names := tuner.journal.entered(is_selection=True)) is None:
        entered = next((hopeful[:count] for count in range(len(hopeful), 1, -1) if fits(hopeful[:count])), [])
    else:
        entered = [*map(trials.named, names)]
    if entered and has_clear_gain(eligible):
        seconds = min(seconds, CLEAR_HEATS * heat_cost_s(size_of(entered).heat, candidates(entered), timing))
    heats: Sequence[Heat] = ()
    # The baseline and one rival need no selection: confirmation races them.
    if sum(bool(trial.number) for trial in entered) > 1:
        _, evidence = tuner.race(
            candidates(entered), size_of(entered), None, drop, lambda heats: so_far(heats).survivors(seconds)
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
