"""The contract of a Target: a place where Plans run. It shares no file system, clock or process table with bench."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from enum import Enum
from pathlib import Path
from typing import ClassVar

from bench.core.disk import scratch_folder
from bench.core.errors import BenchError, could_not_run
from bench.core.machine import Machine
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.targets.channel import START_TIMEOUT_S, Channel
from bench.targets.disturbance import OtherLoad
from bench.targets.nvidia import GpuState
from bench.targets.schedule import Pace
from bench.targets.turns import Turn
from bench.worker.protocol import RuntimeFacts

# The share of the free memory that workers may take.
WORKERS_SHARE = 0.6


class Ability(Enum):
    FREEZE = "freeze a worker"
    """Without it candidates run one after another, since the idle threads of one would slow the other."""
    CPU_TIME = "read CPU time"
    MEMORY = "read peak memory"
    COMMANDS = "run your command"
    LOAD = "serve a rate, several clients or replicas"
    STREAMS = "run a stream"
    LIBRARIES = "load a library of custom operators"
    PAGES = "measure a page's download, or its start with a warm cache"


class Target(ABC):
    """A place where Plans run. Name a subclass in `bench.targets.registry.TARGETS`."""

    lacks: frozenset[Ability] = frozenset({Ability.PAGES})
    stack: ClassVar[str] = "python"
    """That of its Runtimes. Each stack has its own providers."""
    least_warm_up_s: ClassVar[float] = 0.0
    """The time for which calls must be made before a just-in-time compiler is done with them."""
    usual_budget_s: ClassVar[float | None] = None
    """The budget where the user gives none, if a scenario's usual one is too short here."""
    sustained_share: ClassVar[float] = 0.0
    """Where it may slow down as it warms up: the share of the budget for which a result is run without a pause."""

    def __init__(self, name: str) -> None:
        """`name` is as the user typed it, with any address."""
        self.name = name

    def connect(self, progress: Progress) -> None:  # noqa: B027
        """Reach it, where the user has a part in that. Raises BenchError."""

    def claim(self) -> None:  # noqa: B027
        """Wait until no other job uses it, where it is not this machine. It is held until `close`."""

    def showing(self, progress: Progress) -> Progress:
        """Return what tells `progress` how a job goes, and also the target's own screen if it has one."""
        return progress

    def named(self, name: str) -> "Target":
        """Of several that are measured side by side, the one with this name."""
        return self

    @property
    def warnings(self) -> Sequence[Notice]:
        """What limits every figure from it."""
        return ()

    @property
    @abstractmethod
    def machine(self) -> Machine: ...

    @property
    def cpus_here(self) -> tuple[int, ...]:
        """The CPUs of bench's own machine that it needs to itself."""
        return self.machine.allowed

    @property
    def pace(self) -> Pace:
        return Pace()

    @abstractmethod
    def free_memory_mb(self) -> float: ...

    @abstractmethod
    def runtime(self, spec: str | None, offline: bool, progress: Progress) -> Runtime:
        """Open the ORT that the user has named, or else the one that is there already. Raises BenchError."""

    def install(self, requirements: tuple[str, ...], offline: bool, progress: Progress) -> Runtime:
        """Install an ORT with these packages. Raises BenchError."""
        problem = f"The target {self.name} cannot install {requirements[0]}."
        raise could_not_run("runtime_missing", f"{problem} `bench doctor --target {self.name}` shows what it has.")

    def unreduced(self, runtime: Runtime) -> Runtime:
        """For a minimal build, the official one of its release, which can load and save ONNX files."""
        return runtime

    def unknown_entries(self, runtime: Runtime, keys: Sequence[str]) -> list[str]:
        """List the keys of session config entries that ORT's binary lacks."""
        with self.start_worker(Launch(runtime=runtime)) as worker:
            facts = worker.ask("describe", RuntimeFacts, START_TIMEOUT_S, config_keys=[f"{key}\0" for key in keys])
        return [key for key in keys if f"{key}\0" not in facts["config_keys"]]

    def for_saving(self, launch: Launch, session: Session) -> tuple["Target", Launch, Session]:
        """Where and how to load a session that saves its optimized model, so that this target can load the result."""
        return self, launch, session

    def download_mb(self, plan: Plan) -> float | None:
        """What a page must fetch to run the Plan, compressed."""
        return None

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
    def start_worker(self, launch: Launch, owner: str = "") -> Channel:
        """Start a worker in the runtime and the environment of `launch`, and return without waiting for it."""

    def other_load_meter(self, cpus: Collection[int], workers_s: Callable[[], float]) -> OtherLoad | None:
        """Return None where the target cannot read other load. `workers_s` gives the workers' CPU time so far."""
        return None

    def disturbances(self) -> list[Notice]:
        """What would disturb a measurement now."""
        return []

    def temperature_c(self) -> float | None:
        return None

    def cool_down(self) -> None:  # noqa: B027
        """Wait until it is cool enough for a heat, where a sensor shows the need."""

    def spoiled_too_often(self, count: int) -> BenchError:
        message = f"The connection to {self.name} was lost in {count} tries in a row. Check it, and run again."
        return could_not_run("connection_lost", message)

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
        self.connect(progress)
        with closing(self), scratch_folder() as scratch, Turn(self.cpus_here, job, progress) as turn:
            self.claim()
            yield scratch, turn
