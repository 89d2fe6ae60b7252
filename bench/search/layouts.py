"""The ways to share a machine among threads and replicas that are worth measuring, and what each means in CPUs."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from bench.core.config import Value
from bench.core.machine import Cpu, Machine, count_cores, group
from bench.core.plan import MemoryPolicy, Replica


class Layout(NamedTuple):
    replicas: int = 1
    intra_threads: int = 0
    affinity: str = "none"
    numa: str = "none"


def layout_of(config: Mapping[str, Value]) -> Layout:
    return Layout(int(config["replicas"]), int(config["intra_threads"]), str(config["affinity"]), str(config["numa"]))


# The attributes of a Cpu that can divide a machine.
DOMAINS = ("cache", "node", "performance")


def suggested(machine: Machine, max_replicas: int) -> list[Layout]:
    """Return the few layouts that the hardware points to, likeliest gain first.

    A server may have more replicas than CPUs. Its workers do more than call ORT, so they start unpinned.
    """
    cores = _core_budget(machine)
    pinned = "cores" if machine.can_pin and not machine.throttled else "none"
    local = "none" if machine.memory_policy_problem else "local"
    # ORT's default ignores both the CPU mask and the quota.
    layouts = [Layout(1, cores)] if machine.restricted or machine.throttled else [Layout()]
    if max_replicas > len(machine.allowed):
        layouts += [Layout(cores, 1), Layout(1, 1), Layout(min(max_replicas, 2 * cores), 1)]
    for threads in (1, *_domain_sizes(machine).values(), cores // max_replicas):
        replicas = min(max_replicas, cores // max(1, threads))
        if replicas > 1 and threads:
            layouts.append(Layout(replicas, threads, pinned, local if pinned == "cores" else "none"))
    layouts.append(Layout(1, 1))
    for kind, threads in _domain_sizes(machine).items():
        if machine.can_pin and threads <= cores:
            layouts.append(Layout(1, threads, kind, local))
        elif kind == "performance" and threads <= cores:  # macOS puts that many busy threads on those cores itself.
            layouts.append(Layout(1, threads))
    layouts.append(Layout(1, cores))
    return _fitting(layouts, machine)


def sensible(machine: Machine, max_replicas: int) -> list[Layout]:
    """Return every layout to search, which is dozens on a large machine."""
    cores = _core_budget(machine)
    ceiling = math.ceil(machine.quota) if machine.quota and machine.throttled else len(machine.allowed)
    sockets = {count_cores(cpus) for cpus in group(machine.usable, lambda cpu: cpu.socket)}
    natural = {1, 2, 4, *_domain_sizes(machine).values(), *sockets}
    counts = natural | {2**power for power in range(cores.bit_length())} | {cores, ceiling}

    shapes = [(1, threads) for threads in sorted(counts) if threads <= ceiling]
    shapes += [(min(max_replicas, cores // threads), threads) for threads in sorted(natural) if 2 * threads <= cores]
    shapes.append((min(max_replicas, ceiling), 1))

    layouts = suggested(machine, max_replicas)
    node_size = _domain_sizes(machine).get("node", len(machine.allowed))
    for replicas, threads in shapes:
        layouts.append(Layout(replicas, threads))
        # Under a quota the CPUs are shared with other containers, and a pinned thread cannot migrate.
        if machine.can_pin and not machine.throttled:
            layouts.append(Layout(replicas, threads, "cores"))
            layouts.append(Layout(replicas, threads, "cores", "local" if threads <= node_size else "interleave"))
    layouts.append(layouts[0]._replace(numa="interleave"))
    return _fitting(layouts, machine)


def place(layout: Layout, machine: Machine) -> tuple[int, tuple[Replica, ...]]:
    """Return the thread count and each replica's CPUs and memory. Raises ValueError where the layout does not fit."""
    if layout.numa != "none" and machine.memory_policy_problem:
        raise ValueError(f"numa: {layout.numa} cannot be used, since {machine.memory_policy_problem}")
    # Local memory means nothing to a process that may wander between nodes.
    affinity = "node" if (layout.affinity, layout.numa) == ("none", "local") else layout.affinity
    if affinity == "none":
        return layout.intra_threads, (Replica(memory=_memory(layout.numa, [], machine)),) * layout.replicas
    if not machine.can_pin:
        raise ValueError(f"affinity: {affinity} cannot be used, since {machine.engine or 'this OS'} cannot pin threads")

    # ORT's default count would also pin its threads across the whole machine, so a mask needs an explicit one.
    if affinity == "cores":
        threads = layout.intra_threads or max(1, count_cores(machine.usable) // layout.replicas)
        masks = _own_cores(layout.replicas, threads, machine)
    else:
        domains = _domains(machine, affinity)
        masks = [domains[replica % len(domains)] for replica in range(layout.replicas)]
        sharing = math.ceil(layout.replicas / len(domains))
        threads = layout.intra_threads or max(1, min(map(count_cores, masks)) // sharing)
        if threads * sharing > min(map(len, masks)):
            raise ValueError(f"{threads * sharing} threads do not fit the CPUs of affinity: {affinity}")
    replicas = []
    for mask in masks:
        ids = [cpu.id for cpu in mask]
        pins = tuple(ids[1:]) if affinity == "cores" else ()
        replicas.append(Replica(cpus=tuple(sorted(ids)), pins=pins, memory=_memory(layout.numa, mask, machine)))
    return threads, tuple(replicas)


def _fitting(layouts: list[Layout], machine: Machine) -> list[Layout]:
    fitting = []
    for layout in dict.fromkeys(layouts):
        with suppress(ValueError):
            place(layout, machine)
            fitting.append(layout)
    return fitting


def _core_budget(machine: Machine) -> int:
    return max(1, min(count_cores(machine.usable), int(machine.quota or len(machine.allowed))))


def _ordered(machine: Machine) -> list[Cpu]:
    """Sort the allowed CPUs, with performance cores first and neighbours together."""
    return sorted(machine.usable, key=lambda cpu: (not cpu.performance, cpu.socket, cpu.node, cpu.cache, cpu.core))


def _domains(machine: Machine, kind: str) -> list[list[Cpu]]:
    domains = group(_ordered(machine), lambda cpu: getattr(cpu, kind))
    return domains[:1] if kind == "performance" else domains


def _domain_sizes(machine: Machine) -> dict[str, int]:
    """Count the cores in the first domain of each kind that divides the machine."""
    firsts = {kind: _domains(machine, kind)[0] for kind in DOMAINS}
    return {kind: count_cores(cpus) for kind, cpus in firsts.items() if len(cpus) < len(machine.allowed)}


def _own_cores(replicas: int, threads: int, machine: Machine) -> list[list[Cpu]]:
    """Give each thread a CPU: on a core of its own if there are enough, in the smallest domain that will do."""
    cpus = _ordered(machine)
    if replicas * threads > len(cpus):
        raise ValueError(f"{replicas * threads} pinned threads need a CPU each, and the CPU mask has {len(cpus)}")
    if replicas * threads <= count_cores(cpus):
        cpus = [siblings[0] for siblings in group(cpus, lambda cpu: cpu.core)]
    keys: tuple[Callable[[Cpu], object], ...] = (
        lambda cpu: (cpu.performance, cpu.node, cpu.cache),
        lambda cpu: (cpu.performance, cpu.node),
        lambda cpu: cpu.socket,
        lambda _: None,
    )
    for key in keys:
        # Sorted by position, replicas spread over the domains before two share one.
        slots = [
            (not domain[0].performance, start, domain[start : start + threads])
            for domain in group(cpus, key)
            for start in range(0, len(domain) - threads + 1, threads)
        ]
        if len(slots) >= replicas:
            break
    return [mask for *_, mask in sorted(slots, key=lambda slot: slot[:2])[:replicas]]


def _memory(numa: str, cpus: list[Cpu], machine: Machine) -> MemoryPolicy | None:
    if numa == "none":
        return None
    own = tuple(sorted({cpu.node for cpu in cpus} & set(machine.allowed_nodes)))
    if numa == "interleave":
        return MemoryPolicy(mode="interleave", nodes=own if len(own) > 1 else machine.allowed_nodes)
    if not own:
        raise ValueError("numa: local cannot be used, since these CPUs have no memory of their own")
    return MemoryPolicy(mode="bind", nodes=own)
