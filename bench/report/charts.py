"""Draw the charts. Plotly reads some HTML in labels, so a user's text is escaped."""

from collections.abc import Collection, Sequence
from html import escape

import pandas as pd
import plotly.graph_objects as go

from bench.core.metric import Metric
from bench.core.result import Capacity, Interval

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#7f7f7f"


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


def _colour(title: str, titles: Sequence[str]) -> str:
    return GREY if title == "baseline" else COLOURS[(titles.index(title) - 1) % len(COLOURS)]


def _hover(trials: pd.DataFrame) -> list[str]:
    pairs = zip(trials["number"], trials["changes"], strict=True)
    return [f"trial {number}<br>{escape(changes or 'the baseline').replace(', ', '<br>')}" for number, changes in pairs]


def trial_history(trials: pd.DataFrame) -> go.Figure:
    figure = empty_figure("trial", "gain over the baseline (x)")
    for provider, own in trials.groupby("provider", sort=False):
        symbols = ["circle" if state == "complete" else "circle-open" for state in own["state"]]
        figure.add_scatter(
            x=own["number"].tolist(),
            y=own["gain"].tolist(),
            name=escape(str(provider)),
            mode="markers",
            marker={"size": 10, "symbol": symbols},
            text=_hover(own),
            hovertemplate="%{y:.2f}x, %{text}<extra></extra>",
        )
    leading = trials["gain"].where(trials["violation"] <= 0).cummax().ffill()
    line = {"color": GREY, "shape": "hv", "width": 1}
    figure.add_scatter(x=trials["number"].tolist(), y=leading.tolist(), name="best so far", mode="lines", line=line)
    figure.add_hline(y=1, line={"color": GREY, "dash": "dot", "width": 1})
    return figure.update_yaxes(rangemode="tozero")


def latency_distribution(quantiles: pd.DataFrame, titles: Sequence[str]) -> go.Figure:
    figure = empty_figure("latency (ms)", "calls at or below (%)")
    for title, own in quantiles.groupby("title", sort=False):
        figure.add_scatter(
            x=own["latency_ms"].tolist(),
            y=own["percent"].tolist(),
            name=str(title),
            mode="lines",
            line={"color": _colour(str(title), titles)},
            hovertemplate="p%{y:.3~f}: %{x:.3~r} ms",
        )
    return figure


def operator_bars(times: pd.DataFrame, titles: Sequence[str]) -> go.Figure:
    operators = [escape(name) for name in times["operator"].unique()]
    figure = empty_figure("time per inference (ms)", "", height=120 + 36 * len(operators))
    for title in (title for title in titles if title in set(times["title"])):
        own = times[times["title"] == title]
        figure.add_bar(
            x=own["self_ms"].tolist(),
            y=[escape(name) for name in own["operator"]],
            name=title,
            orientation="h",
            marker={"color": _colour(title, titles)},
            hovertemplate="%{y}: %{x:.3~r} ms",
        )
    return figure.update_yaxes(type="category", categoryarray=operators, autorange="reversed", showgrid=False)


def trade_offs(trials: pd.DataFrame) -> go.Figure:
    latency, cpu = Metric.LATENCY_P50, Metric.CPU_TIME
    figure = empty_figure(f"{latency.label} (ms)", f"{cpu.label} (ms)")
    for on_front, name, colour in ((False, "beaten", GREY), (True, "on the front", COLOURS[0])):
        own = trials[trials["pareto"] == on_front]
        figure.add_scatter(
            x=own[latency.key].tolist(),
            y=own[cpu.key].tolist(),
            name=name,
            mode="markers",
            marker={"size": 10, "color": colour, "symbol": "diamond" if on_front else "circle-open"},
            text=_hover(own),
            customdata=own[[Metric.THROUGHPUT.key, Metric.MEMORY.key]].to_numpy().tolist(),
            hovertemplate="%{text}<br>%{customdata[0]:.3~r}/s, %{customdata[1]:.3~r} MB<extra></extra>",
        )
    return figure


def latency_against_load(capacity: Capacity) -> go.Figure:
    figure = empty_figure("offered rate (requests/s)", f"{capacity.limit.label} (ms)")
    steps = sorted((step for step in capacity.steps if step.latency_ms), key=lambda step: step.rate_per_s)
    groups = {
        f"trial {n}" if n else "baseline": [s for s in steps if s.trial == n and not s.confirmed]
        for n in sorted({s.trial for s in steps})
    }
    for name, own in (groups | {"confirmation": [step for step in steps if step.confirmed]}).items():
        x, y = [step.rate_per_s for step in own], [step.latency_ms for step in own]
        marker = {"size": 12, "symbol": "diamond"} if name == "confirmation" else {"size": 8, "symbol": "circle-open"}
        figure.add_scatter(
            x=x, y=y, name=name, marker=marker, mode="markers" if name == "confirmation" else "lines+markers"
        )
    figure.add_hline(y=capacity.limit_ms, line={"color": GREY, "dash": "dot", "width": 1}, annotation_text="limit")
    return figure.update_yaxes(rangemode="tozero")


def speed_against_accuracy(trials: pd.DataFrame, label: str, limit: float | None) -> go.Figure:
    figure = empty_figure("gain over the baseline (x)", label)
    for rejected, name, colour, symbol in (
        (False, "passed", COLOURS[0], "circle"),
        (True, "rejected", COLOURS[1], "x"),
    ):
        own = trials[trials["rejected"] == rejected]
        figure.add_scatter(
            x=own["gain"].tolist(),
            y=own["accuracy"].tolist(),
            name=name,
            mode="markers",
            marker={"size": 10, "color": colour, "symbol": symbol},
            text=_hover(own),
            hovertemplate="%{x:.2f}x, %{y:.4~r}, %{text}<extra></extra>",
        )
    line = {"color": GREY, "dash": "dot", "width": 1}
    figure.add_vline(x=1, line=line)
    return figure if limit is None else figure.add_hline(y=limit, line=line, annotation_text="gate")
