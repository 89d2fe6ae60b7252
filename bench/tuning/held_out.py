"""A lossy trial may win only if it passes the gate on the samples that nothing was tuned on."""

from bench.core.accuracy import Gate, Score
from bench.core.config import describe
from bench.core.progress import Notices
from bench.core.result import Trial, TrialState
from bench.execution.process import WorkerFailure
from bench.race.constants import LUCK
from bench.race.ranking import rank, ranked
from bench.tuning.trials import Trials
from bench.tuning.tuner import Tuner

# Each look at the held-out samples makes them a little less unseen.
MOST_FAILURES = 3


def accurate_trials(tuner: Tuner, trials: Trials) -> list[Trial]:
    """Those that count, best first. A lossy one is among them only if it passes on the held-out samples too."""
    passed: dict[str, bool] = {}
    failed: list[tuple[object, Score | None]] = []
    order = ranked(trials.all)
    if tuner.accuracy is None:
        return order

    def key(trial: Trial) -> str:
        return trials.candidate(trial).plan.arithmetic

    for trial in (trial for trial in order if trial.accuracy and trial.number):
        best = next((each for each in order if not each.accuracy or passed.get(key(each))), trial)
        is_behind = rank(best) < (rank(trial)[0], rank(trial)[1] / LUCK)
        # One model with one score is one candidate, whatever its session options, so it fails only once.
        outcome = trials.candidate(trial).plan.variant, trial.accuracy
        if outcome in failed:
            passed[key(trial)] = False
        if key(trial) in passed or len(failed) >= MOST_FAILURES or is_behind:
            continue
        try:
            miss = tuner.accuracy.gate.miss(tuner.accuracy.score(trials.candidate(trial), held_out=True))
        except WorkerFailure as failure:
            miss = failure.cause
        passed[key(trial)] = not miss
        if miss:
            failed.append(outcome)
            message = f"{describe(trial.changes)} passed on the tuning samples, but not on the held-out ones: {miss}."
            tuner.notices.add("held_out_failed", f"{message} It was dropped.")
    if not any(trial.accuracy and passed.get(key(trial), len(failed) < MOST_FAILURES) for trial in order):
        lossy = [trial for trial in trials.all if trials.candidate(trial).plan.lossy]
        _warn_that_none_passed(lossy, tuner.accuracy.gate, tuner.executor.machine.saturates_int8, tuner.notices)
    return [trial for trial in order if not trial.accuracy or not trial.number or passed.get(key(trial))]


def _warn_that_none_passed(lossy: list[Trial], gate: Gate, saturates: bool, notices: Notices) -> None:
    step = "Loosen `accuracy`, or raise the budget so that more are tried."
    if scored := [(gate.used(t.accuracy), t) for t in lossy if t.accuracy and t.state is TrialState.REJECTED]:
        nearest = min(scored, key=lambda pair: pair[0])[1]
        if saturates and {trial.config.get("reduce_range") for trial in lossy} - {None} == {False}:
            step = f"This CPU has no VNNI, so int8 sums can saturate: try `search: {{reduce_range: true}}`. {step}"
        step = f"The closest was {describe(nearest.changes)}, with {nearest.accuracy}. {step}"
    tried = "passed `accuracy`" if lossy else "was tried"
    notices.add("no_lossy_variant", f"No reduced-precision variant {tried}, so the result keeps full precision. {step}")
