"""How screened trials rank."""

import math
import statistics
from collections.abc import Iterable, Sequence

from bench.core.metric import Metric
from bench.core.result import Trial, TrialState
from bench.race.constants import LEAST_NOISE, MOST_NOISE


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


def pareto_front(trials: Sequence[Trial], paced: bool) -> list[int]:
    """The numbers of those that no other beats on all axes. Under a rate all have the same throughput."""
    axes = [Metric.LATENCY_P50, Metric.CPU_TIME, Metric.MEMORY, *[Metric.THROUGHPUT] * (not paced)]
    costs = {
        trial.number: [trial.metrics[axis.key] * (-1 if axis.higher_is_better else 1) for axis in axes]
        for trial in ranked(trials)
        if all(axis.key in trial.metrics for axis in axes)
    }

    def beaten(own: list[float]) -> bool:
        return any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in costs.values())

    return sorted(number for number, own in costs.items() if not beaten(own))
