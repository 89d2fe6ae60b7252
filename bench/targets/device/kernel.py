"""What a device's kernel says of it: its CPUs and its memory."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bench.core.disk import scratch_folder
from bench.core.errors import could_not_run
from bench.core.machine import Machine, Nvidia
from bench.targets import cgroups
from bench.targets.detect import read_sysroot
from bench.targets.device.agent import Agent
from bench.targets.native.base import ENGINE
from bench.targets.native.platforms import ANDROID
from bench.targets.topology import read

CPU, NODE = "/sys/devices/system/cpu", "/sys/devices/system/node"
TOPOLOGY = (
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "self/status", "self/cgroup", "self/mountinfo")),
    *(
        "/proc/sys/kernel/hostname",
        "/proc/device-tree/model",
        "/sys/devices/soc0/machine",
        "/sys/devices/cpu_atom/cpus",
    ),
    *(f"{CPU}/cpu[0-9]*/{name}" for name in ("online", "cpu_capacity", "thermal_throttle/core_throttle_count")),
    *(f"{CPU}/cpu[0-9]*/cpufreq/{name}" for name in ("cpuinfo_max_freq", "scaling_governor")),
    *(f"{CPU}/cpu[0-9]*/topology/{name}" for name in ("thread_siblings*", "physical_package_id")),
    *(f"{CPU}/cpu[0-9]*/cache/index*/{name}" for name in ("level", "shared_cpu_*")),
    *(f"{CPU}/online", f"{NODE}/has_memory", f"{NODE}/node[0-9]*/cpulist"),
)


@dataclass(frozen=True)
class Reading:
    files: dict[str, str]
    clock_s: float
    agent_cpu_s: float


class Kernel:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.root = ""
        """The folder on the device that holds `sys` and `proc`, if that is not its root."""

    def read(self, patterns: Iterable[str]) -> Reading:
        """Read the files that match, as far as the device lets bench."""
        asked = [self.root + pattern for pattern in patterns]
        reply = self._agent.persistently(lambda link: link.ask("read", patterns=asked))
        texts = [own.tobytes().decode(errors="replace").strip("\0 \n") for own in reply["tensors"]]
        files = {path.removeprefix(self.root): text for path, text in zip(reply["names"], texts, strict=True)}
        return Reading(files, reply["clock_ns"] / 1e9, reply["process_cpu_s"])

    @contextmanager
    def sysroot(self) -> Iterator[Path]:
        """Yield a folder on this machine with copies of the files that describe the device."""
        with scratch_folder() as root:
            self._copy(TOPOLOGY, root)
            self._copy((f"/{path.relative_to(root).as_posix()}" for path in cgroups.limit_files(root)), root)
            yield root

    def machine(self) -> Machine:
        with self.sysroot() as root:
            if not (root / CPU[1:]).is_dir():
                message = f"{self._agent.name} hides {CPU}, so bench cannot tell which CPUs it has."
                raise could_not_run("no_topology", f"{message} Mount /sys there.")
            machine, platform = read_sysroot(root), self._agent.platform
            board = read(root / "proc/device-tree/model") or read(root / "sys/devices/soc0/machine")
            return machine.replace(
                hostname=read(root / "proc/sys/kernel/hostname") or self._agent.name,
                os="android" if platform is ANDROID else "linux",
                arch=platform.machines[0],
                cpu_model=", ".join(filter(None, (board, machine.cpu_model))),
                nvidia=Nvidia(),
                engine=ENGINE,
            )

    def free_memory_mb(self) -> float:
        meminfo = self.read(["/proc/meminfo"]).files.get("/proc/meminfo", "")
        found = re.search(r"^MemAvailable: *(\d+)", meminfo, re.MULTILINE) or re.search(r"MemTotal: *(\d+)", meminfo)
        return int(found[1]) * 1024 / 1e6 if found else float("inf")

    def _copy(self, patterns: Iterable[str], root: Path) -> None:
        for path, text in self.read(patterns).files.items():
            parts = PurePosixPath(path).parts[1:]
            # A name from the device must not lead out of the folder, on any OS.
            if all(re.fullmatch(r"\w[\w.@+-]*", part) for part in parts):
                with suppress(OSError):
                    root.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
                    root.joinpath(*parts).write_text(text, encoding="utf-8")
