"""What must be equal for two stored figures to be comparable. It works on plain JSON, as history reads thousands."""

from collections.abc import Mapping, Sequence
from typing import Any

from bench.core.errors import BenchError

Stored = Mapping[str, Any]


def machine_identity(machine: Stored) -> dict[str, Any]:
    """The host's name is left out, since CI hands out another of the same kind each time."""
    return {
        **{name: machine[name] for name in ("os", "arch", "cpu_model", "instruction_sets", "quota")},
        "cpus": len(machine["cpus"]),
        "allowed": len(machine["allowed"]),
        "nodes": len(machine["nodes"]),
        "gpus": [gpu["name"] for gpu in machine["nvidia"]["gpus"]],
        **({"engine": machine["engine"]} if machine.get("engine") else {}),
    }


def workload_identity(workload: Stored) -> dict[str, Any]:
    shapes = workload["shapes"]
    return {
        "inputs": [{note["name"]: note["shape"] for note in shape["inputs"]} for shape in shapes],
        "weights": [shape["weight"] for shape in shapes],
        "load": {name: value for name, value in workload["load"].items() if value or name != "streams"},
        "io": workload["io"],
        **workload["work"],
    }


def first_difference(kind: str, old: Stored, new: Stored) -> str | None:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            usual = "ORT's Python binding" if name == "engine" else "nothing"
            return f"{kind}.{name} changed from {old.get(name, usual)} to {new.get(name, usual)}"
    return None


def require_equal(kind: str, both: Sequence[Stored], step: str) -> None:
    if difference := first_difference(kind, *both):
        raise BenchError(f"different_{kind}", f"These runs cannot be compared: {difference}. {step}")
