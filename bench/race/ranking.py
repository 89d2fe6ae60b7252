"""How screened trials rank, and which of them go on to confirmation."""

import math
import statistics
from collections.abc import Iterable, Sequence

from bench.core.config import Config
from bench.core.metric import Metric
from bench.core.result import Trial, TrialState
from bench.core.variant import REWRITING
from bench.race.constants import CLEAR_GAIN, HEAT_SPREAD, LUCK, MOST_FINALISTS, SAFE_MARGIN
from bench.race.criteria import Criteria


def rank(trial: Trial) -> tuple[float, float]:
    """Lower is better: those that meet the constraints by their cost, then the others by how far they miss."""
    return max(0.0, trial.violation), trial.ratio or math.inf


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials whose figures count, best first."""
    return sorted((trial for trial in trials if trial.state in (TrialState.COMPLETE, TrialState.PRUNED)), key=rank)


def counted_ratio(trial: Trial) -> float | None:
    return trial.ratio if ranked([trial]) else None


def has_clear_gain(trials: Iterable[Trial]) -> bool:
    order = ranked(trials)
    return bool(order) and order[0].violation <= 0 and rank(order[0])[1] * CLEAR_GAIN < 1


def simplest_near_best(trials: Iterable[Trial], threshold: float) -> Trial | None:
    """Return the trial nearest the baseline among those that screening cannot tell from the best."""
    order = ranked(trials)
    if not order:
        return None
    miss, cost = rank(order[0])
    noise = min(HEAT_SPREAD, statistics.median([trial.error for trial in order if trial.error] or [0.0]))
    near = [t for t in order if rank(t)[0] <= miss and rank(t)[1] <= cost * (1 + max(threshold, noise))]
    return min(near, key=lambda trial: len(trial.changes))


def pareto_front(trials: Sequence[Trial], paced: bool) -> list[int]:
    """Return the numbers of the trials that no other beats on all axes. Under a rate all have the same throughput."""
    axes = [Metric.LATENCY_P50, Metric.MEMORY]
    if any(Metric.CPU_TIME.key in trial.metrics for trial in trials):
        axes.append(Metric.CPU_TIME)
    if not paced:
        axes.append(Metric.THROUGHPUT)
    costs = {
        trial.number: [trial.metrics[axis.key] * (-1 if axis.higher_is_better else 1) for axis in axes]
        for trial in ranked(trials)
        if all(axis.key in trial.metrics for axis in axes)
    }

    def beaten(own: list[float]) -> bool:
        return any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in costs.values())

    return sorted(number for number, own in costs.items() if not beaten(own))


def choose_finalists(order: Sequence[Trial], baseline: Trial, criteria: Criteria, was_raced: bool) -> list[Trial]:
    """The first of `order`, and then those that are worth confirming beside it if there is time, likeliest first."""
    if not order:
        return []
    leader = order[0]
    finalists = [leader]
    if leader.config["provider"] != baseline.config["provider"]:
        finalists.append(provider_defaults(order, leader.config))
    # A file that bench has rewritten is a burden to ship, so it must be shown to beat the one that it was made from.
    is_rewritten = any(name.rpartition(".")[2] in REWRITING for name in leader.changes)
    if not was_raced or (is_rewritten and criteria.times_calls):
        finalists.append(_simplest_part(order, leader))
    if criteria.limits and leader.violation > -SAFE_MARGIN:
        # Selection judges by an estimate, and confirmation by the unfavourable end of an interval.
        safe = [trial for trial in order if trial.violation <= -SAFE_MARGIN]
        finalists.append(safe[0] if safe else min(order, key=lambda trial: trial.violation))
    return list({trial.number: trial for trial in finalists}.values())[:MOST_FINALISTS]


def provider_defaults(order: Sequence[Trial], winner: Config) -> Trial:
    """A provider's first trial is its defaults, as far as the scenario lets them be."""
    own = [trial for trial in order if trial.config["provider"] == winner["provider"]]
    return min(own, key=lambda trial: trial.number)


def _simplest_part(order: Sequence[Trial], leader: Trial) -> Trial:
    """The trial with the fewest of the leader's changes that may have all of its gain."""
    miss, cost = rank(leader)
    parts = [trial for trial in order if trial.changes.items() <= leader.changes.items()]
    near = [trial for trial in parts if rank(trial)[0] <= miss and rank(trial)[1] <= LUCK * cost]
    return min(near, key=lambda trial: len(trial.changes))
