"""Describe this machine, or another one from a copy of its `sys/` and `proc/`."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from bench.core.cpulist import parse_list
from bench.core.disk import WORKER_DIR
from bench.core.errors import BenchError
from bench.core.machine import Cpu, Machine, Nvidia
from bench.targets import cgroups
from bench.targets.macos import read_macos
from bench.targets.nvidia import read_nvidia
from bench.targets.topology import read, read_cpus, read_nodes
from bench.targets.windows import read_windows

# The flags that change which kernels ORT and OpenVINO pick.
INSTRUCTION_SETS = re.compile(r"sse4_[12]|avx.*|fma|f16c|amx.*|asimd(hp|dp)?|sve2?|sme2?|i8mm|bf16")
# Every CPU of an architecture has its flag.
ARCHITECTURES = {"sse2": "x86_64", "asimd": "aarch64"}
PCI_VENDORS = {"0x1002": "amd", "0x8086": "intel", "0x10de": "nvidia"}


def detect() -> Machine:
    readers: dict[str, Callable[[], Machine]] = {
        "linux": _this_linux,
        "win32": _this_windows,
        "darwin": lambda: _with_memory("macos", read_macos(), None),
    }
    return readers.get(sys.platform, _by_counts)().replace(
        hostname=platform.node(),
        arch=platform.machine(),
        nvidia=read_nvidia(),
        allows_software_gpu=os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER") == "1",
    )


def read_sysroot(root: Path) -> Machine:
    try:
        machine = _linux(root)
    except ValueError as error:
        raise BenchError("bad_sysroot", f"{root} has a malformed file: {error}. Copy it again.") from None
    if not machine.cpus:
        raise BenchError("bad_sysroot", f"{root} has no sys/devices/system/cpu. Name the folder with sys/ and proc/.")
    return machine


def _linux(root: Path) -> Machine:
    nodes = read_nodes(root)
    cpus = read_cpus(root, nodes)
    cpuinfo, status = read(root / "proc/cpuinfo"), read(root / "proc/self/status")
    flags = (_field(cpuinfo, "flags") or _field(cpuinfo, "Features")).split()
    if "asimd" in flags and len(nodes) < 2:
        # Many Arm kernels number the clusters of one chip as packages. A real second socket is a NUMA node.
        cpus = tuple(cpu.replace(socket=0) for cpu in cpus)
    memory_kb = _field(read(root / "proc/meminfo"), "MemTotal").removesuffix(" kB")
    quota, period_s = cgroups.cpu_quota(root) or (None, 0.1)
    with_memory = _among([node.id for node in nodes], read(root / "sys/devices/system/node/has_memory"))
    allowed_nodes = _among(list(with_memory), _field(status, "Mems_allowed_list"))
    return Machine(
        os="linux",
        arch=next((arch for flag, arch in ARCHITECTURES.items() if flag in flags), "unknown"),
        cpu_model=_field(cpuinfo, "model name") or _arm_parts(cpuinfo),
        instruction_sets=tuple(sorted(filter(INSTRUCTION_SETS.fullmatch, flags))),
        cpus=cpus,
        allowed=_among([cpu.id for cpu in cpus], _field(status, "Cpus_allowed_list")),
        nodes=nodes,
        allowed_nodes=allowed_nodes,
        quota=quota,
        quota_period_s=period_s,
        memory_mb=int(memory_kb) * 1024 / 1e6 if memory_kb else None,
        memory_limit_mb=cgroups.memory_limit_mb(root),
        memory_policy_problem=None if len(allowed_nodes) > 1 else "this process can use only one NUMA node",
        accelerators=_accelerators(root),
        nvidia=Nvidia(problem="GPUs cannot be read from a sysroot"),
    )


def _this_linux() -> Machine:
    machine = _linux(Path("/"))
    if not machine.cpus:  # Some sandboxes hide sysfs.
        machine = _by_counts()
    problem = machine.memory_policy_problem or _memory_policy_refusal(machine.allowed_nodes[0])
    allowed = tuple(sorted(os.sched_getaffinity(0)))
    return machine.replace(allowed=allowed, memory_policy_problem=problem)


def _memory_policy_refusal(node: int) -> str | None:
    command = [sys.executable, "-I", str(WORKER_DIR / "placement.py"), str(node)]
    attempt = subprocess.run(command, capture_output=True, text=True, check=False)
    if attempt.returncode == 0:
        return None
    cause = attempt.stderr.strip().rpartition("\n")[2]
    return f"the OS refuses memory policies ({cause}); a container needs --cap-add SYS_NICE"


def _this_windows() -> Machine:
    facts = read_windows()
    # A process's mask covers one processor group.
    can_pin = len(facts["processor_groups"]) == 1
    return _with_memory("windows", facts, tuple(sorted(psutil.Process().cpu_affinity())) if can_pin else None)


def _with_memory(system: str, facts: dict[str, Any], allowed: tuple[int, ...] | None) -> Machine:
    """Build a Machine from the facts and its memory. Without `allowed`, threads cannot be pinned."""
    return Machine(
        os=system,
        arch=platform.machine(),
        allowed=allowed or tuple(cpu.id for cpu in facts["cpus"]),
        memory_mb=psutil.virtual_memory().total / 1e6,
        can_pin=allowed is not None,
        memory_policy_problem="memory policies need Linux",
        **{"unknown": ("CPU and memory limits",)} | facts,
    )


def _by_counts() -> Machine:
    """Describe the machine from psutil's CPU counts, where the OS tells nothing else."""
    logical = psutil.cpu_count() or 1
    paired = 2 * (logical - (psutil.cpu_count(logical=False) or logical))
    cpus = tuple(Cpu(id=cpu, core=cpu - cpu % 2 if cpu < paired else cpu) for cpu in range(logical))
    unknown = ("sockets", "NUMA nodes", "cache domains", "core kinds", "instruction sets", "CPU and memory limits")
    allowed = tuple(range(logical)) if sys.platform == "linux" else None
    return _with_memory(sys.platform, {"cpus": cpus, "cpu_model": platform.processor(), "unknown": unknown}, allowed)


def _accelerators(root: Path) -> tuple[str, ...]:
    """List the vendors of accelerators with a driver. A server's management chip has a display, but no render node."""
    renderers = (root / "sys/class/drm").glob("renderD*")
    vendors = {PCI_VENDORS.get(read(path / "device/vendor") or "", "other") for path in renderers}
    if any((root / "dev").glob("fastrpc-*")):
        vendors.add("qualcomm")
    return tuple(sorted(vendors))


def _field(text: str | None, name: str) -> str:
    found = re.search(rf"^{name}[ \t]*:[ \t]*(.*)$", text or "", re.MULTILINE)
    return found[1].strip() if found else ""


def _among(ids: list[int], listed: str | None) -> tuple[int, ...]:
    return tuple(sorted(set(ids) & set(parse_list(listed)))) if listed else tuple(ids)


def _arm_parts(cpuinfo: str | None) -> str:
    parts = sorted(set(re.findall(r"^CPU part\s*:\s*(\S+)", cpuinfo or "", re.MULTILINE)))
    return f"Arm part {', '.join(parts)}" if parts else ""
