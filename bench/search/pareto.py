"""The trials that no other beats on latency, throughput, CPU time and memory all at once."""

from collections.abc import Sequence

from bench.core.objective import Objective
from bench.core.result import Trial
from bench.search.standings import ranked

AXES = (Objective.LATENCY_P50, Objective.THROUGHPUT, Objective.CPU_TIME, Objective.MEMORY)


def pareto_front(trials: Sequence[Trial], paced: bool) -> list[int]:
    """Their numbers. Under a rate all that hold it have the same throughput."""
    axes = [axis for axis in AXES if not (paced and axis is Objective.THROUGHPUT)]
    costs = {
        trial.number: [trial.metrics[axis.metric] * (-1 if axis.higher_is_better else 1) for axis in axes]
        for trial in ranked(trials)
        if all(axis.metric in trial.metrics for axis in axes)
    }

    def beaten(own: list[float]) -> bool:
        return any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in costs.values())

    return sorted(number for number, own in costs.items() if not beaten(own))
