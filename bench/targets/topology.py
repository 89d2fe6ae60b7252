"""CPUs, cores, caches and NUMA nodes from a Linux `sys/` tree."""

from pathlib import Path

from bench.core.cpulist import parse_list, parse_mask
from bench.core.machine import Cpu, NumaNode

# Performance cores differ a little among themselves: by 4% in top frequency on Intel's hybrids, and by 17% in capacity
# between Arm's big and prime cores. Efficiency cores lie well below both.
EFFICIENCY_BELOW = {"cpu_capacity": 0.8, "cpufreq/cpuinfo_max_freq": 0.85}


def read(path: Path) -> str | None:
    """Read a kernel file, or return None where this kernel does not offer it."""
    try:
        return path.read_text(errors="replace").strip("\0 \t\n")
    except OSError:
        return None


def numbered(folder: Path, prefix: str) -> dict[int, Path]:
    found = {path.name.removeprefix(prefix): path for path in folder.glob(f"{prefix}[0-9]*")}
    return dict(sorted((int(number), path) for number, path in found.items() if number.isdigit()))


def read_nodes(root: Path) -> tuple[NumaNode, ...]:
    folders = numbered(root / "sys/devices/system/node", "node")
    return tuple(NumaNode(id=node, cpus=_cpu_set(path, "cpulist", "cpumap")) for node, path in folders.items())


def read_cpus(root: Path, nodes: tuple[NumaNode, ...]) -> tuple[Cpu, ...]:
    base = root / "sys/devices/system/cpu"
    online = parse_list(read(base / "online") or "")
    folders = {cpu: base / f"cpu{cpu}" for cpu in online} or {
        cpu: path for cpu, path in numbered(base, "cpu").items() if read(path / "online") != "0"
    }
    node_of = {cpu: node.id for node in nodes for cpu in node.cpus}
    efficiency = _efficiency_cpus(root, folders)
    return tuple(
        Cpu(
            id=cpu,
            core=min(_cpu_set(path / "topology", "thread_siblings_list", "thread_siblings"), default=cpu),
            socket=max(0, int(read(path / "topology/physical_package_id") or 0)),
            node=node_of.get(cpu, 0),
            cache=min(_last_level_cache(path), default=0),
            performance=cpu not in efficiency,
            max_mhz=int(read(path / "cpufreq/cpuinfo_max_freq") or 0) // 1000 or None,
        )
        for cpu, path in folders.items()
    )


def _cpu_set(folder: Path, as_list: str, as_mask: str) -> tuple[int, ...]:
    listed = read(folder / as_list)
    return parse_mask(read(folder / as_mask) or "") if listed is None else parse_list(listed)


def _last_level_cache(cpu: Path) -> tuple[int, ...]:
    caches = numbered(cpu / "cache", "index").values()
    last = max(caches, key=lambda cache: int(read(cache / "level") or 0), default=None)
    return _cpu_set(last, "shared_cpu_list", "shared_cpu_map") if last else ()


def _efficiency_cpus(root: Path, folders: dict[int, Path]) -> set[int]:
    if atoms := read(root / "sys/devices/cpu_atom/cpus"):
        return set(parse_list(atoms))
    for name, share in EFFICIENCY_BELOW.items():
        speeds = {cpu: int(read(path / name) or 0) for cpu, path in folders.items()}
        if all(speeds.values()) and len(set(speeds.values())) > 1:
            cut = share * max(speeds.values())
            return {cpu for cpu, speed in speeds.items() if speed < cut}
    return set()
