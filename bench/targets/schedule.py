"""How long a block is, which requests it makes, and when. Every candidate of a round gets the same ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bench.core.candidate import Candidate
from bench.core.machine import Machine
from bench.core.metric import Metric, Sampling
from bench.core.workload import Workload

MAX_CYCLE = 100
SHORT_BLOCK_S = 0.03
LONG_BLOCK_S = 0.2


class Pace(NamedTuple):
    """What a Target asks of blocks."""

    least_block_s: float = 0.0
    round_trip_s: float = 0.0
    """What each block costs beyond its length, for the message and its reply to travel."""


USUAL_PACE = Pace()


@dataclass(frozen=True)
class BlockSpec:
    round: int | None
    seconds: float
    long: bool
    seed: int = 0


def shape_cycle(weights: list[float]) -> list[int]:
    """The shortest list of shape indices whose counts keep the weights to within 2%, and that leaves none out."""
    for length in range(len(weights), max(MAX_CYCLE, len(weights)) + 1):
        counts = [max(1, round(weight * length)) for weight in weights]
        if all(math.isclose(n / sum(counts), w, rel_tol=0.02) for n, w in zip(counts, weights, strict=True)):
            break
    return [shape for shape, count in enumerate(counts) for _ in range(count)]


def request_order(workload: Workload, spec: BlockSpec) -> tuple[list[int], list[int], int]:
    """Each request's shape and its index in `workload.feeds`, and the number after which the mix is whole.

    A long block follows the weights. A short one calls each shape equally often, and the medians are weighted later.
    """
    cycle = shape_cycle(workload.weights) if spec.long else list(range(len(workload.shapes)))
    counts = [len(shape.feeds) for shape in workload.shapes]
    rng = np.random.default_rng(spec.seed)
    turns = range(spec.seed, spec.seed + max(4, *counts))
    requests = [(int(shape), turn) for turn in turns for shape in rng.permutation(cycle)]
    feeds = [sum(counts[:shape]) + turn % counts[shape] for shape, turn in requests]
    return [shape for shape, _ in requests], feeds, len(cycle)


def arrivals(rate: float, spec: BlockSpec, stride: int) -> tuple[list[int], float]:
    """Arrival times in ns and the block's length in seconds.

    Given their number, Poisson arrivals are uniform over the block. Fixing the number keeps chance out of the CPU time
    per request.
    """
    count = stride * max(1, round(rate * spec.seconds / stride))
    seconds = count / rate
    times = np.sort(np.random.default_rng(spec.seed).uniform(0, seconds * 1e9, count))
    return times.astype(np.int64).tolist(), seconds


def chunk_arrivals(streams: int, rate: float, spec: BlockSpec) -> tuple[list[int], float]:
    """Schedule chunks as `arrivals` does requests. Each stream has a random phase, and every `streams`-th chunk."""
    every_s = streams / rate
    phases = np.sort(np.random.default_rng(spec.seed).uniform(0, 1, streams))
    periods = np.arange(max(1, round(spec.seconds / every_s)))
    return (1e9 * every_s * np.add.outer(periods, phases)).ravel().astype(np.int64).tolist(), len(periods) * every_s


@dataclass(frozen=True)
class Timing:
    block_s: float = SHORT_BLOCK_S
    long: bool = False
    """Whether the blocks of a round are long enough for tails, throughput and CPU time."""
    idle_s: float = 0.0
    """The pause before a block in which a CPU quota refills."""
    round_trip_s: float = 0.0
    call_timeout_s: float = 60.0
    load_timeout_s: float = 600.0
    worker_mb: float = 0.0
    timed: bool = True
    """Whether the objective comes from timing calls. If not, only more processes tell more of it."""
    times_imports: bool = False
    """Whether each process starts while nothing else runs, as its cold start needs."""

    def block_cost_s(self, workload: Workload, call_s: float) -> float:
        """Estimate how long a block takes. It ends only after a whole cycle of the mix."""
        between_s = self.idle_s + self.round_trip_s + 0.002
        if rate := workload.load.rate:
            return between_s + max(self.block_s + call_s / 2, len(shape_cycle(workload.weights)) / rate)
        turn_s = call_s * len(shape_cycle(workload.weights) if self.long else workload.shapes)
        return between_s + max(self.block_s + turn_s / 2, turn_s)


def pilot_timing(budget_s: float) -> Timing:
    """Nothing is known of the model yet, but a call that outlasts the budget cannot be tuned within it."""
    return Timing(call_timeout_s=max(30.0, budget_s))


def choose_timing(
    objective: Metric,
    candidates: Sequence[Candidate],
    machine: Machine,
    times_imports: bool = False,
    pace: Pace = USUAL_PACE,
) -> Timing:
    """Time these candidates, and others like them. They have their Pilots, and the first has the load."""
    workload, pilots = candidates[0].workload, [candidate.pilot for candidate in candidates]
    call_s, block_s = max(pilot.call_s for pilot in pilots), SHORT_BLOCK_S
    if objective.sampling is Sampling.LONG_BLOCKS or workload.load.concurrent:
        block_s = max(LONG_BLOCK_S, min(8 * call_s * (workload.load.clients or 1), 2.0))
    if objective.sampling is not Sampling.ONCE and any(_is_oversubscribed(each, machine) for each in candidates):
        # Threads that outnumber the CPUs are scheduled more kindly just after a pause than when they keep running.
        block_s = max(block_s, LONG_BLOCK_S)
    if call_s * len(workload.shapes) >= LONG_BLOCK_S and len(shape_cycle(workload.weights)) <= 2 * len(workload.shapes):
        block_s = max(block_s, LONG_BLOCK_S)  # The shortest block is a long one already.
    if machine.throttled:
        # Within one period a wide pool runs at full speed, and only then pays for it.
        block_s = max(block_s, 6 * machine.quota_period_s)
    if workload.load.rate:
        # A block starts with an empty queue, which understates latency unless it lasts for many service times.
        block_s = max(block_s, 0.5, 20 / workload.load.rate, min(100 * call_s, 5.0))
        block_s = max(block_s, 4 * (workload.load.streams or 0) / workload.load.rate)
    block_s = max(block_s, workload.least_block_s, pace.least_block_s)
    return Timing(
        block_s=block_s,
        long=block_s > SHORT_BLOCK_S,
        idle_s=machine.quota_period_s if machine.throttled else 0.0,
        round_trip_s=pace.round_trip_s,
        call_timeout_s=max(10.0, 50 * call_s),
        load_timeout_s=max(60.0, 50 * max(pilot.load_s for pilot in pilots)),
        worker_mb=max(pilot.memory_mb for pilot in pilots),
        timed=objective.sampling is not Sampling.ONCE,
        times_imports=times_imports or objective is Metric.COLD_START,
    )


def _is_oversubscribed(candidate: Candidate, machine: Machine) -> bool:
    plan = candidate.plan
    threads = max(int(own.session.options.get("intra_op_num_threads", 0)) for own in plan.sessions.values())
    return max(threads, plan.launch.global_threads or 0) * len(plan.launch.replicas) > len(machine.allowed)
