"""Read an ORT profile into one row for each execution of a node."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np
import pandas as pd

from bench.core.plan import CPU_PROVIDER
from bench.core.result import Notice
from bench.trace.macs import COUNTED, count_macs
from bench.trace.reader import Event, Events

SUFFIX = "_kernel_time"
COLUMNS = ["run", "node", "op_type", "provider", "timing", "thread", "start_ms", "total_ms", "self_ms", "macs"]
CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
COMPILED = ("subgraph", "TRTKernel", "DmlFusedNode", "EPContext")
# ORT stops recording here, and before 1.32 does not say so in the file.
EVENT_CAP = 1_000_000


@dataclass(frozen=True)
class Profile:
    events: pd.DataFrame
    """`run` counts inferences from 0. `self_ms` leaves out the nodes inside an If or Loop, which have rows too."""
    inferences: pd.DataFrame
    warnings: list[Notice]


def read_profile(path: Path) -> Profile:
    source = Events(path)
    nodes, runs, orphans, capped = _gather(source)
    whole = source.whole
    nodes["run"] = _runs_of(nodes, runs) if runs else 0
    outside = int((nodes["run"] < 0).sum())
    nodes = nodes[nodes["run"] >= 0]
    flags = {
        "trace_cut": not whole and "The file does not end as JSON should. It was read as far as it is whole.",
        "trace_capped": capped and "ORT stopped recording at its limit of a million events. Trace fewer inferences.",
        "outside_inferences": outside and f"{outside} node events lie in no finished inference, and were left out.",
        "no_inferences": not runs and "No inference in it has finished, so all its nodes count as one.",
        "orphan_kernels": orphans and f"{orphans} GPU kernels belong to no node or to start-up, and were left out.",
        "launch_times": (nodes["timing"] == "launch").any()
        and "ORT does not wait for a GPU, so times marked `launch` are not the device's. Use Nsight for those.",
    }
    return Profile(
        events=nodes.sort_values("start_ms", kind="stable")[COLUMNS].reset_index(drop=True),
        inferences=pd.DataFrame(
            [(n, ts / 1e3, dur / 1e3) for n, (ts, dur, _) in enumerate(runs)], columns=["run", "start_ms", "total_ms"]
        ),
        warnings=[Notice(code=code, message=str(message)) for code, message in flags.items() if message],
    )


def _gather(source: Events) -> tuple[pd.DataFrame, list[tuple[float, float, str]], int, bool]:
    """The nodes, the inferences, the number of GPU kernels without a node, and whether ORT stopped recording."""
    rows: list[tuple[object, ...]] = []
    runs, orphans, capped = [], 0, False
    device_us: dict[int, float] = {}
    latest: dict[str, int] = {}
    for count, event in enumerate(source, 1):
        args = event.args
        if event.cat == "Node" and event.name.endswith(SUFFIX) and event.dur >= 0:
            latest[event.name] = len(rows)
            name = event.name.removesuffix(SUFFIX) or f"{args.op_name}_{args.node_index}"
            words = (name, args.op_name, args.provider, _timing(args.provider, args.op_name), str(event.tid))
            rows.append((*map(intern, words), event.ts, event.dur, _macs(event) if args.op_name in COUNTED else 0))
        elif event.name == "model_run":
            runs.append((event.ts, event.dur, str(event.tid)))
        elif event.cat == "Kernel" and args.parent_name in latest:
            # A kernel is listed after the node that launched it.
            row = latest[args.parent_name]
            device_us[row] = device_us.get(row, 0.0) + event.dur
        else:
            orphans += event.cat == "Kernel"
            capped |= event.name == "profile_truncated"
        capped |= count >= EVENT_CAP
    nodes = pd.DataFrame(rows, columns=["node", "op_type", "provider", "timing", "thread", "ts", "dur", "macs"])
    nodes.loc[list(device_us), "timing"] = "device"
    return _timed(nodes.astype({"ts": float, "dur": float, "macs": float}), device_us), sorted(runs), orphans, capped


def _timed(nodes: pd.DataFrame, device_us: dict[int, float]) -> pd.DataFrame:
    # ORT writes a node when it ends, so of two that start and end in the same microsecond the later row is the parent.
    nodes = nodes[::-1].sort_values(["thread", "ts", "dur"], ascending=[True, True, False], kind="stable")
    self_us = pd.Series(_self_times(nodes), index=nodes.index, dtype=float)
    self_us.update(pd.Series(device_us, dtype=float))
    return nodes.assign(start_ms=nodes["ts"] / 1e3, total_ms=nodes["dur"] / 1e3, self_ms=self_us / 1e3)


def _runs_of(nodes: pd.DataFrame, runs: list[tuple[float, float, str]]) -> np.ndarray:
    """The inference that each node lies in, or -1. Callers can overlap, so that of the node's own thread goes first."""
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
    """The trace names no parents, so they are found by nesting the intervals of each thread."""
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
