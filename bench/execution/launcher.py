"""Start the workers of candidates on this machine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.core.machine import Machine
from bench.execution.candidate import Candidate
from bench.execution.outputs import Outputs
from bench.execution.replicas import Replicas
from bench.execution.timing import Timing
from bench.machine.detect import room_for_workers_mb


@dataclass
class Launcher:
    machine: Machine
    scratch: Path
    timing: Timing

    def launch(self, candidate: Candidate, timing: Timing | None = None) -> Replicas:
        return Replicas(candidate, timing or self.timing, self.machine, self.scratch)

    def outputs(self, candidate: Candidate, feeds: Iterable[str]) -> dict[str, Outputs]:
        """From a process that is not timed."""
        with self.launch(candidate.alone()) as replicas:
            replicas.await_ready()
            replicas.load()
            replicas.first_call()
            return {feed: replicas.outputs(feed) for feed in feeds}

    def fit_together(self, candidates: Sequence[Candidate]) -> bool:
        """An accelerator's clocks drop while its worker is frozen, and two sessions may not fit its memory."""
        if any(candidate.plan.launch.device.kind != "cpu" for candidate in candidates):
            return False
        workers = sum(len(candidate.plan.launch.replicas) for candidate in candidates)
        return self.timing.worker_mb * workers < room_for_workers_mb(self.machine)
