"""Which requests a block makes, and when. Every candidate of a round gets the same ones."""

import math
from dataclasses import dataclass

import numpy as np

from bench.core.workload import Workload

MAX_CYCLE = 100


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
