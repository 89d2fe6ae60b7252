"""Screening: short heats that guide a search, and are never its result."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench.core.candidate import Candidate
from bench.core.failure import Failure, WorkerFailure
from bench.core.metric import Metric, Sampling
from bench.core.result import Measured
from bench.core.sample import MAX_UTILIZATION, Sample
from bench.race import constants
from bench.race.constants import MOST_PROBES, RATE_STEP
from bench.race.criteria import Criteria, violation
from bench.race.estimates import variances
from bench.race.executor import Executor, ShouldStop
from bench.race.heat import Heat, HeatSize, log_rounds
from bench.race.log import SCREENING, HeatLog
from bench.race.other_load import slowdown_bound, uses_cpus_alike

Prune = Callable[[Sequence[float]], bool]
"""Given a trial's cost over the best so far in each of its rounds, whether to stop it."""


def is_clear_loss(costs: Sequence[float]) -> bool:
    return len(costs) >= 2 and min(costs) > constants.CLEAR_LOSS


@dataclass(frozen=True)
class Screened:
    heat: Heat
    """The last heat in which it was screened."""
    ratio: float = 1.0
    """Its cost over the first reference's."""
    error: float | None = None
    """The standard error of the log of `ratio`, with what processes differ by and what other load could explain."""
    stopped_early: bool = False


@dataclass(frozen=True)
class Reference:
    candidate: Candidate
    ratio: float


class Screener:
    """Each candidate runs beside a reference, so that the machine's drift cancels."""

    def __init__(self, executor: Executor, criteria: Criteria, log: HeatLog) -> None:
        self._executor, self._criteria, self._log = executor, criteria, log
        self._was_disturbed = False
        self._sign = -1 if criteria.objective.higher_is_better else 1
        self._references: dict[str, Reference] = {}
        """There is one for each kind of device, since each kind drifts in its own way."""

    def offer_reference(self, candidate: Candidate, ratio: float) -> None:
        kind = candidate.plan.launch.device.kind
        if kind not in self._references or ratio * constants.BETTER_REFERENCE < self._references[kind].ratio:
            self._references[kind] = Reference(candidate, ratio)

    def screen(self, candidate: Candidate, size: HeatSize, best: float | None, prune: Prune) -> Screened:
        """`best` is the lowest ratio so far. Raises WorkerFailure."""
        references, objective = self._references, self._criteria.objective
        reference = references.get(candidate.plan.launch.device.kind) or next(iter(references.values()), None)
        if reference is None:
            return Screened(self._heat(candidate, None, size))
        new, old = candidate.name, reference.candidate.name

        def has_lost(samples: dict[str, Sample]) -> bool:
            costs = self._sign * (log_rounds(samples[new], objective) - log_rounds(samples[old], objective))
            return prune([reference.ratio * math.exp(cost) / best for cost in costs]) if best else False

        heat = self._heat(candidate, reference, size, has_lost)
        # Load that comes and goes is waited out. Load that stays would only double the time of every trial.
        if heat.disturbed and not self._was_disturbed and any(each.load_affects for each in self._criteria.wanted):
            heat = self._heat(candidate, reference, size)
        self._was_disturbed = heat.disturbed
        heats = [heat]
        while True:
            distances = [logs[new] - logs[old] for logs in (heat.standing(objective) for heat in heats)]
            ratio = reference.ratio * math.exp(self._sign * statistics.mean(distances))
            may_be_luck = (
                best and objective.load_affects and 1 + self._criteria.threshold < best / ratio < constants.LUCK
            )
            is_out = heats[-1].samples[new].rejection or violation(heats[-1], new, self._criteria.limits) > 0
            if len(heats) == constants.MOST_SCREENINGS or is_out or not may_be_luck:
                return Screened(heats[-1], ratio, self._error(heats, new, old), heats[0].stopped_early)
            heats.append(self._heat(candidate, reference, size))

    def _error(self, heats: Sequence[Heat], new: str, old: str) -> float:
        objective = self._criteria.objective
        variance = statistics.mean(sum(variances(heat, objective).values()) for heat in heats) / len(heats)
        plans = (heats[0].samples[name].candidate.plan for name in (new, old))
        by_load = 1.0 if uses_cpus_alike(*plans) else max(slowdown_bound(heats, name, objective) for name in (new, old))
        return math.hypot(math.sqrt(variance), math.log(by_load) / 2)

    def _heat(
        self, candidate: Candidate, reference: Reference | None, size: HeatSize, has_lost: ShouldStop = lambda _: False
    ) -> Heat:
        both = [reference.candidate, candidate] if reference else [candidate]
        # A time that a process gives only once, such as start-up, needs a fresh reference too.
        once = self._criteria.objective.sampling is Sampling.ONCE and self._criteria.objective.load_affects
        keep = reference.candidate if reference and not once else None
        try:
            heat = self._executor.heat(both, size, keep, has_lost)
        except WorkerFailure as failure:
            # A fresh reference may not fail. The first candidate gets a second chance too, since all depends on it.
            if failure.owner == candidate.name and (reference or failure.kind is not Failure.KILLED):
                raise
            heat = self._executor.heat(both, size, keep, has_lost)
        self._log.add(SCREENING, heat)
        return heat


def highest_rate(
    probe: Callable[[float], Heat], limits: Mapping[Metric, float], first: float, to_beat: float | None
) -> tuple[float, Heat]:
    """Bisect for the highest rate that holds, or 0 if that is no more than `to_beat`. Its heat is returned too."""
    rate = RATE_STEP * to_beat if to_beat else first
    held, failed, shown = 0.0, math.inf, None
    for number in range(MOST_PROBES):
        heat = probe(rate)
        ((name, sample),) = heat.samples.items()
        if sample.rejection:
            return 0.0, heat
        if violation(heat, name, limits) <= 0:
            held, shown = rate, heat
        else:
            failed = rate
        # With little to do, or before batches fill, utilization says nothing of where the queue gives way.
        ceiling = min(failed, MAX_UTILIZATION * rate / sample.utilization if sample.utilization else 3 * rate)
        if (held and ceiling < RATE_STEP * held) or (not held and (to_beat or number == 2)):
            break
        rate = (held + ceiling) / 2 if held else ceiling / 3
    return held, shown or heat


def lower_rate(rate: float, nearest: Measured, must_end: bool) -> float:
    """Choose the next rate to race, after one at which no candidate was shown to hold."""
    if must_end:
        return rate * 0.75
    return rate * (0.9 if nearest.overloaded or nearest.violation < 0.25 else 0.8)


def higher_rate(held: float, not_held: float, races: int) -> float:
    """Choose the next rate to race above one that held: halfway to one that did not, or else by growing steps."""
    return math.sqrt(held * not_held) if not_held < math.inf else held * (1 + 0.12 * races)
