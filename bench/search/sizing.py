"""Fix the size of a trial or a race before it starts, from what its entrants cost and the time there is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bench.core.objective import TAIL_CALLS, Objective
from bench.core.result import Trial
from bench.core.workload import Workload
from bench.measure.pace import LONG_BLOCK_S, Pace
from bench.measure.pilot import Pilot
from bench.measure.stats import MIN_PAIRS
from bench.measure.track import Design
from bench.search.rig import Rig

# Heats and rounds, from the least that counts as evidence. Processes differ more than rounds do, so heats grow first.
SHORT_LADDER = ((MIN_PAIRS, 3), (5, 6), (6, 8), (8, 8), (8, 11), (8, 15), (10, 15), (12, 15), (12, 22), (12, 30))
LONG_LADDER = ((MIN_PAIRS, 1), (5, 2), (6, 2), (8, 2), (8, 3), (10, 3), (10, 4), (12, 4), (12, 6))
USUAL_HEATS, MOST_HEATS = 12, 200
# A slower entrant than was screened must still reach the calls that a tail needs.
CALL_MARGIN = 1.25
# The most of a race that goes to tails which nobody asked for.
OPTIONAL_TAIL_SHARE = 0.3


@dataclass(frozen=True)
class Effort:
    """What it costs to measure one entrant."""

    ready_s: float
    block_s: float
    per_s: float


def effort_of(rig: Rig, trial: Trial | None = None) -> Effort:
    """From its trial, or else from the pilot."""
    if trial is None:
        return effort_from(rig.pilot, rig.workload, rig.track.pace)
    call_s = trial.metrics.get(Objective.LATENCY_P50.metric, 1e3 * rig.pilot.call_s) / 1e3
    return _effort(trial.ready_s, call_s, trial.metrics.get(Objective.THROUGHPUT.metric), rig.workload, rig.track.pace)


def effort_from(pilot: Pilot, workload: Workload, pace: Pace) -> Effort:
    return _effort(pilot.ready_s, pilot.call_s, None, workload, pace)


def _effort(ready_s: float, call_s: float, per_s: float | None, workload: Workload, pace: Pace) -> Effort:
    # Reading back and checking outputs follow the timing.
    after_s = 0.03 + call_s * len(workload.shapes)
    return Effort(ready_s + after_s, pace.block_cost_s(workload, call_s), workload.load.rate or per_s or 1 / call_s)


def calls_needed(wanted: Sequence[Objective]) -> int:
    return max((TAIL_CALLS.get(objective, 0) for objective in wanted), default=0)


def cost_s(design: Design, efforts: Sequence[Effort], pace: Pace) -> float:
    def one(effort: Effort) -> float:
        long_s = 0.0 if pace.long or not design.long_s else max(design.long_s + pace.idle_s, effort.block_s)
        return effort.ready_s + design.rounds * effort.block_s + long_s

    return design.heats * sum(map(one, efforts))


def size_trial(rig: Rig) -> Design:
    """A trial takes under a second where calls are fast, and grows with the budget."""
    effort, calls = effort_of(rig), calls_needed(rig.wanted)
    share_s = rig.budget.seconds / 120
    tail_s = min(calls / effort.per_s, 3 * share_s)
    rate = rig.workload.load.rate
    if rate and rig.wanted == [Objective.CPU_TIME] and not rig.track.machine.throttled:
        # Paced blocks are long so that a queue can form, which CPU time does not depend on.
        return Design(1, 2, block_s=min(rig.track.pace.block_s, max(share_s, LONG_BLOCK_S, 5 / rate)))
    if rig.track.pace.long:
        return Design(1, max(2, min(6, round(share_s / effort.block_s)), round(tail_s / effort.block_s)))
    rounds = 2 if rig.objective is not Objective.LATENCY_P50 else round(share_s / 2 / effort.block_s)
    timed_limits = rig.limits.keys() & {Objective.THROUGHPUT, Objective.CPU_TIME}
    return Design(1, max(2 if effort.block_s > 0.1 else 4, min(15, rounds)), max(0.3 if timed_limits else 0.06, tail_s))


def size_race(
    efforts: Sequence[Effort], pace: Pace, calls: int | None, seconds: float, most_heats: int = USUAL_HEATS
) -> Design:
    """The largest race that fits `seconds` and gives each entrant `calls` in long blocks, or else the smallest.

    With `calls` None it has no long block but its rounds.
    """
    ladder: Sequence[tuple[int, int]] = LONG_LADDER if pace.long else SHORT_LADDER
    if not pace.timed:
        ladder = tuple((heats, ladder[0][1]) for heats, _ in ladder)
    sizes = [*ladder, *((heats, ladder[-1][1]) for heats in range(USUAL_HEATS + 1, most_heats + 1))]
    slowest = min(effort.per_s for effort in efforts)
    affordable = [n for n in TAIL_CALLS.values() if len(efforts) * n / slowest <= OPTIONAL_TAIL_SHARE * seconds]
    long_total_s = CALL_MARGIN * max([calls or 0, *affordable]) / slowest

    def design(heats: int, rounds: int) -> Design:
        if pace.long:
            return Design(heats, max(rounds, math.ceil(long_total_s / heats / pace.block_s)))
        return Design(heats, rounds, 0.0 if calls is None else max(LONG_BLOCK_S, long_total_s / heats))

    designs = [design(*size) for size in sizes]
    return next((d for d in reversed(designs) if cost_s(d, efforts, pace) <= seconds), designs[0])


def least_cost_s(efforts: Sequence[Effort], pace: Pace, calls: int) -> float:
    return cost_s(size_race(efforts, pace, calls, 0.0), efforts, pace)
