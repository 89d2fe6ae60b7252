"""A Block is one unbroken stretch of requests."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Block:
    round: int | None
    """The blocks of one round ran back to back, and are compared with each other. None is outside any round."""
    long: bool
    latency_ms: Floats
    shape: NDArray[np.intp]
    """For each call, its index in the workload's shapes."""
    per_s: float
    cpu_s: float | None
    """None on a Target that cannot read it."""
    wall_s: float
    unserved: int = 0
    full_s: float = 0.0
    full_requests: int = 0
    """Under a rate: the time spent in calls that took as many requests as they could, and those requests."""
    busy_s: float = 0.0
    """Under a rate: the time spent in all calls."""
    token_ms: Floats = field(default_factory=lambda: np.empty(0))
    """The time of each token of a generation after the first, request after request."""
    ort_s: float | None = None
    generator_s: float = 0.0
    """For a server: the time in ORT's calls, and the CPU time that it took to send the requests."""

    @property
    def tokens(self) -> Floats:
        """`token_ms` as a table with a row for each request."""
        return self.token_ms.reshape(len(self.latency_ms), len(self.token_ms) // max(1, len(self.latency_ms)))


def per_second(blocks: Sequence[Block]) -> float:
    return sum(block.per_s * block.wall_s for block in blocks) / sum(block.wall_s for block in blocks)


def count_requests(blocks: Sequence[Block]) -> int:
    return sum(len(block.latency_ms) for block in blocks)
