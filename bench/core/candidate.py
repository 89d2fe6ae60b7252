"""A Plan with the workload that it is timed on."""

from dataclasses import dataclass, field, replace
from typing import Self

from bench.core.config import Config
from bench.core.outputs import Outputs
from bench.core.plan import Plan
from bench.core.workload import Load, Workload


@dataclass(frozen=True)
class Pilot:
    """What a first process showed. Races and time-outs are sized from it."""

    load_s: float = 0.0
    call_s: float = 0.0
    ready_s: float = 0.0
    """The time from starting the process to a warm session."""
    memory_mb: float = 0.0
    per_s: float | None = None
    outputs: dict[str, Outputs] = field(default_factory=dict)
    repeated: dict[str, Outputs] = field(default_factory=dict)
    """What two calls returned, for one request of each shape."""
    shares: dict[str, float] = field(default_factory=dict)
    """Under `models`, each one's share of the time in ORT, largest first."""
    calls_overlap: bool = True
    """Whether one process makes calls at the same time, without which no batch can form. Only a server's may not."""


@dataclass(frozen=True)
class Candidate:
    name: str
    plan: Plan
    workload: Workload
    config: Config = field(default_factory=dict)
    changes: Config = field(default_factory=dict)
    """The options that differ from the baseline's."""
    pilot: Pilot = field(default_factory=Pilot, compare=False)
    block_s: float | None = None
    """The length of its blocks, where its load is not that of the others in its race."""

    @property
    def callers(self) -> list[int]:
        """The calling threads of each replica."""
        replicas = len(self.plan.launch.replicas)
        # Under a rate a batcher needs callers for one batch to wait while another runs.
        usual = 2 * self.plan.call.max_batch * replicas if self.plan.call.batcher and self.workload.load.rate else 0
        clients = max(replicas, self.workload.load.clients or usual)
        return [len(range(replica, clients, replicas)) for replica in range(replicas)]

    @property
    def streams(self) -> list[list[range]]:
        """The streams of each caller of each replica. They are assigned round-robin."""
        count, replicas, callers = self.workload.load.streams or 0, len(self.callers), sum(self.callers)
        return [[range(own, count, callers) for own in range(n, callers, replicas)] for n in range(replicas)]

    @property
    def busiest_share(self) -> float:
        """The share of the requests that the busiest caller serves."""
        count = self.workload.load.streams
        return len(self.streams[0][0]) / count if count else 1 / sum(self.callers)

    @property
    def parts(self) -> dict[str, Self]:
        """Each of its models on its own requests, by the name of its session."""
        workloads = self.workload.parts
        return {name: replace(self, plan=plan, workload=workloads[name]) for name, plan in self.plan.parts.items()}

    @property
    def separable(self) -> list[Self]:
        """The smallest parts of it that can be run alone."""
        return [*self.parts.values()] if self.workload.parts_run_alone else [self]

    def alone(self) -> Self:
        """Return a copy that has one replica with one caller, for reading outputs or a trace."""
        plan = self.plan.with_launch(replicas=self.plan.launch.replicas[:1])
        return replace(self, plan=plan, workload=self.workload.replace(load=Load()))
