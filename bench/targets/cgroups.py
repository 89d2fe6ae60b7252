"""CPU and memory limits of this process's control groups, v1 and v2. The tightest of a group and its parents holds."""

import re
from pathlib import Path, PurePosixPath

from bench.targets.topology import read

# cgroup v1 writes "no limit" as the largest multiple of the page size.
NO_LIMIT = 2**60
MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")


def cpu_quota(root: Path) -> tuple[float, float] | None:
    """Return the tightest quota in CPUs, and its period in seconds."""
    return min(filter(None, map(_quota, _groups(root, "cpu"))), default=None)


def memory_limit_mb(root: Path) -> float | None:
    limits = [read(folder / name) or "" for folder in _groups(root, "memory") for name in MEMORY_LIMITS]
    return min((int(limit) / 1e6 for limit in limits if limit.isdigit() and int(limit) < NO_LIMIT), default=None)


def limit_files(root: Path) -> list[Path]:
    """The files that the two limits are read from."""
    names = {"cpu": ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"), "memory": MEMORY_LIMITS}
    return [folder / name for controller, own in names.items() for folder in _groups(root, controller) for name in own]


def throttled_periods(root: Path) -> int:
    """How often the quota has run out so far."""
    lines = [line for folder in _groups(root, "cpu") for line in (read(folder / "cpu.stat") or "").splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("nr_throttled "))


def used_s(root: Path) -> float | None:
    """The CPU time of all the processes that share the tightest quota."""
    quotas = [(quota, depth) for depth, folder in enumerate(_groups(root, "cpu")) if (quota := _quota(folder))]
    if not quotas:
        return None
    depth = min(quotas)[1]
    if v2 := re.search(r"^usage_usec (\d+)", read(_groups(root, "cpu")[depth] / "cpu.stat") or "", re.MULTILINE):
        return int(v2[1]) / 1e6
    v1 = [read(folder / "cpuacct.usage") for folder in _groups(root, "cpuacct")[depth : depth + 1]]
    return int(v1[0]) / 1e9 if v1 and v1[0] else None


def _quota(folder: Path) -> tuple[float, float] | None:
    v1 = f"{read(folder / 'cpu.cfs_quota_us')} {read(folder / 'cpu.cfs_period_us')}"
    quota, _, period = (read(folder / "cpu.max") or v1).partition(" ")
    return (int(quota) / int(period), int(period) / 1e6) if quota.isdigit() and period.isdigit() else None


def _groups(root: Path, controller: str) -> list[Path]:
    """The folders of this process's group and of each parent that is visible."""
    entries = [line.split(":", 2) for line in (read(root / "proc/self/cgroup") or "0::/").splitlines()]
    v1 = [path for _, controllers, path in entries if controller in controllers.split(",")]
    own = PurePosixPath((v1 or [path for _, controllers, path in entries if not controllers] or ["/"])[0])
    mounted_group, mount_point = _mount(root, controller if v1 else None)
    # A container often sees its own group mounted as the top, under the name that it has on the host.
    below = own.relative_to(mounted_group) if own.is_relative_to(mounted_group) else PurePosixPath()
    return [root / mount_point.lstrip("/") / part for part in (below, *below.parents)]


def _mount(root: Path, v1_controller: str | None) -> tuple[str, str]:
    for line in (read(root / "proc/self/mountinfo") or "").splitlines():
        fields, filesystem = line.split(), line.partition(" - ")[2].split()
        is_v1 = filesystem[:1] == ["cgroup"] and v1_controller in filesystem[-1].split(",")
        if is_v1 or (v1_controller is None and filesystem[:1] == ["cgroup2"]):
            return fields[3], fields[4]
    return "/", f"/sys/fs/cgroup/{v1_controller or ''}"
