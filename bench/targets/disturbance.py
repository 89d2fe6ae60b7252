"""What else is using the machine, and which of its settings will make a measurement unsteady."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

import psutil

from bench.core.machine import Machine
from bench.core.result import Notice
from bench.targets import cgroups
from bench.targets.nvidia import gpu_state
from bench.targets.topology import numbered, read

STEAL_SHARE, QUOTA_SHARE = 0.02, 0.1


class LoadMeter:
    """CPU time spent on some CPUs since the meter was made. Time that a hypervisor took counts as busy."""

    def __init__(self, cpus: Iterable[int], machine: Machine) -> None:
        # psutil lists the online CPUs in order, and their ids can be sparse.
        wanted = set(cpus)
        self._rows = [row for row, cpu in enumerate(machine.cpus) if cpu.id in wanted]
        self._began = time.monotonic()
        self._idle, self._steal = self._total("idle", "iowait"), self._total("steal")

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def busy_s(self) -> float:
        # From idle time, which the kernel measures, and not from busy time, which it only samples.
        return len(self._rows) * self.elapsed_s - (self._total("idle", "iowait") - self._idle)

    def steal_share(self) -> float:
        return (self._total("steal") - self._steal) / (len(self._rows) * self.elapsed_s)

    def _total(self, *fields: str) -> float:
        times = psutil.cpu_times(percpu=True)
        return float(sum(getattr(times[row], name, 0) for row in self._rows if row < len(times) for name in fields))


class ThrottleMeter:
    """What has held some CPUs back since the meter was made. A quota that the workers use up alone is their cost."""

    def __init__(self, cpus: Iterable[int], machine: Machine, root: Path = Path("/")) -> None:
        self._cpus, self._root = list(cpus), root
        self._quota = machine.quota if machine.throttled else None
        self._began, self._hot, self._used_s = time.monotonic(), self._hot_count(), self._group_s()

    def cause(self, own_s: float) -> str | None:
        if self._hot_count() > self._hot:
            return "The CPU was thermally throttled"
        others = (self._group_s() - self._used_s - own_s) / (time.monotonic() - self._began)
        return "Other work used the CPU quota" if self._quota and others > QUOTA_SHARE * self._quota else None

    def _group_s(self) -> float:
        used_s = cgroups.used_s(self._root) if self._quota else None
        return used_s or 0.0

    def _hot_count(self) -> int:
        folders = [self._root / f"sys/devices/system/cpu/cpu{cpu}/thermal_throttle" for cpu in self._cpus]
        return sum(int(read(path / f"{part}_throttle_count") or 0) for path in folders for part in ("core", "package"))


class OtherLoad(Protocol):
    def restart(self) -> None: ...

    def read(self) -> tuple[float, str | None]:
        """Return the other load in cores since it was started, and what throttled the CPUs."""


class OtherLoadMeter:
    """The load on some CPUs that is left after all of bench's own work. `workers_s` gives the workers' CPU time."""

    def __init__(self, cpus: Iterable[int], machine: Machine, workers_s: Callable[[], float]) -> None:
        self._cpus, self._machine, self._workers_s = set(cpus), machine, workers_s
        self.restart()

    def restart(self) -> None:
        self._throttle, self._load = ThrottleMeter(self._cpus, self._machine), LoadMeter(self._cpus, self._machine)
        self._before_s = time.process_time() + self._workers_s()

    def read(self) -> tuple[float, str | None]:
        own_s = time.process_time() + self._workers_s() - self._before_s
        # Less one clock tick for each CPU, which is as far as the kernel's counters can be off.
        other_s = self._load.busy_s() - own_s - 0.01 * len(self._cpus)
        return max(0.0, other_s) / self._load.elapsed_s, self._throttle.cause(own_s)


def load_level(foreign_cores: float, cpu_count: int) -> float:
    """Scale other load to the machine. One busy core holds up a pool, but a large machine always has some work."""
    return foreign_cores / max(1.0, cpu_count / 10)


def too_busy(foreign_cores: float, cpu_count: int) -> bool:
    """A quiet machine shows under 0.06 cores of other load, and 0.1 cores can move a ratio by a tenth."""
    return load_level(foreign_cores, cpu_count) > 0.1


def live_warnings(machine: Machine, seconds: float = 0.5) -> list[Notice]:
    meter, throttled = LoadMeter(machine.allowed, machine), cgroups.throttled_periods(Path("/"))
    time.sleep(seconds)
    busy = meter.busy_s() / meter.elapsed_s
    found = {}
    if too_busy(busy, len(machine.allowed)):
        found["busy_machine"] = f"Other processes are using {busy:.1f} of the allowed CPUs. Stop them before measuring."
    if (steal := meter.steal_share()) > STEAL_SHARE:
        found["steal_time"] = f"The hypervisor takes {steal:.0%} of the CPU time. A dedicated instance is steadier."
    if cgroups.throttled_periods(Path("/")) > throttled:
        found["throttled"] = "This cgroup is already exhausting its CPU quota. Stop its other processes."
    if shared := [gpu.name for gpu in machine.nvidia.gpus if gpu_state(gpu.uuid).is_used]:
        found["gpu_shared"] = f"Other processes are using {', '.join(shared)}. Stop them before measuring."
    return [Notice(code=code, message=message) for code, message in found.items()]


def setting_warnings(machine: Machine, root: Path) -> list[Notice]:
    folders = [path for cpu, path in numbered(root / "sys/devices/system/cpu", "cpu").items() if cpu in machine.allowed]
    governors = {read(path / "cpufreq/scaling_governor") or "performance" for path in folders} - {"performance"}
    found = {}
    if governors:
        step = "Use the one that production uses; `cpupower frequency-set -g performance` is the steadiest."
        names = ", ".join(sorted(governors))
        found["governor"] = f"The CPU frequency governor is {names}, so clocks follow the load. {step}"
    if any(int(read(path / "thermal_throttle/core_throttle_count") or 0) for path in folders):
        step = "Check its cooling."
        found["thermal_throttling"] = f"The CPU has been thermally throttled since boot, so runs may drift. {step}"
    if machine.throttled:
        seen = f"A quota of {machine.quota:g} CPUs applies, and ORT's default thread count ignores it."
        found["cpu_quota"] = f"{seen} Set `intra_threads` to fit it; `bench run` does."
    if machine.restricted:
        seen = f"The CPU mask allows {len(machine.allowed)} of {len(machine.cpus)} CPUs"
        step = "`bench run` recommends only configurations that stay on the allowed CPUs."
        found["cpu_mask"] = f"{seen}, and ORT's default threads ignore that. {step}"
    return [Notice(code=code, message=message) for code, message in found.items()]
