"""The data behind the charts and tables of a run's page."""

from typing import Any

import numpy as np
import pandas as pd

from bench.core.interval import Interval
from bench.core.machine import Machine, group
from bench.core.metric import Metric, figure
from bench.core.plan import Plan
from bench.core.result import Measured
from bench.explain.scaling import scaled, scales_of_result
from bench.explain.tables import time_by_model
from bench.report import words
from bench.store.run import RunFolder

SHARES = np.concatenate([np.arange(0.01, 0.99, 0.01), [0.99, 0.995, 0.999]])
TOP_OPERATORS = 12
Bars = dict[str, dict[str, Interval]]
"""Each series' intervals, by the label of their row."""


def titles(run: RunFolder) -> dict[str, str]:
    """What to call each confirmed candidate, in the order in which to show them."""
    if run.result is None:
        return {}
    named = {measured.name: title for title, measured in words.compared(run.result).items()}
    return named | {finalist.name: finalist.name for finalist in run.result.finalists if finalist.name not in named}


def latency_quantiles(run: RunFolder) -> pd.DataFrame:
    """Tabulate the quantiles of confirmed calls, except under overload and where few calls lie beyond one."""
    rows = []
    if result := run.result:
        calls = run.samples_of(result.race).query("stage == 'confirm'")
        held = {measured.name for measured in (result.baseline, *result.finalists) if not measured.overloaded}
        for name, title in titles(run).items():
            own = calls.loc[calls["name"] == name, "latency_ms"]
            shares = SHARES[(1 - SHARES) * len(own) >= 2] if name in held else SHARES[:0]
            rows += [(title, 100 * share, value) for share, value in zip(shares, own.quantile(shares), strict=True)]
    return pd.DataFrame(rows, columns=["title", "percent", "latency_ms"])


def scales_of_profile(run: RunFolder) -> dict[str, float]:
    """The factors of the two candidates whose operators are shown, by their names."""
    if run.result is None:
        return {}
    return scales_of_result(run.result, lambda name: run.profile[run.profile["name"] == name], run.workload.gap_ms)


def _fitted(run: RunFolder, table: pd.DataFrame) -> pd.DataFrame:
    """Take those candidates' rows of a table of nodes or operators, and scale them to the measured calls."""
    scales = scales_of_profile(run)
    own = table[table["name"].isin(scales)]
    return scaled(own, own["name"].map(scales).astype(float))


def operator_times(run: RunFolder) -> pd.DataFrame:
    """The slowest operators of the baseline and the best, and the sum of the others."""
    table = _fitted(run, run.operators)
    kinds = {"launch": " (launch only)", "fused": " (compiled subgraph)"}
    operators = table["op_type"] + table["timing"].map(kinds).fillna("")
    operators = table["model"] + ": " + operators if "model" in table else operators
    table = table.assign(title=table["name"].map(titles(run)), operator=operators)
    top = table.groupby("operator")["self_ms"].max().nlargest(TOP_OPERATORS).index
    order = pd.CategoricalDtype([*top, "all others"], ordered=True)
    table = table.assign(operator=table["operator"].where(table["operator"].isin(top), "all others").astype(order))
    return table.groupby(["operator", "title"], observed=True)["self_ms"].sum().reset_index()


def model_times(run: RunFolder) -> dict[str, dict[str, float]]:
    """Where a request's time goes, in the baseline and the best."""
    shown, nodes = list(titles(run).items())[:2], _fitted(run, run.profile)
    return {title: dict(time_by_model(nodes[nodes["name"] == name], run.workload.gap_ms)) for name, title in shown}


def speed_and_accuracy(run: RunFolder) -> tuple[pd.DataFrame, str, float | None]:
    """The lossy trials by the first figure that the gate limits, that figure's label, and its limit."""
    gate = run.record.gate
    limits = next(iter(gate.models.values()), gate).model_dump() if gate else {}
    figures = {
        "max_perplexity_rise": ("perplexity_rise", "rise in perplexity (share)"),
        "min_cosine": ("worst_cosine", "worst cosine"),
        "max_error": ("max_error", "largest error"),
        "min_top1": ("top1", "top-1 agreement (share)"),
        "min_detections": ("detections", "detection F1"),
        "min_neighbors": ("neighbors", "neighbour overlap (share)"),
        "max_drop": ("metric_drop", "drop in the metric"),
    }
    key = next((key for key in figures if limits.get(key) is not None), "min_cosine")
    field, label = figures[key]
    rows = [
        (t.number, words.changes(t), t.gain, getattr(t.accuracy, field), bool(t.cause))
        for t in run.trial_records
        if t.accuracy and t.ratio and getattr(t.accuracy, field) is not None
    ]
    return pd.DataFrame(rows, columns=["number", "changes", "gain", "accuracy", "rejected"]), label, limits.get(key)


def rate_rows(run: RunFolder) -> list[list[str]]:
    """The slowest nodes whose arithmetic is known, against the machine's measured peak."""
    shown, peak = run.best or run.baseline, run.record.peak_gflops
    nodes = _fitted(run, run.profile)
    nodes = nodes[(nodes["name"] == (shown.name if shown else None)) & nodes["gflops"].notna()]
    columns = (nodes[name].head(TOP_OPERATORS) for name in ("node", "op_type", "gflops"))
    return [
        [node, op_type, figure(rate), f"{rate / peak:.0%}" if peak else "-"]
        for node, op_type, rate in zip(*columns, strict=True)
    ]


def tails(columns: dict[str, Measured]) -> Bars:
    return {
        title: {m.label: own for m in Metric if m.is_latency and (own := each.metrics.of(m))}
        for title, each in columns.items()
    }


def shapes(columns: dict[str, Measured], metric: Metric = Metric.LATENCY_P50) -> Bars:
    medians = {title: {label: own.of(metric) for label, own in each.shapes.items()} for title, each in columns.items()}
    return {title: {label: median for label, median in own.items() if median} for title, own in medians.items()}


def provider_rows(run: RunFolder) -> tuple[list[list[str]], list[list[str | None]]]:
    """Return the rows of this machine's providers, with their best screened gains, and those of the absent ones."""
    rows, absent = [], []
    for name, status in run.record.providers.items():
        if status.is_absent:
            absent.append([name, status.reason])
            continue
        own = [t for t in run.trial_records if t.config["provider"] == name and t.ratio and not t.cause]
        best = min(own, key=lambda trial: trial.ratio or 0, default=None)
        about = [status.reason or status.runtime or ""]
        if best and best.placement:
            about.append("Nodes: " + ", ".join(f"{count} on {owner}" for owner, count in best.placement.nodes.items()))
        rows.append([name, status.status, words.outcome(best) if best else "-", ". ".join(about)])
    return rows, absent


def node_rows(run: RunFolder, columns: dict[str, Measured]) -> list[list[str]]:
    """The slowest nodes, with their time on each side. A fusion shows as a node that one side lacks."""
    sides = [each.name for each in columns.values()]
    own = _fitted(run, run.profile).query("name in @sides")
    table = own.pivot_table(index=["node", "op_type"], columns="name", values="self_ms", aggfunc="sum")
    table = table.reindex(columns=sides).loc[table.max(axis=1).nlargest(TOP_OPERATORS).index]
    cells = [["-" if pd.isna(ms) else figure(ms) for ms in row] for row in table.to_numpy()]
    return [[*names, *row] for names, row in zip(table.index, cells, strict=True)]


def topology(machine: Machine, plan: Plan | None) -> list[dict[str, Any]]:
    """Nest the CPUs in cores, cache domains and NUMA nodes, each with the replicas that may run on it."""
    replicas = plan.launch.replicas if plan else ()

    def cpu_view(cpu: Any) -> dict[str, Any]:
        own = [number for number, replica in enumerate(replicas) if cpu.id in replica.cpus]
        return {"id": cpu.id, "allowed": cpu.id in machine.allowed, "efficiency": not cpu.performance, "replicas": own}

    return [
        {
            "title": f"socket {node[0].socket}, node {node[0].node}",
            "memory": [n for n, own in enumerate(replicas) if own.memory and node[0].node in own.memory.nodes],
            "caches": [
                [[*map(cpu_view, core)] for core in group(cache, lambda cpu: cpu.core)]
                for cache in group(node, lambda cpu: cpu.cache)
            ],
        }
        for node in group(machine.cpus, lambda cpu: (cpu.socket, cpu.node))
    ]
