"""A Sample is all that one fresh process of a candidate gave, or one of each of its replicas."""

from dataclasses import dataclass, field

from bench.core.block import Block, count_requests
from bench.core.candidate import Candidate
from bench.core.cpulist import format_list
from bench.core.result import NodePlacement, Rejection, ThreadPlacement

# Beyond this share of busy time a queue does not settle within any block, so what was timed is not a latency.
MAX_UTILIZATION = 0.95


@dataclass
class Sample:
    candidate: Candidate
    startup_ms: float = 0.0
    imports_ms: float | None = None
    """From starting the process until ORT was imported. None where that ran beside other work."""
    warm_start_ms: float | None = None
    download_mb: float | None = None
    """For a page: from opening it again to its first result, and the compressed size of its models and of ORT."""
    is_spoiled: bool = False
    """Whether its page was hidden or its connection lost meanwhile, so that its times mean nothing."""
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
    failed_requests: str | None = None
    own_code_ms: float = 0.0
    """For a server: which requests failed, and what one takes outside ORT while it is alone."""
    most_per_s: float | None = None
    """What a server answers at most. It is measured under a rate, since nothing else shows how busy that keeps it."""

    @property
    def rejection(self) -> tuple[Rejection, str] | None:
        """Why its times cannot be recommended, however good they are."""
        if self.wrong_outputs:
            return Rejection.OUTPUTS, self.wrong_outputs
        if self.failed_requests:
            return Rejection.FAILED_REQUESTS, self.failed_requests
        if self.escaped:
            return Rejection.PLACEMENT, f"its threads run on CPU {format_list(self.escaped)}, outside the allowed CPUs"
        return (Rejection.PLACEMENT, self.misplacement) if self.misplacement else None

    @property
    def cold_start_ms(self) -> float | None:
        return self.imports_ms + self.startup_ms if self.imports_ms and self.startup_ms else None

    @property
    def rounds(self) -> list[Block]:
        """The blocks that took turns with those of the other candidates."""
        return [block for block in self.blocks if block.round is not None]

    @property
    def long_blocks(self) -> list[Block]:
        return [block for block in self.blocks if block.long]

    @property
    def utilization(self) -> float:
        """The rate over what the callers could serve at most."""
        rate, requests = self.candidate.workload.load.rate, sum(block.full_requests for block in self.blocks)
        if rate and self.most_per_s:
            return rate / self.most_per_s
        if not rate or not requests:
            return 0.0
        return rate * sum(block.full_s for block in self.blocks) / requests * self.candidate.busiest_share

    @property
    def overloaded(self) -> bool:
        # A queue that grows fills every batch. Where few are full, those follow a stall and are slower than the rest.
        mostly_full = sum(block.full_requests for block in self.blocks) > count_requests(self.blocks) / 2
        is_known = mostly_full or self.most_per_s is not None
        return (is_known and self.utilization > MAX_UTILIZATION) or any(block.unserved for block in self.blocks)
