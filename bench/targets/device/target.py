"""A board or a phone as a Target. bench copies the C worker, ORT's library and the models to it."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path

from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.machine import Machine
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.targets.device.agent import Agent
from bench.targets.device.folder import DeviceFolder
from bench.targets.device.kernel import Kernel
from bench.targets.device.link import Link, Message
from bench.targets.device.load import DeviceLoadMeter
from bench.targets.device.thermal import Thermal
from bench.targets.device.worker import DeviceWorker, Process
from bench.targets.disturbance import setting_warnings, too_busy
from bench.targets.native.base import CTarget
from bench.targets.native.platforms import Platform
from bench.targets.schedule import LONG_BLOCK_S, Pace


class DeviceTarget(CTarget):
    usual_budget_s = 120.0
    sustained_share = 0.1

    def __init__(self, name: str, agent: Agent | None = None) -> None:
        super().__init__(name)
        self.agent = agent or Agent(name)
        self.kernel, self._folder = Kernel(self.agent), DeviceFolder(self.agent)
        self._thermal = Thermal(self.kernel)
        self.agent.on_return.append(self._folder.restore)

    def connect(self, progress: Progress) -> None:
        self.agent.progress = progress
        self.agent.link()

    def claim(self) -> None:
        self.agent.claim()
        self.__dict__.pop("_free_mb", None)

    @property
    def platform(self) -> Platform:
        return self.agent.platform

    @cached_property
    def machine(self) -> Machine:
        return self.kernel.machine()

    @property
    def cpus_here(self) -> tuple[int, ...]:
        return ()

    @property
    def pace(self) -> Pace:
        """While a message travels the device idles, and its clocks drop. A long block outweighs its slow start."""
        return Pace(LONG_BLOCK_S, self.agent.link().round_trip_s)

    def free_memory_mb(self) -> float:
        return self._free_mb

    @cached_property
    def _free_mb(self) -> float:
        """As it was before the job's workers took any."""
        return min(self.kernel.free_memory_mb(), self.machine.memory_limit_mb or float("inf"))

    def receive(self, file: Path, companions: Iterable[str]) -> str:
        return self._folder.receive(file, companions)

    def work_folder(self, folder: Path) -> str:
        return self._folder.work_folder(folder)

    def send_back(self, folder: Path) -> None:
        self._folder.send_back(folder)

    def other_load_meter(self, cpus: Collection[int], workers_s: Callable[[], float]) -> DeviceLoadMeter | None:
        meter = DeviceLoadMeter(self.kernel, cpus, workers_s, self._thermal.throttling)
        return meter if meter.can_read else None

    def temperature_c(self) -> float | None:
        return self._thermal.read().temperature_c

    def cool_down(self) -> None:
        self._thermal.cool_down(self.agent.progress)

    def disturbances(self) -> list[Notice]:
        with self.kernel.sysroot() as root:
            found = setting_warnings(self.machine, root)
        if meter := self.other_load_meter(self.machine.allowed, float):
            time.sleep(0.5)
            busy, throttling = meter.read()
            if too_busy(busy, len(self.machine.allowed)):
                message = f"Other processes are using {busy:.1f} of the device's CPUs. Stop them before measuring."
                found.append(Notice(code="busy_machine", message=message))
            if throttling:
                message = "The device's CPU is throttled while it is idle. Check its cooling and its power supply."
                found.append(Notice(code="thermal_throttling", message=message))
        return found

    def spoiled_too_often(self, count: int) -> BenchError:
        return self.agent.lost(f"in {count} tries in a row")

    def close(self) -> None:
        self.agent.close()
        self._folder.forget()

    def _start(self, library: Path, environment: Mapping[str, str], owner: str) -> DeviceWorker:
        path = self.receive(library, ())

        def start(link: Link) -> Process:
            return Process(link, [*self.agent.runner, self.agent.program, "serve", path], environment, owner)

        return DeviceWorker(self.agent, start, self._require_memory, owner)

    def _require_memory(self, load: Message) -> None:
        """A device that tried it would swap or hang for minutes, or kill one of the user's programs."""
        size_mb = sum(self._folder.size_at(own["session"]["model"]) for own in load["sessions"].values()) / 1e6
        if size_mb > self._free_mb:
            sizes = f"its files have {size_mb:,.0f} MB, and {self._free_mb:,.0f} MB are free"
            raise WorkerFailure(f"it does not fit in the device's memory: {sizes}")
