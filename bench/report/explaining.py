"""The pages of inspect, diff, layers and trace."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from bench.report.charts import COLOURS, GREY, empty_figure
from bench.report.page import write_page
from bench.report.sections import Section, Summary

MOST_ROWS, MOST_SKETCHES, MOST_BARS = 2000, 600, 3000


def write_sections(
    path: Path,
    title: str,
    sections: Sequence[Section],
    warnings: Sequence[Summary],
    figures: Mapping[str, go.Figure] | None = None,
    sketches: Mapping[str, Any] | None = None,
) -> Path:
    names = list(sketches or {})
    thinned = {name: (sketches or {})[name] for name in names[:: max(1, -(-len(names) // MOST_SKETCHES))]}
    content = {"title": title, "sections": sections, "notices": warnings, "most_rows": MOST_ROWS}
    return write_page(path, "sections.html.jinja", dict(figures or {}), sketches=list(thinned.items()), **content)


def costs(nodes: Sequence[Summary]) -> go.Figure:
    figure = empty_figure("node, in the graph's order", "share of the whole so far (%)")
    for key, name in (("macs", "MACs"), ("activation_bytes", "activation memory")):
        running = np.cumsum([node[key] or 0 for node in nodes], dtype=float)
        text = [escape(node["node"]) for node in nodes]
        figure.add_scatter(y=(100 * running / (running[-1] or 1)).tolist(), text=text, name=name, line_shape="hv")
    return figure


def along_the_graph(rows: Sequence[Summary], compared: bool) -> go.Figure:
    """Each tensor's error where there is another side, and otherwise its magnitude."""
    figure = empty_figure("tensor, in the graph's order", "relative error" if compared else "largest magnitude")
    floats = [(n, row) for n, row in enumerate(rows) if row["dtype"].startswith("float") and row["max"] is not None]
    values = [row["relative_error"] if compared else max(-row["min"], row["max"]) for _, row in floats]
    figure.add_scatter(
        x=[n for n, _ in floats],
        y=[value or None for value in values],
        text=[escape(row["name"]) for _, row in floats],
        mode="markers",
        marker={"size": 5},
        hovertemplate="%{text}: %{y:.3g}<extra></extra>",
    )
    return figure.update_layout(showlegend=False).update_yaxes(type="log", exponentformat="e", dtick=1)


def timeline(events: pd.DataFrame) -> go.Figure:
    """Of the last inference, with a row for each of its slowest operators."""
    last = events[events["run"] == events["run"].max()]
    began, last = last["start_ms"].min(), last.nlargest(MOST_BARS, "total_ms")
    order = list(last.groupby("op_type")["self_ms"].sum().nlargest(10).index)
    figure = empty_figure("time in the last inference (ms)", "", height=140 + 26 * len(order))
    for number, (timing, own) in enumerate(last.groupby("timing")):
        figure.add_bar(
            base=(own["start_ms"] - began).tolist(),
            x=own["total_ms"].tolist(),
            y=[escape(name) if name in order else "all others" for name in own["op_type"]],
            customdata=[escape(name) for name in own["node"]],
            name=f"{timing} time",
            orientation="h",
            marker={"color": GREY if timing == "launch" else COLOURS[number], "line": {"width": 0}},
            hovertemplate="%{customdata}<extra></extra>",
        )
    rows = [*map(escape, order), "all others"]
    figure.update_layout(barmode="overlay")
    return figure.update_yaxes(type="category", categoryarray=rows, autorange="reversed")
