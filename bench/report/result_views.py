"""The confirmed result from several sides: the data of its charts and tables."""

from typing import Any

import pandas as pd

from bench.core.interval import Interval
from bench.core.machine import Machine, group
from bench.core.metric import Metric, figure
from bench.core.plan import Plan
from bench.core.result import Measured
from bench.report import words
from bench.store.run import RunFolder

MOST_NODES = 12
Bars = dict[str, dict[str, Interval]]
"""Each series' intervals, by the label of their row."""


def tails(columns: dict[str, Measured]) -> Bars:
    return {
        title: {m.label: own for m in Metric if m.is_latency and (own := each.metrics.of(m))}
        for title, each in columns.items()
    }


def shapes(columns: dict[str, Measured], metric: Metric = Metric.LATENCY_P50) -> Bars:
    medians = {title: {label: own.of(metric) for label, own in each.shapes.items()} for title, each in columns.items()}
    return {title: {label: median for label, median in own.items() if median} for title, own in medians.items()}


def provider_rows(run: RunFolder) -> list[list[str]]:
    """With each one's best screened gain, and where its nodes ran."""
    rows = []
    for name, status in run.record.providers.items():
        if status.is_absent:
            continue
        own = [t for t in run.trial_records if t.config["provider"] == name and t.ratio and not t.cause]
        best = min(own, key=lambda trial: trial.ratio or 0, default=None)
        about = [status.reason or status.runtime or ""]
        if best and best.placement:
            about.append("Nodes: " + ", ".join(f"{count} on {owner}" for owner, count in best.placement.nodes.items()))
        rows.append([name, status.status, words.outcome(best) if best else "-", ". ".join(about)])
    return rows


def node_rows(run: RunFolder, columns: dict[str, Measured]) -> list[list[str]]:
    """The slowest nodes, with their time on each side. A fusion shows as a node that one side lacks."""
    sides = [each.name for each in columns.values()]
    own = run.profile[run.profile["name"].isin(sides)]
    table = own.pivot_table(index=["node", "op_type"], columns="name", values="self_ms", aggfunc="sum")
    table = table.reindex(columns=sides).loc[table.max(axis=1).nlargest(MOST_NODES).index]
    cells = [["-" if pd.isna(ms) else figure(ms) for ms in row] for row in table.to_numpy()]
    return [[*names, *row] for names, row in zip(table.index, cells, strict=True)]


def topology(machine: Machine, plan: Plan | None) -> list[dict[str, Any]]:
    """NUMA nodes of cache domains of cores of CPUs, each with the replicas that may run on it."""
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
