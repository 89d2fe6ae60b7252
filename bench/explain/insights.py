"""Findings about where the time of a model's nodes goes, each with its figures."""

import re
from collections.abc import Collection, Iterator

import pandas as pd

from bench.core.errors import first_few
from bench.core.metric import figure, times
from bench.core.result import Finding
from bench.core.text import counted
from bench.explain.tables import BETWEEN_CALLS, is_comparable, time_by_model
from bench.targets.node_placement import is_copy

# A share of the whole time, below which an operator is not worth a finding.
NOTABLE = 0.05
# Operators that are left only where ORT did not recognize the pattern around them.
UNFUSED = {
    "GELU": ({"Erf"}, "Export it with opset 20, where Gelu is one operator."),
    "Layer normalization": ({"ReduceMean", "Sqrt", "Div"}, "Export it with opset 17 or later."),
    "Batch normalization": (
        {"BatchNormalization", "Conv"},
        "Export it in eval mode, so that it folds into the convolution.",
    ),
    "Attention": ({"Softmax", "Transpose", "MatMul"}, "The option `rewrite: fused` tries ORT's own fusions."),
}
# The options that do what those remedies say.
REMEDY_OPTIONS = {"Attention": "fused", "Layer normalization": "opset"}


def insights(
    nodes: pd.DataFrame,
    one_thread: pd.DataFrame | None,
    threads: int,
    peak_gflops: float | None,
    measured: Collection[str] = (),
) -> list[Finding]:
    """`one_thread` is the same model on one thread, where `nodes` had several.

    `measured` are the remedies that the run has timed and found no gain in, or has taken already. They are not advised.
    """
    nodes = nodes[is_comparable(nodes)]
    op_ms = nodes.groupby("op_type")["self_ms"].sum().sort_values(ascending=False)
    if not op_ms.sum():
        return []
    found = list(_copies(nodes, op_ms))
    # A trace does not show the computation behind a launch or inside a compiled subgraph.
    if nodes.loc[nodes["timing"].isin(["cpu", "device"]), "self_ms"].sum() > op_ms.sum() / 2:
        dominant = _dominant(nodes, op_ms, peak_gflops, measured)
        found = [*dominant, *_scaling(op_ms, one_thread, threads, measured), *_unfused(op_ms, measured), *found]
    return found


def insights_by_model(
    nodes: pd.DataFrame, gap_ms: float, peak_gflops: float | None, measured: Collection[str] = ()
) -> list[Finding]:
    """Give findings for several models, and then for the slowest. `gap_ms` is the time between their calls."""
    model_ms = time_by_model(nodes, gap_ms)
    if not model_ms.sum():
        return []
    shares = ", ".join(f"{name} ({ms / model_ms.sum():.0%})" for name, ms in model_ms.items())
    first = model_ms.drop(BETWEEN_CALLS, errors="ignore").index[0]
    own = insights(nodes[nodes["model"] == first], None, 1, peak_gflops, measured)
    whole = Finding(
        code="dominant_models", cause=f"A request's time goes to {shares}.", remedy=f"Optimize {first} first."
    )
    return [whole, *(each.replace(cause=f"{first}: {each.cause}") for each in own)]


def _dominant(
    nodes: pd.DataFrame, op_ms: pd.Series, peak_gflops: float | None, measured: Collection[str]
) -> Iterator[Finding]:
    top = op_ms.head(3)[lambda own: own >= NOTABLE * op_ms.sum()]
    if top.empty:
        return
    cause = f"Most node time goes to {', '.join(f'{name} ({ms / op_ms.sum():.0%})' for name, ms in top.items())}."
    elsewhere = "" if "provider" in measured else ", or another provider,"
    remedy = f"A change to the model{elsewhere} may shorten that."
    rated = nodes[(nodes["op_type"] == top.index[0]) & nodes["gflops"].notna()]
    if not rated.empty:
        rate = 2e-6 * rated["macs"].sum() / rated["self_ms"].sum()
        against = f", where a large float MatMul reaches {figure(peak_gflops)} here" if peak_gflops else ""
        cause += f" {top.index[0]} runs at {figure(rate)} GFLOP/s{against}."
        if peak_gflops and rate > peak_gflops and re.search("Quant|Integer|^Q|NBits", top.index[0]):
            remedy = "That is faster than float arithmetic can run here, so only a smaller model will help much more."
        elif peak_gflops and rate > 0.6 * peak_gflops:
            lower = "" if "int8" in measured else ", or lower precision"
            remedy = f"That is near the machine's limit, so only less work helps: a smaller model{lower}."
        elif peak_gflops:
            remedy = "Its nodes are too small or too memory-bound to keep the cores busy."
            if untested := [name for name in ("batching", "replicas") if name not in measured]:
                remedy += f" Try {' or '.join(untested)}."
    yield Finding(code="dominant_operators", cause=cause, remedy=remedy)


def _scaling(
    op_ms: pd.Series, one_thread: pd.DataFrame | None, threads: int, measured: Collection[str]
) -> Iterator[Finding]:
    if one_thread is None or threads < 2:
        return
    gains = (one_thread.groupby("op_type")["self_ms"].sum() / op_ms[op_ms >= NOTABLE * op_ms.sum()]).dropna()
    if not (flat := gains[gains < 1 + 0.25 * (threads - 1)]).empty:
        listed = ", ".join(f"{name} {times(gain)}x" for name, gain in flat.items())
        share = op_ms[flat.index].sum() / op_ms.sum()
        cause = f"{share:.0%} of the node time gains little from {threads} threads over one: {listed}."
        remedy = "Under load, several replicas with fewer threads each may serve more requests."
        yield Finding(code="poor_scaling", cause=cause, remedy="" if "replicas" in measured else remedy)


def _unfused(op_ms: pd.Series, measured: Collection[str]) -> Iterator[Finding]:
    for pattern, (parts, remedy) in UNFUSED.items():
        if parts <= set(op_ms.index):
            loose = sorted(parts - {"MatMul", "Conv"})
            share = op_ms[loose].sum() / op_ms.sum()
            if share >= NOTABLE / 5:
                cause = f"{pattern} seems not to be fused: {share:.0%} of the node time is in {', '.join(loose)}."
                is_measured = REMEDY_OPTIONS.get(pattern) in measured
                yield Finding(code="not_fused", cause=cause, remedy="" if is_measured else remedy)


def _copies(nodes: pd.DataFrame, op_ms: pd.Series) -> Iterator[Finding]:
    copies = nodes[nodes["op_type"].map(is_copy)]
    if copies.empty:
        return
    count, share = max(1, round(copies["calls"].sum())), copies["self_ms"].sum() / op_ms.sum()
    cause = f"Each inference makes {counted(count, 'copy', 'copies')} between devices, in {share:.0%} of the node time."
    if on_cpu := first_few(nodes.loc[nodes["timing"] == "cpu", "op_type"].unique()):
        cause += f" The CPU runs {on_cpu}."
    remedy = "Replace the operators that run on the CPU, or fix the shapes that they compute."
    yield Finding(code="device_copies", cause=cause, remedy=remedy)
