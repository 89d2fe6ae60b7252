"""The heats and races that fit into a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bench.core.candidate import Candidate
from bench.core.metric import Metric, Sampling
from bench.core.workload import Workload
from bench.race import constants
from bench.race.constants import LEAST_HEATS, MOST_HEATS, USUAL_HEATS
from bench.race.criteria import Criteria
from bench.race.heat import Heat, HeatSize
from bench.targets.schedule import LONG_BLOCK_S, Timing


@dataclass(frozen=True)
class RaceSize:
    heat: HeatSize
    least: int = LEAST_HEATS
    planned: int = LEAST_HEATS
    """The heats that are expected to fit into `seconds`."""
    most: int = MOST_HEATS
    seconds: float = 0.0
    least_rounds: int | None = None
    """The fewest rounds of a heat. Without it, every heat has the size of the first."""


def calls_per_s(candidate: Candidate) -> float:
    return candidate.workload.load.rate or candidate.pilot.per_s or 1 / candidate.pilot.call_s


def long_calls(criteria: Criteria, workload: Workload) -> int | None:
    """The calls that each candidate must make in long blocks, or None where a few calls give all that is wanted.

    Where shapes vary, the peak of memory depends on their order, and grows with the number of calls.
    """
    needs_calls = criteria.times_calls or (Metric.MEMORY in criteria.wanted and len(workload.shapes) > 1)
    return criteria.calls if needs_calls else None


def least_heats(criteria: Criteria, workload: Workload) -> int:
    """With one shape, processes hardly differ in their memory. So that takes fewer than any time does."""
    is_steady = len(workload.shapes) == 1 and not any(metric.load_affects for metric in criteria.wanted)
    return constants.FEWEST_HEATS if is_steady else LEAST_HEATS


def heat_cost_s(size: HeatSize, candidates: Sequence[Candidate], timing: Timing) -> float:
    def one(candidate: Candidate) -> float:
        pilot, workload = candidate.pilot, candidate.workload
        own = replace(timing, block_s=candidate.block_s or size.block_s or timing.block_s)
        blocks_s = size.rounds * own.block_cost_s(workload, pilot.call_s)
        if size.long_s and not own.long:
            blocks_s += replace(timing, block_s=size.long_s, long=True).block_cost_s(workload, pilot.call_s)
        return pilot.ready_s * (1.0 if size.times_startup else constants.PARALLEL_START) + constants.ENDING_S + blocks_s

    return sum(map(one, candidates))


def ranking_block_s(like: Candidate, timing: Timing, criteria: Criteria) -> float:
    """Blocks that only rank can be shorter, so that those of a round share more of the drift.

    Not where a queue, a quota or a tail needs their length.
    """
    is_needed = like.workload.load.rate or timing.idle_s or criteria.calls or not timing.long
    return timing.block_s if is_needed else max(LONG_BLOCK_S / 2, like.workload.least_block_s, timing.block_s / 3)


def size_trial(like: Candidate, timing: Timing, criteria: Criteria, budget_s: float) -> HeatSize:
    """A trial takes under a second where calls are fast, and grows with the budget."""
    block_s, share_s = timing.block_cost_s(like.workload, like.pilot.call_s), budget_s / 120
    tail_s, rate = min(criteria.calls / calls_per_s(like), 3 * share_s), like.workload.load.rate
    if rate and not any(metric.includes_queue for metric in criteria.wanted) and not timing.idle_s:
        # Paced blocks are long so that a queue can form, which only latency depends on.
        return HeatSize(2, block_s=min(timing.block_s, max(share_s / 2, LONG_BLOCK_S, 5 / rate)))
    if (ranking_s := ranking_block_s(like, timing, criteria)) < timing.block_s:
        return HeatSize(max(2, min(8, round(share_s / max(ranking_s, like.pilot.call_s)))), block_s=ranking_s)
    if timing.long:
        return HeatSize(max(2, min(4, round(share_s / block_s)), round(tail_s / block_s)))
    if long_calls(criteria, like.workload) is None:
        return HeatSize(1, 0.0)
    rounds = round(share_s / 2 / block_s) if timing.timed else 2
    totals = any(metric.sampling is Sampling.LONG_BLOCKS and not metric.is_tail for metric in criteria.limits)
    return HeatSize(max(2 if block_s > 0.1 else 4, min(10, rounds)), max(0.3 if totals else 0.06, tail_s))


def size_race(
    candidates: Sequence[Candidate],
    timing: Timing,
    calls: int | None,
    seconds: float,
    most: int = MOST_HEATS,
    least: int = LEAST_HEATS,
    times_startup: bool = True,
) -> RaceSize:
    """A race that fits `seconds` and gives each candidate `calls` in long blocks, or else the smallest that gives them.

    With `calls` None it has no long block but its rounds.
    """

    def cost_s(rounds: int, long_s: float = 0.0) -> float:
        return heat_cost_s(HeatSize(rounds, long_s, times_startup=times_startup), candidates, timing)

    start_s, round_s, per_s = cost_s(0), cost_s(1) - cost_s(0), min(map(calls_per_s, candidates))
    optional_s = min(constants.OPTIONAL_TAIL_SHARE * seconds / len(candidates), constants.OPTIONAL_TAIL_S)
    optional_calls = 0.0 if calls is None else optional_s * per_s
    affordable = [metric.least_calls for metric in Metric if metric.is_tail and metric.least_calls <= optional_calls]
    long_total_s = constants.CALL_MARGIN * max([calls or 0, *affordable]) / per_s
    timed_s = _timed_s(start_s, len(candidates))
    heats = max(least, min(USUAL_HEATS, most, int(seconds / (start_s + timed_s + round_s))))
    long_s = 0.0 if calls is None or timing.long else max(LONG_BLOCK_S, long_total_s / heats)
    fewest = 1 if timing.long or (calls is None and not timing.timed) or round_s > 0.1 * len(candidates) else 3
    if timing.long:
        # A server is so slow to start that a second round costs little, and one alone cancels no drift.
        affordable_rounds = 2 if candidates[0].workload.needs_command and round_s < start_s / 2 else 1
        fewest = max(fewest, affordable_rounds, math.ceil(long_total_s / heats / timing.block_s))
    needed_heats = constants.CALL_MARGIN * (calls or 0) / per_s / (long_s or fewest * timing.block_s)
    least, fixed_s = max(least, math.ceil(needed_heats - 1e-9)), cost_s(0, long_s)
    usual = math.ceil(max(timed_s / 2, timed_s - (fixed_s - start_s)) / round_s)
    # A race that may have any number of heats starts with short ones, since a clear answer needs no more.
    filling = min(constants.MOST_ROUNDS, int((seconds / most - fixed_s) / round_s)) if most < MOST_HEATS else 0
    fitting = int((seconds / least - fixed_s) / round_s)
    rounds = max(fewest, min(max(usual, filling), fitting)) if timing.timed else fewest
    planned = max(least, min(most, int(seconds / cost_s(rounds, long_s))))
    heat = HeatSize(rounds, long_s, times_startup=times_startup)
    return RaceSize(heat, least, planned, most, seconds, fewest if timing.timed else None)


def _timed_s(start_s: float, candidates: int) -> float:
    """The calls that it takes to make the start of a heat worth its time."""
    return min(start_s * constants.TIMED_SHARE / (1 - constants.TIMED_SHARE), constants.ENOUGH_TIMED_S * candidates)


def least_cost_s(candidates: Sequence[Candidate], timing: Timing, calls: int | None, least: int = LEAST_HEATS) -> float:
    size = size_race(candidates, timing, calls, 0.0, least=least)
    return size.least * heat_cost_s(size.heat, candidates, timing)


def next_heat(size: RaceSize, heats: Sequence[Heat], needed: int, objective: Metric | None) -> HeatSize:
    """Size the next heat by what those so far cost, and where their noise lies. `needed` more must fit the time.

    It never looks at who leads.
    """
    if not heats or size.least_rounds is None:
        return size.heat
    last = heats[-1]
    blocks = [block for sample in last.samples.values() for block in sample.blocks]
    rounds_s = sum(block.wall_s for block in blocks if block.round is not None)
    round_s, fixed_s = rounds_s / last.rounds, last.seconds - rounds_s
    ratio = variance_ratio(heats, objective) if objective and needed <= 0 else None
    start_s = last.seconds - sum(block.wall_s for block in blocks) if needed > 0 or ratio else math.inf
    long_s = sum(block.wall_s for block in blocks if block.round is None)
    wanted = math.ceil((_timed_s(start_s, len(last.samples)) - long_s) / round_s)
    if ratio:
        # For a given time, this many rounds give the narrowest interval. But Student's interval also needs heats.
        best = min(math.sqrt(ratio * fixed_s / round_s), (size.seconds / USUAL_HEATS - fixed_s) / round_s)
        wanted = max(wanted, min(constants.MOST_ROUNDS, round(best)))
    left_s = size.seconds - sum(heat.seconds for heat in heats)
    fitting = int((left_s / max(1, needed) - fixed_s) / round_s) if needed > 0 else math.inf
    return replace(size.heat, rounds=int(max(size.least_rounds, min(max(wanted, size.heat.rounds), fitting))))


def variance_ratio(heats: Sequence[Heat], metric: Metric) -> float | None:
    """The variance of one round over the variance between processes. None where the heats cannot tell."""
    names = [name for name in heats[-1].samples if all(metric in heat.figures[name] for heat in heats)]
    if len(heats) < 3 or len(names) < 2 or not heats[-1].errors(metric):
        return None
    logs = np.array([[own[name] for name in names] for own in (heat.standing(metric) for heat in heats)])
    total = np.var(logs - logs.mean(axis=1, keepdims=True), axis=0, ddof=1).sum() / (len(names) - 1)
    within = [(error**2, heat.rounds) for heat in heats for error in heat.errors(metric).values()]
    between = max(total - np.mean([variance for variance, _ in within]), total / 10, 1e-12)
    return float(np.mean([variance * rounds for variance, rounds in within]) / between)
