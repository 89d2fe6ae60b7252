"""`bench doctor`: the machine, the providers that work on it, and what will disturb a measurement."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.core.disk import scratch_folder
from bench.core.machine import Machine, count_cores, group
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.scenario.providers import Registry
from bench.search.availability import Availability, Prober
from bench.targets.detect import read_sysroot
from bench.targets.disturbance import setting_warnings
from bench.targets.registry import open_target


@dataclass(frozen=True)
class Diagnosis:
    machine: Machine
    providers: dict[str, Availability]
    warnings: list[Notice]
    temperature_c: float | None = None

    def summary(self) -> dict[str, Any]:
        machine = self.machine
        by_clock = group((cpu for cpu in machine.cpus if cpu.max_mhz), lambda cpu: cpu.max_mhz)

        def ids(key: Any) -> list[list[int]]:
            return [[cpu.id for cpu in cpus] for cpus in group(machine.cpus, key)]

        return {
            **machine.model_dump(mode="json", include={"hostname", "os", "arch", "engine", "nvidia", "unknown"}),
            "cpu": {
                "model": machine.cpu_model,
                "logical": len(machine.cpus),
                "cores": count_cores(machine.cpus),
                "sockets": len(ids(lambda cpu: cpu.socket)),
                "allowed": list(machine.allowed),
                "quota": machine.quota,
                "numa_nodes": [node.model_dump(mode="json") for node in machine.nodes],
                "cache_domains": ids(lambda cpu: cpu.cache),
                "processor_groups": list(machine.processor_groups),
                "siblings": ids(lambda cpu: cpu.core),
                "performance": [cpu.id for cpu in machine.cpus if cpu.performance],
                "efficiency": [cpu.id for cpu in machine.cpus if not cpu.performance],
                "clocks": [{"mhz": cpus[0].max_mhz, "cpus": [cpu.id for cpu in cpus]} for cpus in by_clock],
                "temperature_c": self.temperature_c,
                "instruction_sets": list(machine.instruction_sets),
            },
            "memory": {
                "total_mb": machine.memory_mb,
                "limit_mb": machine.memory_limit_mb,
                "allowed_nodes": list(machine.allowed_nodes),
                "policy_problem": machine.memory_policy_problem,
            },
            "providers": {
                name: {
                    "status": found.status,
                    "usable": found.runtime is not None,
                    "reason": found.reason,
                    "runtime": found.runtime.label if found.runtime else None,
                    "devices": list(found.devices),
                }
                for name, found in self.providers.items()
            },
            "warnings": [warning.model_dump() for warning in self.warnings],
        }


def diagnose(runtimes: Sequence[str], offline: bool, progress: Progress, target_name: str | None = None) -> Diagnosis:
    """Examine a target and try each of its providers. Of Python's runtimes, only those that are named are installed."""
    with closing(open_target(target_name, progress)) as target, scratch_folder() as scratch:
        machine, warnings = target.machine, [*target.warnings, *target.disturbances()]
        prober, providers = Prober(target, runtimes, offline, scratch, progress), Registry(stack=target.stack)
        found = {name: prober.check(provider, install=False) for name, provider in providers.providers.items()}
        return Diagnosis(machine, found, warnings, target.temperature_c())


def diagnose_sysroot(root: Path) -> Diagnosis:
    machine = read_sysroot(root)
    untried = Availability(reason="Providers can be tested only on the machine itself.", untried=True)
    return Diagnosis(machine, dict.fromkeys(Registry().providers, untried), setting_warnings(machine, root))
