"""Run a heat: fresh processes that take turns in blocks, with whoever is not being timed frozen."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

from bench.core import clock
from bench.core.block import Block
from bench.core.candidate import Candidate, Pilot
from bench.core.sample import Sample
from bench.quality.check import QualityCheck
from bench.race.heat import Heat, HeatSize
from bench.targets.launcher import Launcher, process_of
from bench.targets.replicas import Replicas
from bench.targets.schedule import BlockSpec
from bench.targets.spoiling import Spoiled, until_unspoiled

T = TypeVar("T")
# Where it takes longer than this, a Plan's outputs are checked in its first process and not in every one.
COSTLY_CHECK_S = 0.01
ShouldStop = Callable[[dict[str, Sample]], bool]


class Entrant(Protocol):
    """The processes of one candidate in a heat: bench's own workers, or the user's server."""

    candidate: Candidate
    sample: Sample

    @property
    def cpu_s(self) -> float: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *details: Any) -> None: ...

    def await_ready(self) -> None: ...

    def begin_load(self) -> None: ...

    def start(self, is_loading: bool) -> None: ...

    def run_block(self, spec: BlockSpec) -> Block: ...


@dataclass
class Executor(Launcher):
    check: QualityCheck | None = None

    def __post_init__(self) -> None:
        self._rng = random.Random()
        self._heats = self._rng.randrange(120)
        self._kept: Entrant | None = None
        self._passed = set[str]()

    def timed_pilot(self, pilot: Pilot) -> Pilot:
        """Return what the requests that it times cost, given what they cost a worker."""
        return pilot

    def close(self) -> None:
        """End the workers that were kept between heats, and those that were started for the next."""
        self.spares.close()
        self.end_kept()

    def end_kept(self) -> None:
        if self._kept:
            self._kept.__exit__(None, None, None)
        self._kept = None

    def heat(
        self,
        candidates: Sequence[Candidate],
        size: HeatSize,
        keep: Candidate | None = None,
        should_stop: ShouldStop = lambda samples: False,
    ) -> Heat:
        """The workers of `keep`, a candidate, serve later heats too. `should_stop` is asked between rounds."""
        began, block_s = clock.now(), size.block_s or self.timing.block_s
        specs = [BlockSpec(n, block_s, self.timing.long, self._rng.getrandbits(30)) for n in range(size.rounds)]
        if size.long_s and not self.timing.long:
            specs.append(BlockSpec(None, size.long_s, True, self._rng.getrandbits(30)))
        together = self.fit_together(candidates)
        if not together or (self._kept and self._kept.candidate != keep):
            self.end_kept()
        try:
            if together:
                parts = [self._unspoiled(candidates, specs, size.times_startup, keep, should_stop)]
            else:
                parts = [self._unspoiled([one], specs) for one in self._shuffled(candidates)]
        except BaseException:
            self.close()
            raise
        taken = {name: sample for part in parts for name, sample in part.samples.items()}
        worst = max(parts, key=lambda part: (part.disturbed, part.foreign_cores or 0.0))
        return replace(worst, samples={c.name: taken[c.name] for c in candidates}, seconds=clock.now() - began)

    def _unspoiled(self, *arguments: Any) -> Heat:
        """Time candidates side by side, and again for as long as a page was hidden or a connection lost meanwhile."""

        def attempt() -> Heat:
            self.target.cool_down()
            try:
                return self._side_by_side(*arguments)
            except Spoiled:
                self.close()
                raise

        return until_unspoiled(self.target, attempt)

    def _side_by_side(
        self,
        candidates: Sequence[Candidate],
        specs: list[BlockSpec],
        times_startup: bool = True,
        keep: Candidate | None = None,
        should_stop: ShouldStop = lambda samples: False,
    ) -> Heat:
        cpus = {cpu for c in candidates for own in c.plan.launch.replicas for cpu in own.cpus or self.machine.allowed}
        with ExitStack() as stack:
            fresh, running = self._launch_all(candidates, keep, stack)
            meter = self.target.other_load_meter(cpus, lambda: sum(replicas.cpu_s for replicas in running))
            if not times_startup:
                for replicas in fresh:
                    replicas.begin_load()
            for replicas in self._shuffled(fresh):
                replicas.start(is_loading=not times_startup)
            if meter and self.timing.timed:
                meter.restart()  # Or a long start-up would hide the load that falls on the blocks.
            samples = {replicas.candidate.name: replicas.sample for replicas in running}
            stopped_early = False
            for spec in specs:
                if spec.round and (stopped_early := stopped_early or should_stop(samples)):
                    continue
                for replicas in self._shuffled(running):
                    if spec.round is not None or replicas is not self._kept:
                        replicas.run_block(spec)
                    _require_unspoiled(samples)
            foreign_cores, throttled = meter.read() if meter else (None, None)
            self._prepare_next([each for each in candidates if each != keep])
            for replicas in fresh:
                self._read_back(replicas)
            _require_unspoiled(samples)
        return Heat(samples, foreign_cores, len(cpus), throttled, stopped_early)

    def _launch_all(
        self, candidates: Sequence[Candidate], keep: Candidate | None, stack: ExitStack
    ) -> tuple[list[Entrant], list[Entrant]]:
        """Start the workers, and return the replicas that are fresh and all that will run."""
        # A process tends to stay on the CPU where it started, and CPUs can differ. So the order rotates.
        self._heats += 1
        first = self._heats % len(candidates)
        order = [*candidates[first:], *candidates[:first]]
        own = [self._launch_one(candidate, stack) for candidate in order if candidate != keep]
        fresh = list(own)
        if keep and not self._kept:
            self._kept = self._entrant(keep).__enter__()
            fresh.append(self._kept)
        self.spares.close()
        for replicas in fresh:
            replicas.await_ready()
        pool_imports([replicas.sample for replicas in fresh])
        if self._kept:
            self._kept.sample = replace(self._kept.sample, blocks=[])
            own.append(self._kept)
        return fresh, own

    def _launch_one(self, candidate: Candidate, stack: ExitStack) -> Entrant:
        replicas = stack.enter_context(self._entrant(candidate))
        if self.timing.times_imports:
            replicas.await_ready()
            replicas.sample.imports_ms = replicas.sample.imports_ms or 1e3 * replicas.sample.ready_s
        return replicas

    def _entrant(self, candidate: Candidate) -> Entrant:
        return self.launch(candidate)

    def _prepare_next(self, candidates: Sequence[Candidate]) -> None:
        """Start the workers of the next heat, while nothing is being timed."""
        if not self.timing.times_imports:
            self.spares.start(self.target, [each.plan.launch for each in candidates])

    def _read_back(self, replicas: Entrant) -> None:
        """Read back the facts and check the outputs, after the timing, when a stale buffer would show."""
        assert isinstance(replicas, Replicas)
        replicas.read_back()
        candidate = replicas.candidate
        is_costly = candidate.pilot.call_s * len(candidate.workload.shapes) > COSTLY_CHECK_S
        if self.check and not (is_costly and candidate.plan.key in self._passed):
            replicas.sample.wrong_outputs = self.check.spot(candidate, replicas.outputs)
            if not replicas.sample.wrong_outputs:
                self._passed.add(candidate.plan.key)
        replicas.read_page()

    def _shuffled(self, items: Sequence[T]) -> list[T]:
        return self._rng.sample(items, len(items))


def _require_unspoiled(samples: dict[str, Sample]) -> None:
    if any(sample.is_spoiled for sample in samples.values()):
        raise Spoiled


def pool_imports(samples: Sequence[Sample]) -> None:
    """Give processes that import the same the mean of their times. No session option changes that part of a cold start,
    and its noise would hide what they do change.
    """
    alike = defaultdict[object, list[Sample]](list)
    for sample in samples:
        launch = sample.candidate.plan.launch
        if sample.imports_ms:
            alike[process_of(launch), len(launch.replicas)].append(sample)
    for group in alike.values():
        mean_ms = statistics.mean(sample.imports_ms or 0.0 for sample in group)
        for sample in group:
            sample.imports_ms = mean_ms
