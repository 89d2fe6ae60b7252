"""Start the workers of candidates on a Target."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench.core.candidate import Candidate
from bench.core.machine import Machine
from bench.core.outputs import Outputs
from bench.core.plan import Launch
from bench.targets.channel import Channel
from bench.targets.replicas import Replicas
from bench.targets.schedule import Timing
from bench.targets.target import Ability, Target


def process_of(launch: Launch) -> tuple[object, ...]:
    """All that a worker's process is started with, before it is given any session."""
    runtime = launch.runtime
    uses_gpu = runtime.is_javascript and launch.device.kind != "cpu"
    return runtime.target, runtime.python, runtime.label, uses_gpu, *sorted(launch.environment.items())


class Spares:
    """Workers that start Python ahead of their heat, while nothing is being timed."""

    def __init__(self) -> None:
        self._launches: dict[Channel, Launch] = {}

    def start(self, target: Target, launches: Iterable[Launch]) -> None:
        for launch in launches:
            for _ in launch.replicas:
                self._launches[target.named(launch.runtime.target).start_worker(launch)] = launch

    def take(self, target: Target, launch: Launch, owner: str) -> Channel:
        """Return a spare with the same runtime, environment and kind of device, or else start a new worker."""
        for worker, own in self._launches.items():
            if process_of(own) == process_of(launch) and worker.is_alive:
                del self._launches[worker]
                worker.owner = owner
                return worker
        return target.start_worker(launch, owner)

    def close(self) -> None:
        while self._launches:
            worker, _ = self._launches.popitem()
            worker.close()


@dataclass
class Launcher:
    target: Target
    scratch: Path
    timing: Timing
    spares: Spares = field(default_factory=Spares, kw_only=True)

    @property
    def machine(self) -> Machine:
        return self.target.machine

    def launch(self, candidate: Candidate, timing: Timing | None = None) -> Replicas:
        target = self.target.named(candidate.plan.launch.runtime.target)
        start_worker = partial(self.spares.take, target, candidate.plan.launch, candidate.name)
        return Replicas(candidate, timing or self.timing, target, self.scratch, start_worker)

    @contextmanager
    def started(self, candidate: Candidate, timing: Timing | None = None) -> Iterator[Replicas]:
        """Yield workers that have been loaded and called once, for work that is not raced."""
        with self.launch(candidate, timing) as replicas:
            replicas.await_ready()
            replicas.load()
            replicas.first_call()
            yield replicas

    def outputs(self, candidate: Candidate, feeds: Iterable[str]) -> dict[str, Outputs]:
        with self.started(candidate.alone()) as replicas:
            return {feed: replicas.outputs(feed) for feed in feeds}

    def fit_together(self, candidates: Sequence[Candidate]) -> bool:
        """Whether their workers can take turns in blocks, each frozen while another is timed."""
        if Ability.FREEZE in self.target.lacks:
            return False
        # An accelerator's clocks drop while its worker is frozen, and two sessions may not fit its memory.
        if any(candidate.plan.launch.device.kind != "cpu" for candidate in candidates):
            return False
        workers = sum(len(candidate.plan.launch.replicas) for candidate in candidates)
        return self.timing.worker_mb * workers < self.target.room_for_workers_mb()
