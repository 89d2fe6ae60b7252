"""Draw the charts. Plotly reads some HTML in labels, so a user's text is escaped."""

from collections.abc import Collection, Mapping, Sequence
from html import escape

import pandas as pd
import plotly.graph_objects as go

from bench.core.metric import Metric
from bench.core.result import Capacity, Interval

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#7f7f7f"
DOTTED = {"color": GREY, "dash": "dot", "width": 1}


def empty_figure(x: str, y: str, height: int = 340) -> go.Figure:
    axis = {"gridcolor": "rgba(128,128,128,0.2)", "zeroline": False, "automargin": True}
    return go.Figure(
        layout={
            "template": "none",
            "height": height,
            "colorway": COLOURS,
            "margin": {"l": 10, "r": 10, "t": 36, "b": 10},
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


def _add_trials(
    figure: go.Figure, trials: pd.DataFrame, x: str, y: str, name: str, shown: str, **marker: object
) -> None:
    """`shown` is the start of a point's hover text."""
    pairs = zip(trials["number"], trials["changes"], strict=True)
    text = [f"trial {number}<br>{escape(changes or 'the baseline').replace(', ', '<br>')}" for number, changes in pairs]
    style = {"mode": "markers", "marker": {"size": 10, **marker}, "hovertemplate": f"{shown}%{{text}}<extra></extra>"}
    figure.add_scatter(x=trials[x].tolist(), y=trials[y].tolist(), name=name, text=text, **style)


def bars(series: Mapping[str, Mapping[str, Interval] | Mapping[str, float]], axis: str) -> go.Figure:
    """Each series by the labels of its rows. The baseline's, or the old side's, is grey."""
    rows = [escape(label) for label in dict.fromkeys(label for own in series.values() for label in own)]
    figure = empty_figure(axis, "", height=110 + (14 * len(series) + 12) * len(rows))
    for title, own in series.items():
        values = [each.value if isinstance(each, Interval) else each for each in own.values()]
        errors = error_bars([each for each in own.values() if isinstance(each, Interval)], color=COLOURS[1])
        style = {
            "marker_color": GREY if title in ("baseline", "old") else COLOURS[0],
            "hovertemplate": "%{y}: %{x:.3~r}",
        }
        figure.add_bar(x=values, y=[*map(escape, own)], error_x=errors, name=title, orientation="h", **style)
    figure.update_layout(showlegend=len(series) > 1)
    return figure.update_yaxes(type="category", categoryarray=rows, autorange="reversed", showgrid=False)


def trial_history(trials: pd.DataFrame) -> go.Figure:
    figure = empty_figure("trial", "gain over the baseline (x)")
    for provider, own in trials.groupby("provider", sort=False):
        symbols = ["circle" if state == "complete" else "circle-open" for state in own["state"]]
        _add_trials(figure, own, "number", "gain", escape(str(provider)), "%{y:.2f}x, ", symbol=symbols)
    leading = trials["gain"].where(trials["violation"] <= 0).cummax().ffill()
    line = {"color": GREY, "shape": "hv", "width": 1}
    figure.add_scatter(x=trials["number"].tolist(), y=leading.tolist(), name="best so far", mode="lines", line=line)
    figure.add_hline(y=1, line=DOTTED)
    return figure.update_yaxes(rangemode="tozero")


def latency_distribution(quantiles: pd.DataFrame, titles: Sequence[str]) -> go.Figure:
    figure = empty_figure("latency (ms)", "calls at or below (%)")
    for title, own in quantiles.groupby("title", sort=False):
        colour = GREY if title == "baseline" else COLOURS[(titles.index(str(title)) - 1) % len(COLOURS)]
        style = {"mode": "lines", "line_color": colour, "hovertemplate": "p%{y:.3~f}: %{x:.3~r} ms"}
        figure.add_scatter(x=own["latency_ms"].tolist(), y=own["percent"].tolist(), name=str(title), **style)
    return figure


def trade_offs(trials: pd.DataFrame) -> go.Figure:
    latency, cpu = Metric.LATENCY_P50, Metric.CPU_TIME
    figure = empty_figure(f"{latency.label} (ms)", f"{cpu.label} (ms)")
    shown = "%{customdata[0]:.3~r}/s, %{customdata[1]:.3~r} MB, "
    for name, colour, symbol in (("beaten", GREY, "circle-open"), ("on the front", COLOURS[0], "diamond")):
        own = trials[trials["pareto"] == (name != "beaten")]
        _add_trials(figure, own, latency.key, cpu.key, name, shown, color=colour, symbol=symbol)
        figure.data[-1].customdata = own[[Metric.THROUGHPUT.key, Metric.MEMORY.key]].to_numpy().tolist()
    return figure


def latency_against_load(capacity: Capacity) -> go.Figure:
    per_rate = capacity.streams / capacity.rate_per_s if capacity.streams and capacity.rate_per_s else None
    figure = empty_figure("streams" if per_rate else "offered rate (requests/s)", f"{capacity.limit.label} (ms)")
    steps = sorted((step for step in capacity.steps if step.latency_ms), key=lambda step: step.rate_per_s)
    groups = {
        f"trial {n}" if n else "baseline": [s for s in steps if s.trial == n and not s.confirmed]
        for n in sorted({s.trial for s in steps})
    }
    for name, own in (groups | {"confirmation": [step for step in steps if step.confirmed]}).items():
        x, y = [step.rate_per_s * (per_rate or 1) for step in own], [step.latency_ms for step in own]
        size, symbol, mode = (
            (12, "diamond", "markers") if name == "confirmation" else (8, "circle-open", "lines+markers")
        )
        figure.add_scatter(x=x, y=y, name=name, marker={"size": size, "symbol": symbol}, mode=mode)
    figure.add_hline(y=capacity.limit_ms, line=DOTTED, annotation_text="limit")
    return figure.update_yaxes(rangemode="tozero")


def speed_against_accuracy(trials: pd.DataFrame, label: str, limit: float | None) -> go.Figure:
    figure = empty_figure("gain over the baseline (x)", label)
    for name, colour, symbol in (("passed", COLOURS[0], "circle"), ("rejected", COLOURS[1], "x")):
        own = trials[trials["rejected"] == (name == "rejected")]
        _add_trials(figure, own, "gain", "accuracy", name, "%{x:.2f}x, %{y:.4~r}, ", color=colour, symbol=symbol)
    figure.add_vline(x=1, line=DOTTED)
    return figure if limit is None else figure.add_hline(y=limit, line=DOTTED, annotation_text="gate")
