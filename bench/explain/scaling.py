"""Operators' times come from processes under the profiler, and a call's time from others. This makes them agree."""

from collections.abc import Callable, Iterable

import pandas as pd

from bench.core.metric import Metric
from bench.core.result import Measured, Metrics, Result

# Factors that are this close are taken as one.
ALIKE = 1.1


def explained(result: Result) -> list[Measured]:
    """The candidates whose operators are set side by side: the baseline, and the answer or else a rival."""
    others = (each for each in (result.best, result.nearest, *result.finalists) if each)
    rivals = [each for each in others if each.name != result.baseline.name]
    return [result.baseline, *rivals[:1]]


def scales_of_result(result: Result, nodes_of: Callable[[str], pd.DataFrame], gap_ms: float) -> dict[str, float]:
    """Return the factors of the explained candidates, by their names."""
    sides = {each.name: (nodes_of(each.name), each.metrics) for each in explained(result)}
    return dict(zip(sides, profile_scales(sides.values(), gap_ms), strict=True))


def profile_scales(sides: Iterable[tuple[pd.DataFrame, Metrics]], gap_ms: float = 0.0) -> list[float]:
    """Return for each side the factor that fits its nodes into its measured request, less `gap_ms` between calls.

    A factor is at most 1, since a call also spends time outside its nodes. Sides that the profiler slowed alike get the
    same one, so that an operator that has not changed shows no change. Other sides cannot share one, or the operators
    of the faster side could add up to more than those of the slower.
    """
    factors = []
    for nodes, metrics in sides:
        measured, profiled_ms = metrics.of(Metric.LATENCY_P50), float(nodes["self_ms"].sum()) if len(nodes) else 0.0
        in_calls_ms = measured.value - gap_ms if measured else 0.0
        factors.append(in_calls_ms / profiled_ms if 0 < in_calls_ms < profiled_ms else 1.0)
    if factors and max(factors) <= ALIKE * min(factors):
        return [min(factors)] * len(factors)
    return factors


def scaled(nodes: pd.DataFrame, factor: "float | pd.Series[float]") -> pd.DataFrame:
    if nodes.empty:
        return nodes
    return nodes.assign(self_ms=nodes["self_ms"] * factor, gflops=nodes["gflops"] / factor)
