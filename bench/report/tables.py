"""The data behind each chart."""

import numpy as np
import pandas as pd

from bench.core.metric import figure
from bench.explain.tables import time_by_model
from bench.report import words
from bench.store.run import RunFolder

SHARES = np.concatenate([np.arange(0.01, 0.99, 0.01), [0.99, 0.995, 0.999]])
TOP_OPERATORS = 12


def titles(run: RunFolder) -> dict[str, str]:
    """What to call each confirmed candidate, in the order in which to show them."""
    if run.result is None:
        return {}
    named = {measured.name: title for title, measured in words.compared(run.result).items()}
    return named | {finalist.name: finalist.name for finalist in run.result.finalists if finalist.name not in named}


def screened(run: RunFolder) -> pd.DataFrame:
    trials = run.trials[run.trials["ratio"].notna() & run.trials["cause"].isna()]
    return trials.astype({"gain": float})


def latency_quantiles(run: RunFolder) -> pd.DataFrame:
    """Of the confirmed calls. Overload has no latency, and no share is shown that few calls lie beyond."""
    result, rows = run.result, []
    if result:
        calls = run.samples_of(result.race).query("stage == 'confirm'")
        held = {measured.name for measured in (result.baseline, *result.finalists) if not measured.overloaded}
        for name, title in titles(run).items():
            own = calls.loc[calls["name"] == name, "latency_ms"]
            shares = SHARES[(1 - SHARES) * len(own) >= 2] if name in held else SHARES[:0]
            rows += [(title, 100 * share, value) for share, value in zip(shares, own.quantile(shares), strict=True)]
    return pd.DataFrame(rows, columns=["title", "percent", "latency_ms"])


def operator_times(run: RunFolder) -> pd.DataFrame:
    """The slowest operators of the baseline and the best, and the sum of the others."""
    shown = dict(list(titles(run).items())[:2])
    table = run.operators[run.operators["name"].isin(shown)]
    kinds = {"launch": " (launch only)", "fused": " (compiled subgraph)"}
    operators = table["op_type"] + table["timing"].map(kinds).fillna("")
    operators = table["model"] + ": " + operators if "model" in table else operators
    table = table.assign(title=table["name"].map(shown), operator=operators)
    top = table.groupby("operator")["self_ms"].max().nlargest(TOP_OPERATORS).index
    order = pd.CategoricalDtype([*top, "all others"], ordered=True)
    table = table.assign(operator=table["operator"].where(table["operator"].isin(top), "all others").astype(order))
    return table.groupby(["operator", "title"], observed=True)["self_ms"].sum().reset_index()


def model_times(run: RunFolder) -> dict[str, dict[str, float]]:
    """Where a request's time goes, in the baseline and the best."""
    shown, nodes = list(titles(run).items())[:2], run.profile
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
    nodes = run.profile[(run.profile["name"] == (shown and shown.name)) & run.profile["gflops"].notna()]
    columns = (nodes[name].head(TOP_OPERATORS) for name in ("node", "op_type", "self_ms", "gflops"))
    return [
        [node, op_type, figure(ms), figure(rate), f"{rate / peak:.0%}" if peak else "-"]
        for node, op_type, ms, rate in zip(*columns, strict=True)
    ]
