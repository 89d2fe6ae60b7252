"""What must be equal for two stored figures to be comparable. It works on plain JSON, as history reads thousands."""

from collections.abc import Mapping, Sequence
from typing import Any

from bench.core.errors import BenchError

Stored = Mapping[str, Any]


def machine_identity(machine: Stored) -> dict[str, Any]:
    """Not the host's name: CI hands out another of the same kind each time."""
    return {
        **{name: machine[name] for name in ("os", "arch", "cpu_model", "instruction_sets", "quota")},
        "cpus": len(machine["cpus"]),
        "allowed": len(machine["allowed"]),
        "nodes": len(machine["nodes"]),
        "gpus": [gpu["name"] for gpu in machine["nvidia"]["gpus"]],
    }


def workload_identity(workload: Stored) -> dict[str, Any]:
    shapes = workload["shapes"]
    return {
        "inputs": [{note["name"]: note["shape"] for note in shape["inputs"]} for shape in shapes],
        "weights": [shape["weight"] for shape in shapes],
        "load": {name: value for name, value in workload["load"].items() if value or name != "streams"},
        "new_tokens": (workload.get("generation") or {}).get("new_tokens"),
        "state": sorted((workload.get("stream") or {}).get("state", ())),
        "io": workload["io"],
        "calls": [[call["session"] for call in each["calls"]] for each in workload.get("requests", {}).values()],
    }


def first_difference(kind: str, old: Stored, new: Stored) -> str | None:
    changed = (name for name in old if old[name] != new[name])
    return next((f"{kind}.{name} changed from {old[name]} to {new[name]}" for name in changed), None)


def require_equal(kind: str, both: Sequence[Stored], step: str) -> None:
    if difference := first_difference(kind, *both):
        raise BenchError(f"different_{kind}", f"These runs cannot be compared: {difference}. {step}")
