"""How screened trials rank."""

import math
import statistics
from collections.abc import Iterable

from bench.core.result import Trial, TrialState

# Two screenings of one Plan differ by about the first on a quiet machine. Beyond the second, a lead is worth a race.
LEAST_NOISE, MOST_NOISE = 0.02, 0.12


def rank(trial: Trial) -> tuple[float, float]:
    """Lower is better: those that meet the constraints by their cost, then the others by how far they miss."""
    return max(0.0, trial.violation), trial.ratio or math.inf


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Those whose figures count, best first."""
    return sorted((trial for trial in trials if trial.state in (TrialState.COMPLETE, TrialState.PRUNED)), key=rank)


def near_best(trials: Iterable[Trial], threshold: float) -> list[Trial]:
    """Those that screening cannot tell from the best, best first."""
    order = ranked(trials)
    if not order:
        return []
    miss, cost = rank(order[0])
    errors = [trial.error for trial in order if trial.error is not None]
    noise = min(MOST_NOISE, statistics.median(errors or [0.0]))
    return [t for t in order if rank(t)[0] <= miss and rank(t)[1] <= cost * (1 + max(threshold, LEAST_NOISE, noise))]


def simplest_near_best(trials: Iterable[Trial], threshold: float) -> Trial | None:
    """Of those that screening cannot tell from the best, the one nearest the baseline."""
    return min(near_best(trials, threshold), key=lambda trial: len(trial.changes), default=None)
