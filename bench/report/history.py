"""History, in the terminal and as a page."""

from html import escape
from pathlib import Path

import plotly.graph_objects as go

from bench.core.metric import times
from bench.report import words
from bench.report.charts import COLOURS, GREY, empty_figure, error_bars
from bench.report.page import write_page
from bench.store.history import History, Series

MOST_TICKS = 12


def series_title(series: Series) -> str:
    machine = series.machine
    where = ", ".join([machine["cpu_model"] or machine["arch"], f"{machine['allowed']} CPUs", *machine["gpus"]])
    shapes = " and ".join(
        dict.fromkeys("x".join(map(str, s)) for mix in series.workload["inputs"] for s in mix.values() if s)
    )
    return f"{series.name}{' (tuned)' if series.command == 'run' else ''} at {shapes}, on {where}"


def series_findings(series: Series) -> list[str]:
    label, lines = series.objective.label, []
    for change in series.changes:
        lines.append(
            f"{'Worse' if change.worse else 'Better'} at {change.at}: "
            f"{label} is {words.ratio(change.ratio)} what it was."
            + (f" New there: {', '.join(change.differences)}." if change.differences else "")
            + (" One run shows it: `bench compare` can confirm it." if change.provisional else "")
        )
    if series.creep:
        lines.append(f"Creep: {label} has moved by {words.ratio(series.creep)} over these runs, in no single step.")
    if len(series.points) == 1:
        return ["There is one run so far, and nothing to compare it with."]
    return lines or [f"No change in {label} stands out from the noise of {len(series.points)} runs."]


def write_history(path: Path, history: History) -> Path:
    figures = {str(number): _trend(series) for number, series in enumerate(history.series)}
    return write_page(
        path, "history.html.jinja", figures, history=history, title=series_title, findings=series_findings
    )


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
