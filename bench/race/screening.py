"""Screening: short heats that guide a search, and are never its result."""

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bench.core.metric import Metric, Sampling
from bench.core.result import Measured
from bench.execution.candidate import Candidate
from bench.execution.process import Failure, WorkerFailure
from bench.execution.sample import MAX_UTILIZATION, Floats, Sample
from bench.race import constants
from bench.race.constants import MOST_PROBES, RATE_STEP
from bench.race.criteria import Criteria, violation
from bench.race.executor import Executor
from bench.race.heat import Heat, HeatSize, log_rounds


@dataclass(frozen=True)
class Screened:
    heat: Heat
    """Its last."""
    ratio: float = 1.0
    """Its cost over the first reference's."""
    error: float | None = None
    stopped_early: bool = False


@dataclass(frozen=True)
class Reference:
    candidate: Candidate
    ratio: float


class Screener:
    """Each candidate runs beside a reference, so that the machine's drift cancels."""

    def __init__(self, executor: Executor, criteria: Criteria, on_heat: Callable[[Heat], None]) -> None:
        self._executor, self._criteria, self._on_heat = executor, criteria, on_heat
        self._sign = -1 if criteria.objective.higher_is_better else 1
        self._references: dict[str, Reference] = {}
        """By kind of device, since each kind drifts in its own way."""

    def offer_reference(self, candidate: Candidate, ratio: float) -> None:
        kind = candidate.plan.launch.device.kind
        if kind not in self._references or ratio * constants.BETTER_REFERENCE < self._references[kind].ratio:
            self._references[kind] = Reference(candidate, ratio)

    def screen(self, candidate: Candidate, size: HeatSize, best: float | None) -> Screened:
        """`best` is the lowest ratio so far. Raises WorkerFailure."""
        references, objective = self._references, self._criteria.objective
        reference = references.get(candidate.plan.launch.device.kind) or next(iter(references.values()), None)
        heats = [self._heat(candidate, reference, size, best)]
        while reference:
            new, old = candidate.name, reference.candidate.name
            ratios = [heat.figures[new][objective] / heat.figures[old][objective] for heat in heats]
            ratio = reference.ratio * statistics.geometric_mean(ratios) ** self._sign
            may_be_luck = best and 1 + self._criteria.threshold < best / ratio < constants.LUCK
            is_out = heats[-1].samples[new].rejection or violation(heats[-1], new, self._criteria.limits) > 0
            if len(heats) == constants.MOST_SCREENINGS or is_out or not may_be_luck:
                rounds = [each for heat in heats for each in self._log_costs(heat.samples[new], heat.samples[old])]
                error = statistics.stdev(rounds) / math.sqrt(len(rounds)) if rounds[1:] else None
                return Screened(heats[-1], ratio, error, heats[0].stopped_early)
            heats.append(self._heat(candidate, reference, size, best))
        return Screened(heats[0])

    def _log_costs(self, new: Sample, old: Sample) -> Floats:
        return self._sign * (log_rounds(new, self._criteria.objective) - log_rounds(old, self._criteria.objective))

    def _heat(self, candidate: Candidate, reference: Reference | None, size: HeatSize, best: float | None) -> Heat:
        def has_lost(samples: dict[str, Sample]) -> bool:
            if not (reference and best):
                return False
            costs = self._log_costs(samples[candidate.name], samples[reference.candidate.name])
            return len(costs) >= 2 and reference.ratio * math.exp(costs.min()) > constants.CLEAR_LOSS * best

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
        self._on_heat(heat)
        return heat


def highest_rate(
    probe: Callable[[float], Heat], limits: Mapping[Metric, float], first: float, to_beat: float | None
) -> tuple[float, Heat]:
    """By bisection, and 0 where it holds no more than `to_beat`. Returns the heat that shows it."""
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


def lower_rate(rate: float, nearest: Measured) -> float:
    """The next to race, after one at which no candidate was shown to hold."""
    return rate * (0.9 if nearest.overloaded or nearest.violation < 0.25 else 0.8)
