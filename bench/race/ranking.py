"""How screened trials rank, and which of them go on to confirmation."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bench.core.config import Config
from bench.core.metric import Metric
from bench.core.result import Trial, TrialState
from bench.race.constants import LEAST_NOISE, LUCK, MOST_FINALISTS, MOST_NOISE
from bench.race.criteria import Criteria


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


class Finalists(NamedTuple):
    needed: list[Trial]
    """The leader, with the simpler trials that it must beat to keep its options, or else with its rival in a tie."""
    spare: list[Trial]
    """Worth racing if there is time, likeliest first."""


def choose_finalists(trials: Sequence[Trial], criteria: Criteria) -> Finalists:
    order, threshold = ranked(trials[1:]), criteria.threshold
    leader = simplest_near_best(order, threshold)
    if leader is None:
        return Finalists([], [])
    needed = [leader, _simplest_part(order, leader)]
    if leader.config["provider"] != trials[0].config["provider"]:
        needed.append(provider_defaults(order, leader.config))

    spare = []
    if criteria.limits:
        # Screening judges by an estimate, and confirmation by the unfavourable end of an interval.
        safe = [trial for trial in order if trial.violation <= -0.2]
        spare.append(safe[0] if safe else min(order, key=lambda trial: trial.violation))
    spare.append(order[0])
    needed = _distinct(needed)
    if len(needed) == 1:
        needed += _rivals(trials, leader, threshold)[:1]
    return Finalists(needed, _distinct([*needed, *spare])[len(needed) : MOST_FINALISTS])


def provider_defaults(order: Sequence[Trial], winner: Config) -> Trial:
    """A provider's first trial is its defaults, as far as the scenario lets them be."""
    own = [trial for trial in order if trial.config["provider"] == winner["provider"]]
    return min(own, key=lambda trial: trial.number)


def _rivals(trials: Sequence[Trial], leader: Trial, threshold: float) -> list[Trial]:
    """Those as simple as the leader and level with it. Near the baseline, one more would only blur the verdict."""
    miss, cost = rank(leader)
    if (miss, cost * (1 + MOST_NOISE)) >= rank(trials[0]):
        return []
    return [t for t in near_best(trials, threshold) if t is not leader and len(t.changes) == len(leader.changes)]


def _simplest_part(order: Sequence[Trial], leader: Trial) -> Trial:
    """The trial with the fewest of the leader's changes that may have all of its gain."""
    miss, cost = rank(leader)
    parts = [trial for trial in order if trial.changes.items() <= leader.changes.items()]
    near = [trial for trial in parts if rank(trial)[0] <= miss and rank(trial)[1] <= LUCK * cost]
    return min(near, key=lambda trial: len(trial.changes))


def _distinct(trials: list[Trial]) -> list[Trial]:
    return list({trial.number: trial for trial in trials}.values())
