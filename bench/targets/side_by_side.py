"""Several Targets in one race. Each Plan runs on the one that its Runtime names."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from bench.core.machine import Machine
from bench.core.plan import Launch, Runtime
from bench.core.progress import Progress
from bench.targets.channel import Channel
from bench.targets.disturbance import OtherLoad
from bench.targets.schedule import Pace
from bench.targets.target import Target


class SideBySide(Target):
    """What is not about one Plan is answered by the main one: `local`, or else the first."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__(" and ".join(target.name for target in targets))
        self._targets = {target.name: target for target in targets}
        self._main = min(targets, key=lambda target: target.stack != "python")
        self.lacks = frozenset(ability for target in targets for ability in target.lacks)

    def named(self, name: str) -> Target:
        return self._targets.get(name, self._main)

    def showing(self, progress: Progress) -> Progress:
        for target in self._targets.values():
            progress = target.showing(progress)
        return progress

    @property
    def machine(self) -> Machine:
        return self._main.machine

    @property
    def cpus_here(self) -> tuple[int, ...]:
        return tuple(cpu for target in self._targets.values() for cpu in target.cpus_here)

    @property
    def pace(self) -> Pace:
        return Pace(*map(max, zip(*(target.pace for target in self._targets.values()), strict=True)))

    def connect(self, progress: Progress) -> None:
        for target in self._targets.values():
            target.connect(progress)

    def claim(self) -> None:
        """In one order, so that two jobs cannot each wait for the other's."""
        for name in sorted(self._targets):
            self._targets[name].claim()

    def cool_down(self) -> None:
        for target in self._targets.values():
            target.cool_down()

    def free_memory_mb(self) -> float:
        return min(target.free_memory_mb() for target in self._targets.values())

    def runtime(self, spec: str | None, offline: bool, progress: Progress) -> Runtime:
        return self._main.runtime(spec, offline, progress)

    def receive(self, file: Path, companions: Iterable[str]) -> str:
        return self._main.receive(file, companions)

    def work_folder(self, folder: Path) -> str:
        return self._main.work_folder(folder)

    def send_back(self, folder: Path) -> None:
        self._main.send_back(folder)

    def start_worker(self, launch: Launch, owner: str = "") -> Channel:
        return self.named(launch.runtime.target).start_worker(launch, owner)

    def other_load_meter(self, cpus: Collection[int], workers_s: Callable[[], float]) -> OtherLoad | None:
        """Load on one machine says nothing of another."""
        if not all(target.cpus_here for target in self._targets.values()):
            return None
        meters = [target.other_load_meter(cpus, workers_s) for target in self._targets.values()]
        return meters[0] if all(meters) else None

    def close(self) -> None:
        for target in self._targets.values():
            target.close()
