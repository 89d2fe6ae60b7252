"""Raw measurements: a Block is one unbroken stretch of calls, and a Sample is all that one fresh deployment gave."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bench.core.result import NodePlacement, Rejection, ThreadPlacement
from bench.execution.candidate import Candidate
from bench.machine.cpulist import format_list

Floats = NDArray[np.float64]

# Beyond this share of busy time a queue does not settle within any block, so what was timed is not a latency.
MAX_UTILIZATION = 0.95


@dataclass(frozen=True)
class Block:
    round: int | None
    """The blocks of one round ran back to back, and are compared with each other. None is outside any round."""
    long: bool
    latency_ms: Floats
    shape: NDArray[np.intp]
    """For each call, its index in the workload's shapes."""
    per_s: float
    cpu_s: float
    wall_s: float
    unserved: int = 0
    full_s: float = 0.0
    full_requests: int = 0
    """Under a rate: the time spent in calls that took as many requests as they could, and those requests."""
    busy_s: float = 0.0
    """Under a rate: the time spent in all calls."""
    token_ms: Floats = field(default_factory=lambda: np.empty(0))
    """Of a generation: the time of each token after the first, request after request."""

    @property
    def tokens(self) -> Floats:
        """Those times, with a row for each request."""
        return self.token_ms.reshape(len(self.latency_ms), len(self.token_ms) // max(1, len(self.latency_ms)))


@dataclass
class Sample:
    candidate: Candidate
    startup_ms: float = 0.0
    ready_s: float = 0.0
    """What it cost to get from nothing to a warm session."""
    blocks: list[Block] = field(default_factory=list)
    peak_memory_mb: float = 0.0
    peak_device_memory_mb: float | None = None
    gpu_clocks_mhz: list[int] = field(default_factory=list)
    gpu_shared: bool = False
    replicas: tuple[ThreadPlacement, ...] = ()
    escaped: tuple[int, ...] = ()
    """CPUs outside the allowed ones on which a thread may run."""
    placement: NodePlacement | None = None
    misplacement: str | None = None
    """How its threads or memory differ from its Plan."""
    wrong_outputs: str | None = None

    @property
    def rejection(self) -> tuple[Rejection, str] | None:
        """Why its times cannot be recommended, however good they are."""
        if self.wrong_outputs:
            return Rejection.OUTPUTS, self.wrong_outputs
        if self.escaped:
            return Rejection.PLACEMENT, f"its threads run on CPU {format_list(self.escaped)}, outside the allowed CPUs"
        return (Rejection.PLACEMENT, self.misplacement) if self.misplacement else None

    @property
    def long_blocks(self) -> list[Block]:
        return [block for block in self.blocks if block.long]

    @property
    def utilization(self) -> float:
        """The rate over what the callers could serve at most."""
        rate, requests = self.candidate.workload.load.rate, sum(block.full_requests for block in self.blocks)
        if not rate or not requests:
            return 0.0
        return rate * sum(block.full_s for block in self.blocks) / requests * self.candidate.busiest_share

    @property
    def overloaded(self) -> bool:
        # A queue that grows fills every batch. Where few are full, those follow a stall and are slower than the rest.
        served = sum(len(block.latency_ms) for block in self.blocks)
        mostly_full = sum(block.full_requests for block in self.blocks) > served / 2
        return (mostly_full and self.utilization > MAX_UTILIZATION) or any(block.unserved for block in self.blocks)
