"""Read an ORT profile into one row for each execution of a node."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np
import pandas as pd

from bench.core.plan import CPU_PROVIDER
from bench.core.result import Notice
from bench.core.text import counted
from bench.explain.macs import COUNTED, count_macs
from bench.explain.reader import Event, Events
from bench.targets.node_placement import is_copy

SUFFIX = "_kernel_time"
COLUMNS = ["run", "node", "op_type", "provider", "timing", "thread", "start_ms", "total_ms", "self_ms", "macs"]
KERNEL_COLUMNS = ["run", "node", "kernel", "is_copy", "start_ms", "total_ms"]
CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
COMPILED = ("subgraph", "TRTKernel", "DmlFusedNode", "EPContext")
# ORT stops recording here, and before 1.32 does not say so in the file.
EVENT_CAP = 1_000_000


@dataclass(frozen=True)
class Profile:
    events: pd.DataFrame
    """`run` counts inferences from 0. `start_ms` and `total_ms` are the node's span on the host, and `host_ms` is that
    without the nodes inside an If or Loop. `self_ms` is the same, or its kernels' time where `timing` is `device`.
    """
    inferences: pd.DataFrame
    kernels: pd.DataFrame
    """What ran on a GPU, where ORT recorded it. `node` is empty for a copy of an input or an output."""
    warnings: list[Notice]


@dataclass
class _Rows:
    """The events of a file by kind, with times in microseconds."""

    nodes: list[tuple[object, ...]] = field(default_factory=list)
    runs: list[tuple[float, float, str]] = field(default_factory=list)
    kernels: list[tuple[int, str, float, float]] = field(default_factory=list)
    """Each starts with the row of the node that launched it, or -1."""
    capped: bool = False


def read_profile(path: Path) -> Profile:
    source = Events(path)
    rows = _gather(source)
    nodes, runs = _node_table(rows), sorted(rows.runs)
    nodes["run"] = _runs_of(nodes, runs)
    kernels = _kernel_table(rows, nodes, runs)
    outside = int((nodes["run"] < 0).sum())
    orphans = int(((kernels["node"] == "") & ~(kernels["is_copy"] & (kernels["run"] >= 0))).sum())
    nodes = nodes[nodes["run"] >= 0]
    found = {}
    if not source.whole:
        found["trace_cut"] = "The file is cut off. It was read up to its last complete event."
    if rows.capped:
        found["trace_capped"] = "ORT stopped recording at its limit of a million events. Trace fewer inferences."
    if outside:
        found["outside_inferences"] = f"Left out: {counted(outside, 'node event')} in no finished inference."
    if not runs:
        found["no_inferences"] = "The file has no finished inference, so all its nodes are counted as one."
    if orphans:
        left_out = counted(orphans, "GPU kernel")
        found["orphan_kernels"] = f"Not counted for any node: {left_out} of session start-up or of no known node."
    if (nodes["timing"] == "launch").any():
        meaning = "the host's time to queue a node, and not the time that it takes on the device"
        found["launch_times"] = f"Times marked `launch` are {meaning}."
    spans = [(number, ts / 1e3, dur / 1e3) for number, (ts, dur, _) in enumerate(runs)]
    return Profile(
        events=nodes.sort_values("start_ms", kind="stable")[[*COLUMNS, "host_ms"]].reset_index(drop=True),
        inferences=pd.DataFrame(spans, columns=["run", "start_ms", "total_ms"]),
        kernels=kernels[kernels["run"] >= 0].reset_index(drop=True),
        warnings=[Notice(code=code, message=message) for code, message in found.items()],
    )


def _gather(source: Events) -> _Rows:
    rows, latest = _Rows(), dict[str, int]()
    for count, event in enumerate(source, 1):
        args = event.args
        if event.cat == "Node" and event.name.endswith(SUFFIX) and event.dur >= 0:
            latest[event.name] = len(rows.nodes)
            name = event.name.removesuffix(SUFFIX) or f"{args.op_name}_{args.node_index}"
            words = (name, args.op_name, args.provider, _timing(args.provider, args.op_name), str(event.tid))
            macs = _macs(event) if args.op_name in COUNTED else 0
            rows.nodes.append((*map(intern, words), event.ts, event.dur, macs))
        elif event.name == "model_run":
            rows.runs.append((event.ts, event.dur, str(event.tid)))
        elif event.cat == "Kernel" and event.dur >= 0:
            # A kernel is listed after the node that launched it.
            rows.kernels.append((latest.get(args.parent_name, -1), intern(event.name), event.ts, event.dur))
        rows.capped |= count >= EVENT_CAP or event.name == "profile_truncated"
    return rows


def _node_table(rows: _Rows) -> pd.DataFrame:
    """Build the table of nodes, indexed by each one's position in `rows.nodes`."""
    device_us: dict[int, float] = defaultdict(float)
    for row, _, _, duration in rows.kernels:
        device_us[row] += duration
    device_us.pop(-1, None)
    nodes = pd.DataFrame(rows.nodes, columns=["node", "op_type", "provider", "timing", "thread", "ts", "dur", "macs"])
    nodes.loc[list(device_us), "timing"] = "device"
    nodes = nodes.astype({"ts": float, "dur": float, "macs": float})
    # ORT writes a node when it ends, so of two that start and end in the same microsecond the later row is the parent.
    nodes = nodes[::-1].sort_values(["thread", "ts", "dur"], ascending=[True, True, False], kind="stable")
    host_us = pd.Series(_self_times(nodes), index=nodes.index, dtype=float)
    self_us = pd.Series(device_us, dtype=float).reindex(nodes.index).fillna(host_us)
    times = {"start_ms": nodes["ts"], "total_ms": nodes["dur"], "self_ms": self_us, "host_ms": host_us}
    return nodes.assign(**{name: us / 1e3 for name, us in times.items()})


def _kernel_table(rows: _Rows, nodes: pd.DataFrame, runs: list[tuple[float, float, str]]) -> pd.DataFrame:
    """A kernel belongs to the inference of its node, and without a node to the one during which it starts."""
    kernels = pd.DataFrame(rows.kernels, columns=["row", "kernel", "ts", "dur"]).astype({"ts": float, "dur": float})
    parents = nodes[["run", "node"]].reindex(kernels["row"]).reset_index(drop=True)
    by_time = pd.Series(_runs_of(kernels.assign(thread=""), runs))
    return kernels.assign(
        run=parents["run"].fillna(by_time).astype(int),
        node=parents["node"].fillna(""),
        is_copy=np.array([is_copy(name) for name in kernels["kernel"]], dtype=bool),
        start_ms=kernels["ts"] / 1e3,
        total_ms=kernels["dur"] / 1e3,
    )[KERNEL_COLUMNS]


def _runs_of(nodes: pd.DataFrame, runs: list[tuple[float, float, str]]) -> np.ndarray:
    """The inference that each node lies in, or -1. Callers can overlap, so that of the node's own thread goes first."""
    if not runs:
        return np.zeros(len(nodes), dtype=int)
    starts, durations, threads = (np.array(column) for column in zip(*runs, strict=True))
    ts, found = nodes["ts"].to_numpy(), np.full(len(nodes), -1)
    for thread, rows in nodes.groupby("thread").indices.items():
        among = np.flatnonzero(threads == thread) if thread in threads else np.arange(len(runs))
        latest = np.searchsorted(starts[among], ts[rows], side="right") - 1
        inside = (latest >= 0) & (ts[rows] <= (starts + durations)[among[latest]])
        found[rows] = np.where(inside, among[latest], -1)
    return found


@lru_cache(maxsize=4096)
def _timing(provider: str, op_type: str) -> str:
    """ORT does not wait for a device, so what it times there is the launch. A compiled subgraph is one opaque node."""
    if provider in (CPU_PROVIDER, "", "XnnpackExecutionProvider", "DnnlExecutionProvider", "ACLExecutionProvider"):
        return "cpu"
    return "fused" if any(mark in op_type for mark in COMPILED) else "launch"


def _macs(event: Event) -> int | None:
    args = event.args
    return _macs_of(args.op_name, bytes(args.input_type_shape), bytes(args.output_type_shape))


@lru_cache(maxsize=4096)
def _macs_of(op_type: str, inputs: bytes, outputs: bytes) -> int | None:
    after = _shapes(outputs)
    macs = count_macs(op_type, _shapes(inputs), after[0] if after else None)
    return macs if macs is not None and 0 <= macs < 2**63 else None


def _shapes(typed: bytes) -> tuple[tuple[int, ...], ...]:
    try:
        return tuple(tuple(map(int, dims)) for entry in json.loads(typed) for dims in entry.values())
    except (ValueError, TypeError, AttributeError):  # Old releases give no shapes, or give them as text.
        return ()


def observed_nodes(path: Path) -> dict[str, dict[str, Any]]:
    """The shapes and costs that each node had when it last ran."""
    last = {e.name.removesuffix(SUFFIX): e for e in Events(path) if e.cat == "Node" and e.name.endswith(SUFFIX)}
    return {
        name: {
            "output_shapes": _shapes(bytes(event.args.output_type_shape)),
            "macs": _macs(event),
            "activation_bytes": int(event.args.output_size),
        }
        for name, event in last.items()
    }


def _self_times(nodes: pd.DataFrame) -> list[float]:
    """Subtract from each node the time of those inside it, which are found by nesting each thread's intervals."""
    own: list[float] = nodes["dur"].tolist()
    if not nodes["op_type"].isin(CONTROL_FLOW).any():
        return own
    parents: list[tuple[int, str, float]] = []
    columns = (nodes[name].tolist() for name in ("thread", "ts", "dur", "op_type"))
    for row, (thread, start, duration, op_type) in enumerate(zip(*columns, strict=True)):
        while parents and (parents[-1][1] != thread or start >= parents[-1][2]):
            parents.pop()
        if parents:
            own[parents[-1][0]] = max(0, own[parents[-1][0]] - duration)
        if op_type in CONTROL_FLOW:
            parents.append((row, thread, start + duration))
    return own
