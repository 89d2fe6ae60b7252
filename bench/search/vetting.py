"""Choose finalists whose accuracy holds on samples that neither calibration nor selection saw."""

from bench.core.config import describe
from bench.core.result import Trial, TrialState
from bench.measure.process import WorkerFailure
from bench.search.examiner import arithmetic
from bench.search.finalists import Finalists, choose_finalists
from bench.search.rig import Rig
from bench.search.screen import Screening, trial_name
from bench.search.standings import ranked

# Each look at the held-out samples makes them a little less unseen.
MOST_FAILURES = 3


def vetted_finalists(rig: Rig, screening: Screening) -> Finalists:
    plans = [candidate.plan for candidate in screening.candidates]
    passed: set[str] = set()
    failed: set[str] = set()

    def standing(trial: Trial) -> bool:
        key = arithmetic(plans[trial.number])
        open_to_it = key not in failed and len(failed) < MOST_FAILURES
        return trial.accuracy is None or not trial.number or key in passed or open_to_it

    while True:
        trials = list(filter(standing, screening.trials))
        finalists = choose_finalists(trials, rig.threshold, bool(rig.limits))
        unseen = [
            t for t in (*finalists.needed, *finalists.spare) if t.accuracy and arithmetic(plans[t.number]) not in passed
        ]
        if not unseen:
            _warn_if_none_passed(rig, screening, trials)
            return finalists
        trial = unseen[0]
        miss = _held_out_miss(rig, screening, trial)
        (failed if miss else passed).add(arithmetic(plans[trial.number]))
        if miss:
            message = (
                f"{describe(trial.changes)} passed on the tuning samples, but not on the others: {miss}. It is out."
            )
            rig.notices.add("held_out_failed", message)


def _held_out_miss(rig: Rig, screening: Screening, trial: Trial) -> str | None:
    assert rig.examiner
    entrant = rig.entrant(trial_name(trial.number), screening.candidates[trial.number])
    try:
        return rig.examiner.gate.miss(rig.examiner.score(entrant, held_out=True))
    except WorkerFailure as failure:
        return failure.cause


def _warn_if_none_passed(rig: Rig, screening: Screening, standing: list[Trial]) -> None:
    lossy = [trial for trial in screening.trials if screening.candidates[trial.number].plan.lossy]
    if not rig.examiner or any(trial.accuracy for trial in ranked(standing)):
        return
    gate, step = rig.examiner.gate, "Loosen `accuracy`, or raise the budget so that more are tried."
    scored = [(gate.used(t.accuracy), t) for t in lossy if t.accuracy and t.state is TrialState.REJECTED]
    if scored:
        nearest = min(scored, key=lambda pair: pair[0])[1]
        step = f"Nearest was {describe(nearest.changes)}, with {nearest.accuracy}. {step}"
    tried = "passed `accuracy`" if lossy else "was tried"
    rig.notices.add(
        "no_lossy_variant", f"No lossy variant {tried}, so the answer is the best exact configuration. {step}"
    )
