"""A few plain findings from node tables, each with its evidence."""

import re
from collections.abc import Iterator

import pandas as pd

from bench.core.metric import figure
from bench.core.result import Finding
from bench.trace.tables import BETWEEN_CALLS, time_by_model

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


def insights(
    nodes: pd.DataFrame, one_thread: pd.DataFrame | None, threads: int, peak_gflops: float | None
) -> list[Finding]:
    """`one_thread` is the same model on one thread, where `nodes` had several."""
    times = nodes.groupby("op_type")["self_ms"].sum().sort_values(ascending=False)
    if not times.sum():
        return []
    found = list(_copies(nodes, times))
    # Of a launch or a compiled subgraph, the trace knows nothing more.
    if nodes.loc[nodes["timing"].isin(["cpu", "device"]), "self_ms"].sum() > times.sum() / 2:
        found = [*_dominant(nodes, times, peak_gflops), *_scaling(times, one_thread, threads), *_unfused(times), *found]
    return found


def insights_by_model(nodes: pd.DataFrame, gap_ms: float, peak_gflops: float | None) -> list[Finding]:
    """Of a request with several models, and then of the costliest. `gap_ms` lies between its calls."""
    times = time_by_model(nodes, gap_ms)
    if not times.sum():
        return []
    shares, first = (
        ", ".join(f"{name} ({ms / times.sum():.0%})" for name, ms in times.items()),
        times.drop(BETWEEN_CALLS, errors="ignore").index[0],
    )
    own = insights(nodes[nodes["model"] == first], None, 1, peak_gflops)
    whole = Finding(
        code="dominant_models",
        cause=f"A request's time goes to {shares}.",
        remedy=f"Most is to be gained in {first}.",
    )
    return [whole, *(each.replace(cause=f"{first}: {each.cause}") for each in own)]


def _dominant(nodes: pd.DataFrame, times: pd.Series, peak_gflops: float | None) -> Iterator[Finding]:
    top = times.head(3)[lambda own: own >= NOTABLE * times.sum()]
    if top.empty:
        return
    cause = f"Most time goes to {', '.join(f'{name} ({ms / times.sum():.0%})' for name, ms in top.items())}."
    remedy = "Only a change to the model, or another provider, will shorten that."
    rated = nodes[(nodes["op_type"] == top.index[0]) & nodes["gflops"].notna()]
    if not rated.empty:
        rate = 2e-6 * rated["macs"].sum() / rated["self_ms"].sum()
        against = f", where a large float MatMul reaches {figure(peak_gflops)} here" if peak_gflops else ""
        cause += f" {top.index[0]} runs at {figure(rate)} GFLOP/s{against}."
        if peak_gflops and rate > peak_gflops and re.search("Quant|Integer|^Q|NBits", top.index[0]):
            remedy = "That is beyond what floats can do here, so only a smaller model will help much more."
        elif peak_gflops and rate > 0.6 * peak_gflops:
            remedy = "That is near the machine's limit, so only less work helps: a smaller model, or lower precision."
        elif peak_gflops:
            remedy = "Its nodes are too small or too memory-bound to fill the machine. Batching or replicas may."
    yield Finding(code="dominant_operators", cause=cause, remedy=remedy)


def _scaling(times: pd.Series, one_thread: pd.DataFrame | None, threads: int) -> Iterator[Finding]:
    if one_thread is None or threads < 2:
        return
    gains = (one_thread.groupby("op_type")["self_ms"].sum() / times[times >= NOTABLE * times.sum()]).dropna()
    if not (flat := gains[gains < 1 + 0.25 * (threads - 1)]).empty:
        listed = ", ".join(f"{name} {gain:.1f}x" for name, gain in flat.items())
        share = times[flat.index].sum() / times.sum()
        cause = f"These gain little from {threads} threads over one: {listed}. They take {share:.0%} of the time."
        yield Finding(code="poor_scaling", cause=cause, remedy="Under load, several narrow replicas will serve more.")


def _unfused(times: pd.Series) -> Iterator[Finding]:
    for pattern, (parts, remedy) in UNFUSED.items():
        if parts <= set(times.index):
            loose = sorted(parts - {"MatMul", "Conv"})
            share = times[loose].sum() / times.sum()
            if share >= NOTABLE / 5:
                cause = f"{pattern} seems not to be fused: {', '.join(loose)} run apart, in {share:.0%} of the time."
                yield Finding(code="not_fused", cause=cause, remedy=remedy)


def _copies(nodes: pd.DataFrame, times: pd.Series) -> Iterator[Finding]:
    copies = nodes[nodes["op_type"].str.startswith("Memcpy")]
    if not copies.empty:
        fallen = nodes.loc[nodes["timing"] == "cpu", "op_type"].unique()
        cause = (
            f"Each inference makes {copies['calls'].sum():g} copies between devices, in "
            f"{copies['self_ms'].sum() / times.sum():.0%} of the traced time, "
            f"because {', '.join(fallen[:5])} run on the CPU."
        )
        yield Finding(
            code="device_copies", cause=cause, remedy="Replace those operators, or fix the shapes that they compute."
        )
