"""What else is using a device's CPUs."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from bench.targets.device.kernel import Kernel

TICKS_PER_S = 100


@dataclass(frozen=True)
class Totals:
    clock_s: float
    idle_s: dict[str, float]
    own_s: float


class DeviceLoadMeter:
    """The load on some of a device's CPUs that is left after the workers, the agent and its SSH server."""

    def __init__(
        self,
        kernel: Kernel,
        cpus: Collection[int],
        workers_s: Callable[[], float],
        throttling: Callable[[], str | None],
    ) -> None:
        self._kernel, self._cpus, self._workers_s, self._throttling = kernel, set(cpus), workers_s, throttling
        files = kernel.read(["/proc/stat", "/proc/self/stat"]).files
        self.can_read = len(files) == 2
        self._server = f"/proc/{_fields(files['/proc/self/stat'])[1]}/stat" if self.can_read else "/proc/stat"
        self.restart()

    def restart(self) -> None:
        self._before = self._totals()

    def read(self) -> tuple[float, str | None]:
        then, now = self._before, self._totals()
        # A phone takes idle CPUs offline, and they then have no counters.
        online, elapsed_s = then.idle_s.keys() & now.idle_s.keys(), now.clock_s - then.clock_s
        busy_s = sum(elapsed_s - (now.idle_s[cpu] - then.idle_s[cpu]) for cpu in online)
        # Less one clock tick for each CPU and for the server, which is as far as the kernel's counters can be off.
        other_s = busy_s - (now.own_s - then.own_s) - (len(online) + 1) / TICKS_PER_S
        return max(0.0, other_s / elapsed_s) if elapsed_s > 0 else 0.0, self._throttling()

    def _totals(self) -> Totals:
        reading = self._kernel.read(["/proc/stat", self._server])
        rows = re.findall(r"^cpu(\d+)(?: \d+){3} (\d+) (\d+)", reading.files.get("/proc/stat", ""), re.MULTILINE)
        idle_s = {
            cpu: (int(idle) + int(waiting)) / TICKS_PER_S for cpu, idle, waiting in rows if int(cpu) in self._cpus
        }
        server = sum(map(int, _fields(reading.files.get(self._server, ""))[11:13])) if self.can_read else 0
        own_s = self._workers_s() + reading.agent_cpu_s + server / TICKS_PER_S
        return Totals(reading.clock_s, idle_s, own_s)


def _fields(stat: str) -> list[str]:
    """The fields of a process's `stat` that follow its name."""
    return stat.rpartition(")")[2].split()
