"""Read an ORT profile into one row for each execution of a node."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from bench.core.plan import CPU_PROVIDER

SUFFIX = "_kernel_time"
COLUMNS = ["run", "node", "op_type", "provider", "timing", "thread", "start_ms", "total_ms", "self_ms"]
CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")


def read_nodes(path: Path) -> pd.DataFrame:
    """`run` counts inferences from 0. `self_ms` leaves out the nodes inside an If or Loop, which have rows too."""
    events = json.loads(path.read_bytes())
    run_starts = sorted(event["ts"] for event in events if event["name"] == "model_run")
    rows = [
        (e["name"].removesuffix(SUFFIX), e["args"]["op_name"], e["args"]["provider"], e["tid"], e["ts"], e["dur"])
        for e in events
        if e["cat"] == "Node" and e["name"].endswith(SUFFIX)
    ]
    # ORT writes a node when it ends, so of two that start and end in the same microsecond the later row is the parent.
    nodes = pd.DataFrame(rows[::-1], columns=["node", "op_type", "provider", "thread", "ts", "dur"])
    nodes = nodes.sort_values(["thread", "ts", "dur"], ascending=[True, True, False], kind="stable")
    nodes = nodes.assign(
        run=np.searchsorted(run_starts, nodes["ts"], side="right") - 1,
        timing=[_timing(*pair) for pair in zip(nodes["provider"], nodes["op_type"], strict=True)],
        start_ms=nodes["ts"] / 1e3,
        total_ms=nodes["dur"] / 1e3,
        self_ms=np.array(_self_times(nodes)) / 1e3,
    )
    return nodes[nodes["run"] >= 0].sort_values("ts", kind="stable")[COLUMNS].reset_index(drop=True)


def _timing(provider: str, op_type: str) -> str:
    """ORT does not wait for a device, so what it times there is the launch. A compiled subgraph is one opaque node."""
    if provider == CPU_PROVIDER:
        return "cpu"
    return (
        "fused" if any(mark in op_type for mark in ("subgraph", "TRTKernel", "DmlFusedNode", "EPContext")) else "launch"
    )


def _self_times(nodes: pd.DataFrame) -> list[int]:
    """The trace names no parents, so they are found by nesting the intervals of each thread."""
    own: list[int] = nodes["dur"].tolist()
    parents: list[tuple[int, int, int]] = []
    columns = (nodes[name].tolist() for name in ("thread", "ts", "dur", "op_type"))
    for row, (thread, start, duration, op_type) in enumerate(zip(*columns, strict=True)):
        while parents and (parents[-1][1] != thread or start >= parents[-1][2]):
            parents.pop()
        if parents:
            own[parents[-1][0]] = max(0, own[parents[-1][0]] - duration)
        if op_type in CONTROL_FLOW:
            parents.append((row, thread, start + duration))
    return own
