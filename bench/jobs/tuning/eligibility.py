"""A trial that can change the answers may win only once they were compared on every sample, and passed."""

from bench.core.accuracy import Gate
from bench.core.config import describe
from bench.core.progress import Notices
from bench.core.quality import Doubt
from bench.core.result import Rejection, Trial, TrialState
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race.constants import LUCK
from bench.race.ranking import rank, ranked

# Each look at the held-out samples makes them a little less unseen.
MOST_FAILURES = 3


def is_shown(tuner: Tuner, trials: Trials, trial: Trial) -> bool:
    """Return whether the trial passes the full quality check, and warn where it does not."""
    if tuner.check is None:
        return True
    quality, changes = tuner.check.check(trials.candidate(trial)), describe(trial.changes)
    if quality.problem and trial.accuracy:
        message = f"{changes} passed on the tuning samples, but not in the full check: {quality.problem}."
        tuner.notices.add("held_out_failed", f"{message} It was dropped.")
    elif quality.problem:
        message = f"{changes} gives other answers than the original: {quality.problem}."
        tuner.notices.add("outputs_differ", f"{message} It was dropped.")
    elif quality.unproven:
        tuner.notices.add(quality.unproven.code, quality.unproven.message)
    return quality.is_shown


def doubt_of(tuner: Tuner, trials: Trials, trial: Trial) -> Doubt | None:
    """Return why the trial cannot be recommended, where no fault was found in it."""
    if tuner.check is None or not trial.number:
        return None
    plan = trials.candidate(trial).plan
    if trial.rejection is Rejection.UNPROVEN:
        return tuner.check.doubt(plan)
    quality = tuner.check.checked(plan)
    return quality.unproven if quality and not quality.problem else None


def accurate_trials(tuner: Tuner, trials: Trials) -> list[Trial]:
    """Return the trials that count, best first. A lossy one counts only if its model passes the full check."""
    order = ranked(trials.all)
    if tuner.gate is None:
        return order
    passed: dict[tuple[object, str], bool] = {}

    def model_of(trial: Trial) -> tuple[object, str]:
        """One model with one score is checked once, whatever its session options. A finalist gets its own check."""
        return tuple(stage.key for stage in trials.candidate(trial).plan.variant), str(trial.accuracy)

    def counts(trial: Trial) -> bool:
        return not trial.accuracy or not trial.number or passed.get(model_of(trial), False)

    def may_look() -> bool:
        return sum(not outcome for outcome in passed.values()) < MOST_FAILURES

    for trial in (trial for trial in order if trial.accuracy and trial.number):
        best = next(filter(counts, order), trial)
        is_behind = rank(best) < (rank(trial)[0], rank(trial)[1] / LUCK)
        if model_of(trial) not in passed and may_look() and not is_behind:
            passed[model_of(trial)] = is_shown(tuner, trials, trial)
    may_pass = any(trial.accuracy and passed.get(model_of(trial), may_look()) for trial in order)
    if not may_pass and not any(trial.accuracy and doubt_of(tuner, trials, trial) for trial in trials.all):
        lossy = [trial for trial in trials.all if trials.candidate(trial).plan.lossy]
        _warn_that_none_passed(lossy, tuner.gate, tuner.executor.machine.saturates_int8, tuner.notices)
    return [*filter(counts, order)]


def _warn_that_none_passed(lossy: list[Trial], gate: Gate, saturates: bool, notices: Notices) -> None:
    step = "Loosen `accuracy`, or raise the budget so that more are tried."
    if scored := [(trial.accuracy, trial) for trial in lossy if trial.accuracy and trial.state is TrialState.REJECTED]:
        score, nearest = min(scored, key=lambda pair: gate.used(pair[0]))
        if saturates and {trial.config.get("reduce_range") for trial in lossy} - {None} == {False}:
            step = f"This CPU has no VNNI, so int8 sums can saturate: try `search: {{reduce_range: true}}`. {step}"
        step = f"The closest was {describe(nearest.changes)}, where {gate.miss(score) or nearest.cause}. {step}"
    tried = "passed `accuracy`" if lossy else "was tried"
    notices.add("no_lossy_variant", f"No reduced-precision variant {tried}, so the result keeps full precision. {step}")
