"""The contract of a Target: a place where Plans run. It shares no file system, clock or process table with bench."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from enum import Enum
from pathlib import Path
from typing import ClassVar

from bench.core.disk import scratch_folder
from bench.core.errors import could_not_run
from bench.core.machine import Machine
from bench.core.plan import Launch, Runtime
from bench.core.progress import Progress
from bench.targets.connection import Connection
from bench.targets.disturbance import OtherLoadMeter
from bench.targets.nvidia import GpuState
from bench.targets.turns import Turn

# The share of the free memory that workers may take.
WORKERS_SHARE = 0.6


class Ability(Enum):
    FREEZE = "freeze a worker"
    """Without it candidates run one after another, since the idle threads of one would slow the other."""
    CPU_TIME = "read CPU time"
    COMMANDS = "run your command"


class Target(ABC):
    """A place where Plans run. Name a subclass in `bench.targets.registry.TARGETS`."""

    lacks: ClassVar[frozenset[Ability]] = frozenset()

    def __init__(self, name: str) -> None:
        """`name` is as the user typed it, with any address."""
        self.name = name

    @property
    @abstractmethod
    def machine(self) -> Machine: ...

    @abstractmethod
    def free_memory_mb(self) -> float: ...

    @abstractmethod
    def runtime(self, spec: str | None, offline: bool, progress: Progress) -> Runtime:
        """Open the ORT that the user has named, or else the one that is there already. Raises BenchError."""

    def install(self, requirements: tuple[str, ...], offline: bool, progress: Progress) -> Runtime:
        """Install an ORT with these packages. Raises BenchError."""
        raise could_not_run("runtime_missing", f"The target {self.name} cannot install {requirements[0]}.")

    @abstractmethod
    def receive(self, file: Path, companions: Iterable[str]) -> str:
        """Take a file and those that must lie beside it, by their relative names. Return its path on the target."""

    @abstractmethod
    def work_folder(self, folder: Path) -> str:
        """The path of a folder on the target that workers may write in, and that starts as a copy of this one."""

    @abstractmethod
    def send_back(self, folder: Path) -> None:
        """Copy what workers have written in its work folder into this one."""

    @abstractmethod
    def start_worker(self, launch: Launch, owner: str = "") -> Connection:
        """Start a worker in the runtime and the environment of `launch`, and return without waiting for it."""

    def other_load_meter(self, cpus: Collection[int], workers_s: Callable[[], float]) -> OtherLoadMeter | None:
        """Return None where the target cannot read other load. `workers_s` gives the workers' CPU time so far."""
        return None

    def gpu_state(self, uuid: str) -> GpuState:
        return GpuState()

    def close(self) -> None:  # noqa: B027
        """Remove what a job has left on the target. Another job may follow."""

    def room_for_workers_mb(self) -> float:
        return WORKERS_SHARE * self.free_memory_mb()

    def require(self, ability: Ability, next_step: str) -> None:
        if ability in self.lacks:
            raise could_not_run("target_lacks", f"The target {self.name} cannot {ability.value}. {next_step}")

    @contextmanager
    def reserved(self, job: str, progress: Progress) -> Iterator[tuple[Path, Turn]]:
        """Yield a local folder for the temporary files of one job, and its place in the queue of jobs."""
        with scratch_folder() as scratch, Turn(self.machine, job, progress) as turn, closing(self):
            yield scratch, turn
