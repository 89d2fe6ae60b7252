"""Operators' times come from processes under the profiler, and a call's time from others. This makes them agree."""

from collections.abc import Iterable

import pandas as pd

from bench.core.metric import Metric
from bench.core.result import Metrics


def profile_scale(sides: Iterable[tuple[pd.DataFrame, Metrics]]) -> float:
    """The factor that fits the nodes of each side into its measured call.

    All sides get one factor, so an operator that has not changed shows no change. It is at most 1, since a call also
    spends time outside its nodes.
    """
    factors = [1.0]
    for nodes, metrics in sides:
        measured, profiled_ms = metrics.of(Metric.LATENCY_P50), float(nodes["self_ms"].sum()) if len(nodes) else 0.0
        if measured and profiled_ms:
            factors.append(measured.value / profiled_ms)
    return min(factors)


def scaled(nodes: pd.DataFrame, factor: float) -> pd.DataFrame:
    return nodes.assign(self_ms=nodes["self_ms"] * factor) if len(nodes) else nodes
