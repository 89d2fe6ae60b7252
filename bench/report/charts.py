"""Draw the charts. Plotly reads some HTML in labels, so a user's text is escaped."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from textwrap import wrap
from typing import TYPE_CHECKING, Any

import plotly.graph_objects as go

from bench.core.interval import Interval
from bench.core.metric import Metric, figure, times
from bench.core.result import Capacity
from bench.core.text import printable
from bench.report import words

if TYPE_CHECKING:
    import pandas as pd  # Slow to import, and the page of a history needs none of it.

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#7f7f7f"
DOTTED = {"color": GREY, "dash": "dot", "width": 1}
# In characters: a phone has room for this many.
HOVER_WIDTH = 36
GAIN_AXIS = "gain over the baseline (x)"


def empty_figure(x: str, y: str, height: int = 340) -> go.Figure:
    axis = {"gridcolor": "rgba(128,128,128,0.2)", "zeroline": False, "automargin": True}
    return go.Figure(
        layout={
            "template": "none",
            "height": height,
            "colorway": COLOURS,
            "margin": {"l": 10, "r": 10, "t": 42, "b": 10},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "showlegend": True,
            "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0},
            "xaxis": {"title": {"text": x, "standoff": 8}, **axis},
            "yaxis": {"title": {"text": y, "standoff": 8}, **axis},
        }
    )


def error_bars(intervals: Collection[Interval], **style: object) -> dict[str, object]:
    return {"array": [i.high - i.value for i in intervals], "arrayminus": [i.value - i.low for i in intervals], **style}


def scale_for(values: Collection[float]) -> str:
    """The type of an axis. Values that span a factor of 8 would crowd together on a linear one."""
    return "log" if values and 0 < 8 * min(values) <= max(values) else "linear"


def label(text: object) -> str:
    return escape(printable(str(text)), quote=False)


def hover(points: Iterable[Iterable[str]]) -> dict[str, object]:
    """The arguments of a trace that shows these lines over each of its points."""
    texts = [[label(part) for line in lines for part in wrap(line, HOVER_WIDTH)] for lines in points]
    return {"hovertext": [*map("<br>".join, texts)], "hoverinfo": "text"}


def _trial_points(trials: pd.DataFrame, x: str, y: str, texts: Iterable[str], name: str, **marker: Any) -> go.Scatter:
    """Make a marker for each trial, whose hover text has its summary and its options."""
    lines = [
        [f"trial {number}: {summary}", *(changes or "the baseline").split(", ")]
        for number, changes, summary in zip(trials["number"], trials["changes"], texts, strict=True)
    ]
    style = {"mode": "markers", "marker": {"size": 10, **marker}, **hover(lines)}
    return go.Scatter(x=trials[x].tolist(), y=trials[y].tolist(), name=name, **style)


def bars(series: Mapping[str, Mapping[str, Interval] | Mapping[str, float]], axis: str) -> go.Figure:
    """Draw a group of bars for each row name. The baseline's series, or the old side's, is grey."""
    rows = [label(name) for name in dict.fromkeys(name for own in series.values() for name in own)]
    drawing = empty_figure(axis, "", height=110 + (14 * len(series) + 12) * len(rows))
    for title, own in series.items():
        values = [each.value if isinstance(each, Interval) else each for each in own.values()]
        errors = error_bars([each for each in own.values() if isinstance(each, Interval)], color=COLOURS[1])
        said = [words.interval(each) if isinstance(each, Interval) else figure(each) for each in own.values()]
        side = f", {title}" if len(series) > 1 else ""
        style = hover([name + side, f"{axis}: {text}"] for name, text in zip(own, said, strict=True))
        style["marker_color"] = GREY if title in ("baseline", "old") else COLOURS[0]
        drawing.add_bar(x=values, y=[*map(label, own)], error_x=errors, name=label(title), orientation="h", **style)
    drawing.update_layout(showlegend=len(series) > 1, margin_t=42 if len(series) > 1 else 10)
    return drawing.update_yaxes(type="category", categoryarray=rows, autorange="reversed", showgrid=False)


def trial_history(trials: pd.DataFrame) -> go.Figure:
    drawing = empty_figure("trial", GAIN_AXIS)
    for provider, own in trials.groupby("provider", sort=False):
        symbols = ["circle" if state == "complete" else "circle-open" for state in own["state"]]
        gains = (f"{times(gain)}x" for gain in own["gain"])
        drawing.add_trace(_trial_points(own, "number", "gain", gains, name=label(provider), symbol=symbols))
    leading = trials["gain"].where(trials["violation"] <= 0).cummax().ffill()
    style = {"mode": "lines", "line": {"color": GREY, "shape": "hv", "width": 1}, "hoverinfo": "skip"}
    drawing.add_scatter(x=trials["number"].tolist(), y=leading.tolist(), name="best so far", **style)
    drawing.add_hline(y=1, line=DOTTED)
    return drawing.update_xaxes(dtick=1 if len(trials) < 10 else None).update_yaxes(rangemode="tozero")


def latency_distribution(quantiles: pd.DataFrame, titles: Sequence[str]) -> go.Figure:
    drawing = empty_figure("latency (ms)", "calls at or below (%)")
    for title, own in quantiles.groupby("title", sort=False):
        colour = GREY if title == "baseline" else COLOURS[(titles.index(str(title)) - 1) % len(COLOURS)]
        x, y = own["latency_ms"].tolist(), own["percent"].tolist()
        said = hover([str(title), f"{percent:.3g}% within {figure(ms)} ms"] for ms, percent in zip(x, y, strict=True))
        drawing.add_scatter(x=x, y=y, name=label(title), mode="lines", line_color=colour, **said)
    return drawing


def trade_offs(trials: pd.DataFrame, cost: Metric) -> go.Figure:
    """Draw the trials' latency against what it costs."""
    metrics = dict.fromkeys([Metric.LATENCY_P50, cost, Metric.THROUGHPUT, Metric.MEMORY])
    drawing = empty_figure(Metric.LATENCY_P50.heading(), cost.heading())
    for name, colour, symbol in (("dominated", GREY, "circle-open"), ("Pareto front", COLOURS[0], "diamond")):
        own = trials[trials["pareto"] == (name != "dominated")]
        said = (
            ", ".join(f"{metric.label} {metric.show(row[metric.key])}" for metric in metrics if row[metric.key] > 0)
            for _, row in own.iterrows()
        )
        drawing.add_trace(_trial_points(own, Metric.LATENCY_P50.key, cost.key, said, name, color=colour, symbol=symbol))
    return drawing


def latency_against_load(capacity: Capacity) -> go.Figure:
    per_rate = capacity.streams / capacity.rate_per_s if capacity.streams and capacity.rate_per_s else None
    limit, unit = capacity.limit, "streams" if per_rate else "requests/s"
    drawing = empty_figure("streams" if per_rate else "offered rate (requests/s)", limit.heading())
    steps = sorted((step for step in capacity.steps if step.latency_ms), key=lambda step: step.rate_per_s)
    groups = {
        f"trial {n}" if n else "baseline": [s for s in steps if s.trial == n and not s.confirmed]
        for n in sorted({s.trial for s in steps})
    }
    for name, own in (groups | {"confirmation": [step for step in steps if step.confirmed]}).items():
        x, y = [step.rate_per_s * (per_rate or 1) for step in own], [step.latency_ms or 0 for step in own]
        style = {"marker": {"size": 8, "symbol": "circle-open"}, "mode": "lines+markers"}
        if name == "confirmation":
            style = {"marker": {"size": 12, "symbol": "diamond"}, "mode": "markers"}
        points = zip(x, y, strict=True)
        said = hover([f"{name}, at {figure(load)} {unit}", f"{limit.label} {limit.show(ms)}"] for load, ms in points)
        drawing.add_scatter(x=x, y=y, name=name, **style, **said)
    loads = sorted({step.rate_per_s * (per_rate or 1) for step in steps})
    if scale_for(loads) == "log":
        drawing.update_xaxes(type="log", tickvals=[float(f"{load:.2g}") for load in loads], tickformat=",")
    drawing.add_hline(y=capacity.limit_ms, line=DOTTED, annotation_text="limit")
    return drawing.update_yaxes(rangemode="tozero")


def speed_against_accuracy(trials: pd.DataFrame, score: str, limit: float | None) -> go.Figure:
    drawing = empty_figure(GAIN_AXIS, score)
    for name, colour, symbol in (("passed", COLOURS[0], "circle"), ("rejected", COLOURS[1], "x")):
        own = trials[trials["rejected"] == (name == "rejected")]
        said = (f"{times(trial['gain'])}x, {score} {trial['accuracy']:.4g}" for _, trial in own.iterrows())
        drawing.add_trace(_trial_points(own, "gain", "accuracy", said, name, color=colour, symbol=symbol))
    drawing.add_vline(x=1, line=DOTTED)
    return drawing if limit is None else drawing.add_hline(y=limit, line=DOTTED, annotation_text="limit")
