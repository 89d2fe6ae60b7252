"""History, in the terminal and as a page."""

import math
from collections.abc import Callable
from pathlib import Path

import plotly.graph_objects as go

from bench.core.errors import first_few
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
    where += f", in {machine['engine']}" if "engine" in machine else ""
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
        lines.append("There is one run so far, and nothing to compare it with.")
    elif not lines:
        runs = (
            f"{len(series.points) - len(series.outliers)} of these"
            if series.outliers
            else f"these {len(series.points)}"
        )
        lines.append(f"No change in {metric} stands out from the spread between {runs} runs.")
    if series.outliers:
        far = [
            f"{series.points[n].title} at {times(series.points[n].figure.value / series.level[n])}x"
            for n in series.outliers
        ]
        step = "A run or two can be bad days: `bench compare` can tell."
        lines.append(f"Set aside, as far from the runs around: {first_few(far)}. {step}")
    if series.follows:
        lines.append(f"Earlier runs of {series.name} are a series of their own, since {series.follows}.")
    return lines


def series_table(series: Series) -> tuple[list[str], list[list[str]]]:
    points = series.points
    marks = dict.fromkeys(series.outliers, "set aside")
    marks |= {change.index: "worse" if change.worse else "better" for change in series.changes}
    columns = {
        "release": [point.title for point in points],
        series.objective.heading(): [words.interval(point.figure) for point in points],
        "change": [marks.get(index, "") for index in range(len(points))],
        "date": [f"{point.started_at:%Y-%m-%d}" for point in points],
        "runtime": [point.runtime for point in points],
    }
    if any(point.changed for point in points):
        columns["new in this run"] = [", ".join(point.changed) for point in points]
    if any(point.warnings for point in points):
        columns["warnings"] = [", ".join(dict.fromkeys(each.code for each in point.warnings)) for point in points]
    return [*columns], [*map(list, zip(*columns.values(), strict=True))]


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


def _hover_lines(series: Series, index: int) -> list[str]:
    point = series.points[index]
    lines = [f"{point.title}, {point.started_at:%Y-%m-%d}", point.runtime]
    lines.append(f"{series.objective.heading()}: {words.interval(point.figure)}")
    if point.changed:
        lines.append(f"New in this run: {', '.join(point.changed)}")
    if index in series.outliers:
        lines.append("Set aside, as far from the runs around it")
    return [*lines, *(f"Warning: {warning.message}" for warning in point.warnings), "Click to open the run"]


def _is_marked(point: Point) -> bool:
    """The options that a search picks change often, and are only in the table."""
    return bool({*point.changed} - {"options"})


def _mark(drawing: go.Figure, series: Series, name: str, symbol: str, is_chosen: Callable[[Point], bool]) -> None:
    if chosen := {index: point.figure.value for index, point in enumerate(series.points) if is_chosen(point)}:
        marker = {"size": 17 if len(series.points) < 100 else 8, "symbol": symbol, "color": COLOURS[4]}
        drawing.add_scatter(
            x=[*chosen], y=[*chosen.values()], mode="markers", name=name, marker=marker, hoverinfo="skip"
        )


def _trend(series: Series, links: list[str]) -> go.Figure:
    points, objective = series.points, series.objective
    positions = list(range(len(points)))
    drawing = empty_figure("", objective.heading(), height=380)
    figures = [point.figure for point in points]
    style = hover(_hover_lines(series, index) for index in positions)
    style["error_y"] = error_bars(figures, width=0, thickness=1, color="rgba(0,114,178,0.45)")
    style["marker"] = {"size": 8 if len(points) < 100 else 3, "color": COLOURS[0]}
    name, y = "runs, with 95% intervals", [figure.value for figure in figures]
    drawing.add_scatter(x=positions, y=y, mode="markers", name=name, meta={"links": links}, **style)
    line = {"color": GREY, "shape": "hvh"}
    drawing.add_scatter(x=positions, y=series.level, mode="lines", line=line, name="fitted level", hoverinfo="skip")
    _mark(drawing, series, "model, ORT, machine or scenario changed", "diamond-open", _is_marked)
    _mark(drawing, series, "has warnings", "triangle-up-open", lambda point: bool(point.warnings))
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
