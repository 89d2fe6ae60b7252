"""The one measuring engine: heats of interleaved blocks, and races made of heats in fresh processes."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TypeVar

from bench.core.machine import Machine
from bench.machine.detect import room_for_workers_mb
from bench.machine.disturbance import LoadMeter, ThrottleMeter, too_busy
from bench.measure.crew import Crew
from bench.measure.outputs import OutputCheck
from bench.measure.pace import LONG_BLOCK_S, Pace
from bench.measure.process import WorkerFailure
from bench.measure.sample import Entrant, Heat, Sample
from bench.measure.schedule import BlockSpec

T = TypeVar("T")
Hopeless = Callable[[dict[str, Sample]], bool]


@dataclass(frozen=True)
class Design:
    """The size of a race, fixed before it starts."""

    heats: int
    rounds: int
    long_s: float = LONG_BLOCK_S
    """One more block after the rounds, where theirs are too short for tails, throughput and CPU time. 0 is none."""
    block_s: float | None = None
    """Of the rounds, in place of the pace's."""


class Track:
    def __init__(self, machine: Machine, scratch: Path, check: OutputCheck, pace: Pace) -> None:
        self.machine, self.scratch, self.check, self.pace = machine, scratch, check, pace
        self._rng = random.Random()
        self._births = count(self._rng.randrange(120))
        self._kept: Crew | None = None

    def close(self) -> None:
        """End the reference that was kept between heats."""
        if self._kept:
            self._kept.__exit__()
        self._kept = None

    def crew(self, entrant: Entrant, pace: Pace | None = None) -> Crew:
        return Crew(entrant, pace or self.pace, self.machine, self.scratch)

    def heat(
        self, entrants: Sequence[Entrant], design: Design, keep: Entrant | None = None, hopeless: Hopeless | None = None
    ) -> Heat:
        """Measure fresh processes of the entrants side by side. Those of `keep`, one of them, serve later heats too."""
        block_s = design.block_s or self.pace.block_s
        specs = [BlockSpec(n, block_s, self.pace.long, self._rng.getrandbits(30)) for n in range(design.rounds)]
        extra = (
            None
            if self.pace.long or not design.long_s
            else BlockSpec(None, design.long_s, True, self._rng.getrandbits(30))
        )
        together = self.fit_together(entrants)
        if not together or (self._kept and self._kept.entrant != keep):
            self.close()
        try:
            if together:
                return self._side_by_side(entrants, specs, extra, keep, hopeless)
            parts = [self._side_by_side([entrant], specs, extra) for entrant in self._shuffled(entrants)]
        except BaseException:
            self.close()
            raise
        samples = {name: sample for part in parts for name, sample in part.samples.items()}
        return replace(max(parts, key=lambda part: (part.disturbed, part.foreign_cores)), samples=samples)

    def race(
        self, entrants: Sequence[Entrant], design: Design, on_heat: Callable[[Heat], object], done: Sequence[Heat] = ()
    ) -> list[Heat]:
        """A disturbed heat is run again, a few times at most. That choice never looks at who won it."""
        heats, repeats, pardoned = list(done), design.heats // 3, set()
        while len(heats) < design.heats:
            try:
                heat = self.heat(entrants, design)
            except WorkerFailure as failure:
                # Each entrant has run before, so one death can be the machine's doing.
                if failure.owner in pardoned or not failure.killed:
                    raise
                pardoned.add(failure.owner)
                continue
            if heat.disturbed and repeats:
                repeats -= 1
                continue
            heats.append(heat)
            on_heat(heat)
        return heats

    def _side_by_side(
        self,
        entrants: Sequence[Entrant],
        specs: list[BlockSpec],
        extra: BlockSpec | None,
        keep: Entrant | None = None,
        hopeless: Hopeless | None = None,
    ) -> Heat:
        with ExitStack() as stack:
            # A process tends to stay on the CPU where it was born, and CPUs can differ. So the order of birth rotates.
            first = next(self._births) % len(entrants)
            born = [*entrants[first:], *entrants[:first]]
            fresh = [stack.enter_context(self.crew(entrant)) for entrant in born if entrant != keep]
            crews = list(fresh)
            if keep and not self._kept:
                self._kept = self.crew(keep).__enter__()
                fresh.append(self._kept)
            if self._kept:
                self._kept.sample = replace(self._kept.sample, blocks=[])
                crews.append(self._kept)
            # Python starts up in all of them at once, which is not timed. Sessions are then made one at a time.
            for crew in fresh:
                crew.await_ready()
            for crew in self._shuffled(fresh):
                crew.start()

            crews.sort(key=lambda crew: entrants.index(crew.entrant))
            samples = {crew.entrant.name: crew.sample for crew in crews}
            cpus = {
                cpu for e in entrants for place in e.plan.launch.replicas for cpu in place.cpus or self.machine.allowed
            }
            throttle, meter, own_s = (
                ThrottleMeter(cpus, self.machine),
                LoadMeter(cpus, self.machine),
                time.process_time(),
            )
            stopped_early = self._rounds(crews, specs, lambda: bool(hopeless and hopeless(samples)))
            for crew in self._shuffled(crews):
                if extra and crew is not self._kept:
                    crew.run_block(extra)
            own_s = time.process_time() - own_s + sum(b.cpu_s for sample in samples.values() for b in sample.blocks)
            # Less one clock tick for each CPU, which is as far as the kernel's counters can be off.
            foreign = max(0.0, meter.busy_s() - own_s - 0.01 * len(cpus)) / meter.elapsed_s
            throttled = throttle.cause(own_s)

            for crew in fresh:
                crew.read_back()
                # After the timing, when a stale buffer or a captured graph would show.
                crew.sample.rejection = crew.sample.rejection or self.check.mismatch(crew.entrant, crew.outputs)
            return Heat(samples, foreign, too_busy(foreign, len(cpus)) or bool(throttled), stopped_early, throttled)

    def _rounds(self, crews: list[Crew], specs: list[BlockSpec], give_up: Callable[[], bool]) -> bool:
        for spec in specs:
            for crew in self._shuffled(crews):
                crew.run_block(spec)
            if spec is not specs[-1] and give_up():
                return True
        return False

    def fit_together(self, entrants: Sequence[Entrant]) -> bool:
        """An accelerator's clocks drop while its worker is frozen, and two sessions may not fit its memory."""
        if any(entrant.plan.launch.device.kind != "cpu" for entrant in entrants):
            return False
        workers = sum(len(entrant.plan.launch.replicas) for entrant in entrants)
        return self.pace.worker_mb * workers < room_for_workers_mb(self.machine)

    def _shuffled(self, items: Sequence[T]) -> list[T]:
        return self._rng.sample(items, len(items))
