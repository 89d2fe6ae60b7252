"""Name hosts, and group equal machines into kinds."""

import math
import re
from collections.abc import Mapping, Sequence

from bench.core.errors import BenchError, suggest
from bench.core.machine import Machine
from bench.core.record import fingerprint
from bench.store.identity import machine_identity
from bench.store.suite import Host

NOISE = r"\((r|tm)\)|\d+-core|\b(amd|intel|cpu|processor|nvidia|geforce|platinum|gold|silver)\b"


def host_of(name: str, machine: Machine, given_kind: str | None, known: Sequence[Host]) -> Host:
    """A kind that is among the `known` keeps its name. `given_kind` is the user's, and keeps equal machines apart."""
    memory_gib = min(filter(None, [machine.memory_mb, machine.memory_limit_mb]), default=1) * 1e6 / 2**30
    # Equal machines report slightly different memory sizes, while the sizes on sale differ by 50% or more.
    key = fingerprint(machine_identity(machine.model_dump(mode="json")), round(2 * math.log2(memory_gib)), given_kind)
    cpus = machine.quota if machine.throttled else len(machine.allowed)
    processor, gpus = machine.cpu_model or machine.arch, [gpu.name for gpu in machine.nvidia.gpus]
    kind = given_kind or _short([processor, f"{cpus:g}cpu", f"{memory_gib:.0f}gb", *gpus[:1]])
    if any(host.kind == kind for host in known):
        kind = f"{kind}-{key[:4]}"
    parts = [processor, f"{cpus:g} CPU{'' if cpus == 1 else 's'}", f"{memory_gib:.0f} GiB", *gpus]
    kind = next((host.kind for host in known if host.kind_key == key), kind)
    return Host(name=name, kind=kind, kind_key=key, description=", ".join(parts))


def prices_by_kind(typed: Mapping[str, float | str], hosts: Sequence[Host]) -> dict[str, float]:
    """Parse hourly prices. A host's name stands for its kind."""
    kinds = {host.name: host.kind for host in hosts} | {host.kind: host.kind for host in hosts}
    prices: dict[str, float] = {}
    for name, text in typed.items():
        if name not in kinds:
            message = f"--price names '{name}', which is not a machine kind or a host of this suite."
            raise BenchError("usage", f"{message} {suggest(name, kinds)}")
        number = re.fullmatch(r"[$€£]?\s*(\d+\.?\d*|\.\d+)\s*(/h)?", str(text).strip())
        if not number or not float(number[1]):
            raise BenchError("usage", f"--price takes a price per hour, such as {name}=0.34, not '{text}'.")
        if prices.setdefault(kinds[name], float(number[1])) != float(number[1]):
            raise BenchError("usage", f"--price gives two prices for {kinds[name]}. Keep one.")
    return prices


def _short(parts: Sequence[str]) -> str:
    words = re.sub(NOISE, "", " , ".join(part.partition("@")[0] for part in parts).lower())
    return re.sub(r"[^a-z0-9.]+", "-", words).strip("-")
