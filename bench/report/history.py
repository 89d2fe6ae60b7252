"""History, in the terminal and as a page."""

import math
from pathlib import Path

import plotly.graph_objects as go

from bench.core.metric import times
from bench.core.text import counted
from bench.report import navigation, words
from bench.report.charts import COLOURS, GREY, empty_figure, error_bars, hover, label
from bench.report.page import write_page
from bench.store.history import History, Point, Series
from bench.store.layout import REPORT
from bench.store.suite import INDEX

PAGE = "history.html"
MOST_TICKS = 12


def series_title(series: Series) -> str:
    machine = series.machine
    where = ", ".join([machine["cpu_model"] or machine["arch"], counted(machine["allowed"], "CPU"), *machine["gpus"]])
    sizes = ["x".join(map(str, shape)) for mix in series.workload["inputs"] for shape in mix.values() if shape]
    shapes = " and ".join(dict.fromkeys(sizes))
    return f"{series.name}{' (tuned)' if series.command == 'run' else ''} at {shapes}, on {where}"


def series_findings(series: Series) -> list[str]:
    metric, lines = series.objective.label, []
    for change in series.changes:
        where = f"{'Worse' if change.worse else 'Better'} at {change.at}"
        changed = f" Changed in that run: {', '.join(change.differences)}." if change.differences else ""
        doubt = " Only one run shows it: `bench compare` can confirm it." if change.provisional else ""
        lines.append(f"{where}: {metric} is {words.ratio(change.ratio)} what it was.{changed}{doubt}")
    if series.creep:
        lines.append(f"Gradual change: {metric} has moved by {words.ratio(series.creep)} over these runs.")
    if len(series.points) == 1:
        return ["There is one run so far, and nothing to compare it with."]
    return lines or [f"No change in {metric} stands out from the noise of {len(series.points)} runs."]


def series_table(series: Series) -> tuple[list[str], list[list[str]]]:
    marks = {change.index: "worse" if change.worse else "better" for change in series.changes}
    rows = [
        [point.title, words.interval(point.figure), marks.get(index, ""), f"{point.started_at:%Y-%m-%d}", point.runtime]
        for index, point in enumerate(series.points)
    ]
    return ["release", series.objective.heading(), "change", "date", "runtime"], rows


def write_history(path: Path, history: History, is_named: bool = False) -> Path:
    links = [[_link(point, path) for point in series.points] for series in history.series]
    figures = {str(number): _trend(series, links[number]) for number, series in enumerate(history.series)}
    said = {"title": series_title, "findings": series_findings, "table_of": series_table}
    path = write_page(path, "history.html.jinja", figures, is_named=is_named, history=history, links=links, **said)
    if (index := navigation.place_of(path.parent / INDEX)).is_file():
        navigation.link_back(path, index, "All runs")
    return path


def _link(point: Point, page: Path) -> str:
    """Link to the run's page, or to its folder if the page was deleted."""
    report = navigation.place_of(Path(point.run_dir, REPORT))
    return navigation.href(report if report.is_file() else report.parent, page)


def _trend(series: Series, links: list[str]) -> go.Figure:
    points, objective = series.points, series.objective
    positions = list(range(len(points)))
    drawing = empty_figure("", objective.heading(), height=380)
    figures = [point.figure for point in points]
    style = hover(
        [f"{title}, {date}", runtime, f"{objective.heading()}: {value}", "Click to open the run"]
        for title, value, _, date, runtime in series_table(series)[1]
    )
    style["error_y"] = error_bars(figures, width=0, thickness=1, color="rgba(0,114,178,0.45)")
    style["marker"] = {"size": 8 if len(points) < 100 else 3, "color": COLOURS[0]}
    name, y = "runs, with 95% intervals", [figure.value for figure in figures]
    drawing.add_scatter(x=positions, y=y, mode="markers", name=name, meta={"links": links}, **style)
    line = {"color": GREY, "shape": "hvh"}
    drawing.add_scatter(x=positions, y=series.level, mode="lines", line=line, name="fitted level", hoverinfo="skip")
    for number, change in enumerate(series.changes):
        drawing.add_vline(x=change.index - 0.5, line={"color": COLOURS[1 if change.worse else 2], "dash": "dot"})
        text = f" {times(change.ratio.value)}x{'?' if change.provisional else ''} "
        side = "left" if change.index < len(points) / 2 else "right"
        place = {"x": change.index - 0.5, "y": 1 - 0.07 * (number % 4), "yref": "paper", "yanchor": "top"}
        drawing.add_annotation(text=text, showarrow=False, xanchor=side, **place)
    ticks = positions[:: math.ceil(len(points) / MOST_TICKS)]
    drawing.update_xaxes(tickvals=ticks, ticktext=[label(points[tick].title) for tick in ticks], showgrid=False)
    is_wide = max(series.level) > 10 * min(series.level)
    return drawing.update_yaxes(type="log", tickformat="~g", dtick="D2") if is_wide else drawing
