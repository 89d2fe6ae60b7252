"""The pages of comparisons and of history."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

import plotly.graph_objects as go

from bench.core.metric import times
from bench.report import verdicts
from bench.report.charts import COLOURS, GREY, bars, empty_figure, error_bars
from bench.report.page import write_page
from bench.store.comparison import Comparison
from bench.store.history import History, Series

MOST_TICKS, MOST_OPERATORS = 12, 12


def write_comparisons(path: Path, comparisons: Sequence[Comparison]) -> Path:
    figures = {str(n): _operator_changes(each) for n, each in enumerate(comparisons) if each.operators}
    return write_page(path, "compare.html.jinja", figures, comparisons=comparisons, verdicts=verdicts)


def write_history(path: Path, history: History) -> Path:
    figures = {str(number): _trend(series) for number, series in enumerate(history.series)}
    return write_page(path, "history.html.jinja", figures, history=history, verdicts=verdicts)


def _operator_changes(comparison: Comparison) -> go.Figure:
    shown = sorted(comparison.operators, key=lambda change: -max(change.old_ms, change.new_ms))[:MOST_OPERATORS]
    names = [row[0] for row in verdicts.time_rows(shown)]
    times = {"old": [change.old_ms for change in shown], "new": [change.new_ms for change in shown]}
    return bars({side: dict(zip(names, own, strict=True)) for side, own in times.items()}, "time per inference (ms)")


def _trend(series: Series) -> go.Figure:
    points, objective = series.points, series.objective
    positions = list(range(len(points)))
    figure = empty_figure("", objective.heading(), height=380)
    figure.add_scatter(
        x=positions,
        y=[point.figure.value for point in points],
        error_y=error_bars([point.figure for point in points], width=0, thickness=1, color="rgba(0,114,178,0.45)"),
        text=[escape(f"{point.title}, {point.runtime}, {point.started_at:%Y-%m-%d}") for point in points],
        hovertemplate="%{y:.3~r}: %{text}<extra></extra>",
        mode="markers",
        marker={"size": 8 if len(points) < 100 else 3, "color": COLOURS[0]},
        name="runs, with 95% intervals",
    )
    line = {"color": GREY, "shape": "hvh"}
    figure.add_scatter(x=positions, y=series.level, mode="lines", line=line, name="level", hoverinfo="skip")
    for change in series.changes:
        colour = COLOURS[1] if change.worse else COLOURS[2]
        figure.add_vline(x=change.index - 0.5, line={"color": colour, "dash": "dot"})
        words = f" {times(change.ratio.value)}x{'?' if change.provisional else ''}"
        figure.add_annotation(
            x=change.index - 0.5, y=1, yref="paper", text=words, showarrow=False, xanchor="left", font_color=colour
        )
    ticks = positions[:: -(-len(points) // MOST_TICKS)]
    figure.update_xaxes(tickvals=ticks, ticktext=[escape(points[tick].title) for tick in ticks], showgrid=False)
    return figure.update_yaxes(type="log") if max(series.level) > 10 * min(series.level) else figure
