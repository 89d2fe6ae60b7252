"""This machine as a Target. Its workers read and write bench's own files, so nothing is copied."""

import sys
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from pathlib import Path

import psutil

from bench.core.machine import Machine
from bench.core.plan import Launch, Runtime
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.targets import nvidia, runtimes
from bench.targets.detect import detect
from bench.targets.disturbance import OtherLoad, OtherLoadMeter, live_warnings, setting_warnings
from bench.targets.local_worker import LocalWorker
from bench.targets.target import Target


class OnThisMachine(Target):
    """A Target whose workers share this machine's memory, files and CPUs with bench."""

    def free_memory_mb(self) -> float:
        return min(psutil.virtual_memory().available / 1e6, self.machine.memory_limit_mb or float("inf"))

    def receive(self, file: Path, companions: Iterable[str]) -> str:
        return str(file)

    def work_folder(self, folder: Path) -> str:
        return str(folder)

    def send_back(self, folder: Path) -> None:
        pass

    def other_load_meter(self, cpus: Collection[int], workers_s: Callable[[], float]) -> OtherLoad | None:
        return OtherLoadMeter(cpus, self.machine, workers_s)

    def disturbances(self) -> list[Notice]:
        return [*live_warnings(self.machine), *setting_warnings(self.machine, Path("/"))]


class LocalTarget(OnThisMachine):
    def __init__(self, name: str = "local") -> None:
        super().__init__(name)

    @cached_property
    def machine(self) -> Machine:
        return detect()

    def runtime(self, spec: str | None, offline: bool, progress: Progress) -> Runtime:
        return runtimes.open_runtime(spec or sys.executable, offline, progress)

    def install(self, requirements: tuple[str, ...], offline: bool, progress: Progress) -> Runtime:
        return runtimes.open_environment(requirements, offline, progress)

    def start_worker(self, launch: Launch, owner: str = "") -> LocalWorker:
        return LocalWorker(launch.runtime.python, launch.environment, owner)

    def gpu_state(self, uuid: str) -> nvidia.GpuState:
        return nvidia.gpu_state(uuid)
