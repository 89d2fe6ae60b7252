"""Bring what earlier releases stored into today's shape. It works on plain JSON, and never changes a file.

Suites, recordings and sweeps are still in their first formats. `tests/store` holds an example of every format.
"""

from typing import Any

from bench.core.request import MAIN_SESSION

# Of run folders.
FORMAT = 2
SUITE_FORMAT = 1

Stored = dict[str, Any]


def migrate_run(record: Stored) -> Stored:
    """`record` is the content of a run.json."""
    if record["format"] == 1:
        result = record.get("result") or {}
        shown = [result.get("baseline"), result.get("best"), result.get("nearest"), *result.get("finalists", ())]
        for measured in filter(None, shown):
            measured["plan"] = _plan_with_sessions(measured["plan"])
        if record.get("workload"):
            record["workload"] = _workload_with_kind(record["workload"])
        record["format"] = 2
    return record


def _plan_with_sessions(plan: Stored) -> Stored:
    """Format 1 had the fields of one session at the top, and those of named models under `models`."""
    named = plan.get("models")
    return {"launch": plan["launch"], "sessions": named or {MAIN_SESSION: plan}, "has_names": bool(named)}


def _workload_with_kind(workload: Stored) -> Stored:
    """In format 1 the kind of request showed only in which keys were set."""
    if loop := workload.get("generation"):
        loop["cache"] = {name: _cache_with_shape(tensor) for name, tensor in loop["cache"].items()}
        return workload | {"kind": "generation", "work": {"new_tokens": loop["new_tokens"]}}
    if loop := workload.get("stream"):
        return workload | {"kind": "stream", "work": {"state": sorted(loop["state"])}}
    if workload.get("models"):
        calls = [[call["session"] for call in request["calls"]] for request in workload["requests"].values()]
        return workload | {"kind": "pipeline", "work": {"calls": calls}}
    return workload | {"kind": "calls", "work": {}}


def _cache_with_shape(tensor: Stored) -> Stored:
    """At first a cache held only keys and values, which were described by their heads."""
    if "heads" not in tensor:
        return tensor
    shape = ["batch", tensor["heads"], "tokens", tensor["size"]]
    return tensor | {"shape": shape, "is_constant": not tensor.get("grows", True)}


def migrate_race(race: Stored) -> Stored:
    """Migrate a race of a journal. At first it had a `design` that fixed its number of heats."""
    if design := race.get("design"):
        return race | {"size": {"heat": design, **dict.fromkeys(("least", "planned", "most"), design["heats"])}}
    return race


def migrate_sample(sample: Stored) -> Stored:
    """Migrate a sample of a journal. At first one field held every cause of a rejection."""
    return {"misplacement": sample.get("rejection"), **sample}
