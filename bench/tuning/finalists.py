"""Choose finalists whose accuracy holds on samples that neither calibration nor selection saw."""

from bench.core.accuracy import Gate
from bench.core.config import describe
from bench.core.progress import Notices
from bench.core.result import Trial, TrialState
from bench.execution.process import WorkerFailure
from bench.race.finalists import Finalists, choose_finalists
from bench.race.ranking import ranked
from bench.tuning.trials import Trials
from bench.tuning.tuner import Tuner

# Each look at the held-out samples makes them a little less unseen.
MOST_FAILURES = 3


def accurate_finalists(tuner: Tuner, trials: Trials) -> Finalists:
    passed: dict[str, bool] = {}

    def key(trial: Trial) -> str:
        return trials.candidate(trial).plan.arithmetic

    while True:
        may_look = list(passed.values()).count(False) < MOST_FAILURES
        left = [t for t in trials.all if t.accuracy is None or not t.number or passed.get(key(t), may_look)]
        finalists = choose_finalists(left, tuner.criteria)
        trial = next((t for t in (*finalists.needed, *finalists.spare) if t.accuracy and key(t) not in passed), None)
        if trial is None or tuner.accuracy is None:
            break
        try:
            miss = tuner.accuracy.gate.miss(tuner.accuracy.score(trials.candidate(trial), held_out=True))
        except WorkerFailure as failure:
            miss = failure.cause
        passed[key(trial)] = not miss
        if miss:
            message = f"{describe(trial.changes)} passed on the tuning samples, but not on the others: {miss}."
            tuner.notices.add("held_out_failed", f"{message} It is out.")
    if tuner.accuracy and not any(trial.accuracy for trial in ranked(left)):
        _warn_that_none_passed(
            [t for t in trials.all if trials.candidate(t).plan.lossy], tuner.accuracy.gate, tuner.notices
        )
    return finalists


def _warn_that_none_passed(lossy: list[Trial], gate: Gate, notices: Notices) -> None:
    step = "Loosen `accuracy`, or raise the budget so that more are tried."
    if scored := [(gate.used(t.accuracy), t) for t in lossy if t.accuracy and t.state is TrialState.REJECTED]:
        nearest = min(scored, key=lambda pair: pair[0])[1]
        step = f"Nearest was {describe(nearest.changes)}, with {nearest.accuracy}. {step}"
    tried = "passed `accuracy`" if lossy else "was tried"
    notices.add("no_lossy_variant", f"No lossy variant {tried}, so the answer is the best exact configuration. {step}")
