"""The clock of a run, and the heats and races that fit into it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from bench.core.metric import Metric, Sampling
from bench.execution.candidate import Candidate
from bench.execution.schedule import LONG_BLOCK_S, Timing
from bench.race import constants
from bench.race.constants import LEAST_HEATS, MOST_HEATS
from bench.race.criteria import Criteria
from bench.race.heat import HeatSize


class Budget:
    """Downloads, conversions and engine builds stop it."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self._clock = seconds, clock
        self._began = clock()

    @property
    def spent_s(self) -> float:
        return self._clock() - self._began

    @property
    def left_s(self) -> float:
        return self.seconds - self.spent_s

    def spend(self, seconds: float) -> None:
        """For work that was done before the run was interrupted."""
        self._began -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        spent_s = self.spent_s
        try:
            yield
        finally:
            self._began = self._clock() - spent_s


@dataclass(frozen=True)
class RaceSize:
    heat: HeatSize
    least: int = LEAST_HEATS
    planned: int = LEAST_HEATS
    """The heats that are expected to fit into `seconds`."""
    most: int = MOST_HEATS
    seconds: float = 0.0


def calls_per_s(candidate: Candidate) -> float:
    return candidate.workload.load.rate or candidate.pilot.per_s or 1 / candidate.pilot.call_s


def heat_cost_s(size: HeatSize, candidates: Sequence[Candidate], timing: Timing) -> float:
    def one(candidate: Candidate) -> float:
        pilot, block_s = candidate.pilot, timing.block_cost_s(candidate.workload, candidate.pilot.call_s)
        long_s = 0.0 if timing.long or not size.long_s else max(size.long_s + timing.idle_s, block_s)
        read_back_s = 0.03 + pilot.call_s * len(candidate.workload.shapes)
        return pilot.ready_s + size.rounds * block_s + long_s + read_back_s

    return sum(map(one, candidates))


def size_trial(like: Candidate, timing: Timing, criteria: Criteria, budget_s: float) -> HeatSize:
    """A trial takes under a second where calls are fast, and grows with the budget."""
    block_s, share_s = timing.block_cost_s(like.workload, like.pilot.call_s), budget_s / 120
    tail_s, rate = min(criteria.calls / calls_per_s(like), 3 * share_s), like.workload.load.rate
    if rate and not any(metric.is_latency for metric in criteria.wanted) and not timing.idle_s:
        # Paced blocks are long so that a queue can form, which only latency depends on.
        return HeatSize(2, block_s=min(timing.block_s, max(share_s, LONG_BLOCK_S, 5 / rate)))
    if timing.long:
        return HeatSize(max(2, min(6, round(share_s / block_s)), round(tail_s / block_s)))
    rounds = round(share_s / 2 / block_s) if timing.timed else 2
    totals = any(metric.sampling is Sampling.LONG_BLOCKS and not metric.is_tail for metric in criteria.limits)
    return HeatSize(max(2 if block_s > 0.1 else 4, min(15, rounds)), max(0.3 if totals else 0.06, tail_s))


def size_race(
    candidates: Sequence[Candidate], timing: Timing, calls: int | None, seconds: float, most: int = MOST_HEATS
) -> RaceSize:
    """The largest race that fits `seconds` and gives each candidate `calls` in long blocks, or else the smallest.

    With `calls` None it has no long block but its rounds.
    """
    sizes = constants.LONG_SIZES if timing.long else constants.SHORT_SIZES
    per_s = min(map(calls_per_s, candidates))
    optional_calls = constants.OPTIONAL_TAIL_SHARE * seconds * per_s / len(candidates)
    affordable = [metric.least_calls for metric in Metric if metric.is_tail and metric.least_calls <= optional_calls]
    long_total_s = constants.CALL_MARGIN * max([calls or 0, *affordable]) / per_s

    def heat_size(heats: int, rounds: int) -> HeatSize:
        rounds = rounds if timing.timed else sizes[0][1]
        if timing.long:
            return HeatSize(max(rounds, math.ceil(long_total_s / heats / timing.block_s)))
        return HeatSize(rounds, 0.0 if calls is None else max(LONG_BLOCK_S, long_total_s / heats))

    fitting = [s for s in sizes if s[0] * heat_cost_s(heat_size(*s), candidates, timing) <= seconds] or [sizes[0]]
    heat = heat_size(*fitting[-1])
    long_s = heat.rounds * timing.block_s if timing.long else heat.long_s
    least = max(LEAST_HEATS, math.ceil(constants.CALL_MARGIN * calls / per_s / long_s - 1e-9) if calls else 0)
    planned = max(least, min(most, int(seconds / heat_cost_s(heat, candidates, timing))))
    return RaceSize(heat, least, planned, most, seconds)


def least_cost_s(candidates: Sequence[Candidate], timing: Timing, calls: int) -> float:
    size = size_race(candidates, timing, calls, 0.0)
    return size.least * heat_cost_s(size.heat, candidates, timing)
