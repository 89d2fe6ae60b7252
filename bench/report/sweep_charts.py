"""The plots of a sweep: load curves, lines over a size, a heat map of options, or bars."""

import plotly.graph_objects as go

from bench.core.config import describe, show
from bench.core.metric import TOKEN_TIMES, Metric, figure
from bench.core.result import worth_showing
from bench.report import charts, words
from bench.store.sweep import Sweep, SweepRow

# Or cells that differ only by noise would span all the colours.
LEAST_COLOUR_RANGE = 1.5
# The key of the figure of quality against speed.
QUALITY = "quality"
Series = dict[str, list[SweepRow]]


def series(sweep: Sweep, axis: str) -> Series:
    """Group the rows by their values on the other axes, each group in the order of this axis."""
    found: Series = {}
    for row in sweep.rows:
        found.setdefault(describe({name: value for name, value in row.point.items() if name != axis}), []).append(row)
    if _is_numeric(sweep, axis):
        return {label: sorted(rows, key=lambda row: float(row.point[axis])) for label, rows in found.items()}
    return found


def load_axis(sweep: Sweep) -> str | None:
    return next((name for name in ("rate", "clients", "streams") if len(sweep.vary.get(name, [])) > 1), None)


def knees(sweep: Sweep) -> dict[str, SweepRow]:
    """Find each load curve's point with the most throughput for its latency, unless it is the last one."""

    def power(row: SweepRow) -> float:
        served, latency = row.metrics.of(Metric.THROUGHPUT), row.metrics.of(Metric.LATENCY_P50)
        return served.value / latency.value if served and latency and not row.error else 0.0

    curves = series(sweep, axis) if (axis := load_axis(sweep)) else {}
    peaks = {label: max(rows, key=power) for label, rows in curves.items()}
    return {label: peak for label, peak in peaks.items() if power(peak) and peak is not curves[label][-1]}


def draw(sweep: Sweep) -> dict[str, go.Figure]:
    """Draw a figure for each metric that matters, under that metric's key."""
    varied = [name for name, values in sweep.vary.items() if len(values) > 1] or list(sweep.vary)
    rates = worth_showing([Metric.ITEM_THROUGHPUT, Metric.THROUGHPUT], [row.metrics for row in sweep.rows])
    metrics = [Metric.LATENCY_P50, rates[0]]
    sizes = sorted((name for name in varied if name in sweep.dims), key=lambda name: -len(sweep.vary[name]))
    if axis := load_axis(sweep):
        metrics = [Metric.LATENCY_P50, Metric.LATENCY_P95, Metric.CPU_TIME if axis == "rate" else metrics[1]]
    if sweep.has(Metric.TOKEN_THROUGHPUT):
        metrics = [*TOKEN_TIMES, Metric.TOKEN_THROUGHPUT, Metric.MEMORY]
    elif sweep.has(Metric.REAL_TIME_FACTOR):
        metrics = [Metric.LATENCY_P50, Metric.LATENCY_P95, Metric.REAL_TIME_FACTOR]
    axis = axis or next(iter(sizes), None)
    figures = {QUALITY: _quality_against_speed(sweep)} if sweep.compares_models else {}
    for metric in filter(sweep.has, metrics):
        if axis or (len(varied) == 1 and _is_numeric(sweep, varied[0])):
            figures[metric.key] = _lines(sweep, axis or varied[0], metric)
        elif len(varied) > 1:
            figures[metric.key] = _heat_map(sweep, varied[-1], metric)
        else:
            own = {describe(row.point): found for row in sweep.rows if (found := row.metrics.of(metric))}
            figures[metric.key] = charts.bars({metric.label: own}, metric.heading())
    return figures


def standing(row: SweepRow) -> str:
    if row.unmet or row.error:
        return "out"
    if row.best:
        return "best"
    return "unbeaten" if row.pareto else "beaten"


def _quality_against_speed(sweep: Sweep) -> go.Figure:
    objective = sweep.objective
    drawing = charts.empty_figure(objective.heading(), sweep.quality_measure or "")
    colours = {
        "best": charts.COLOURS[2],
        "unbeaten": charts.COLOURS[0],
        "beaten": charts.GREY,
        "out": charts.COLOURS[1],
    }
    groups: Series = {name: [] for name in colours}
    for row in sweep.rows:
        if row.quality is not None and row.metrics.of(objective):
            groups[standing(row)].append(row)
    for name, rows in groups.items():
        speeds = [found for row in rows if (found := row.metrics.of(objective))]
        style = charts.hover([*_hover_lines(row, objective), row.quality_detail or "The first model"] for row in rows)
        style |= {"marker": {"size": 12, "color": colours[name]}, "error_x": charts.error_bars(speeds)}
        style |= {"mode": "markers+text", "text": [charts.label(row.point["model"]) for row in rows]}
        style |= {"textposition": "top center", "cliponaxis": False}
        if rows:
            drawing.add_scatter(x=[each.value for each in speeds], y=[row.quality for row in rows], name=name, **style)
    return drawing.update_xaxes(rangemode="tozero")


def _is_numeric(sweep: Sweep, axis: str) -> bool:
    return not any(isinstance(value, bool | str) for value in sweep.vary[axis])


def _hover_lines(row: SweepRow, metric: Metric) -> list[str]:
    return [describe(row.point), f"{metric.heading()}: {words.interval(row.metrics.of(metric))}"]


def _lines(sweep: Sweep, axis: str, metric: Metric) -> go.Figure:
    title = {"rate": "offered rate (requests/s)"}.get(axis, charts.label(axis))
    drawing = charts.empty_figure(title, metric.heading())
    values = sorted(map(float, sweep.vary[axis]))
    for number, (label, rows) in enumerate(series(sweep, axis).items()):
        points = {row.point[axis]: found for row in rows if (found := row.metrics.of(metric))}
        style = charts.hover(_hover_lines(row, metric) for row in rows if row.metrics.of(metric))
        style |= {"mode": "lines+markers", "line_color": charts.COLOURS[number % len(charts.COLOURS)]}
        y, errors = [each.value for each in points.values()], charts.error_bars(points.values(), thickness=1)
        drawing.add_scatter(x=[*points], y=y, error_y=errors, name=charts.label(label), showlegend=bool(label), **style)
    if marked := [(row.point[axis], own.value) for row in knees(sweep).values() if (own := row.metrics.of(metric))]:
        marker = {"size": 16, "symbol": "diamond-open", "color": charts.GREY, "line_width": 2}
        x, y = map(list, zip(*marked, strict=True))
        drawing.add_scatter(x=x, y=y, name="knee", mode="markers", marker=marker, hoverinfo="skip")
    drawing.update_xaxes(tickvals=values, tickformat=",", type=charts.scale_for(values))
    held = {row.point[axis] for row in sweep.rows if row.metrics.of(Metric.LATENCY_P50)}
    if axis == "rate" and (overloads := [rate for rate in values if rate not in held]):
        style = charts.hover([f"overload at {figure(rate)} requests/s"] for rate in overloads)
        style |= {
            "mode": "markers",
            "marker": {"size": 10, "symbol": "x", "color": charts.COLOURS[1]},
            "cliponaxis": False,
        }
        drawing.add_scatter(x=overloads, y=[0] * len(overloads), name="overload", **style)
    return drawing.update_yaxes(rangemode="tozero")


def _heat_map(sweep: Sweep, axis: str, metric: Metric) -> go.Figure:
    rows = series(sweep, axis)
    cells = [[row.metrics.of(metric) for row in own] for own in rows.values()]
    values = [cell.value for own in cells for cell in own if cell]
    drawing = charts.empty_figure(charts.label(axis), "", height=130 + 44 * len(rows))
    drawing.add_heatmap(
        x=[charts.label(show(row.point[axis])) for row in next(iter(rows.values()))],
        y=[*map(charts.label, rows)],
        z=[[cell.value if cell else None for cell in own] for own in cells],
        text=[[figure(cell.value) if cell else "" for cell in own] for own in cells],
        texttemplate="%{text}",
        hovertext=[charts.hover(_hover_lines(row, metric) for row in own)["hovertext"] for own in rows.values()],
        hoverinfo="text",
        hoverongaps=False,
        zmin=min(*values, max(values) / LEAST_COLOUR_RANGE) if metric.higher_is_better else min(values),
        zmax=max(values) if metric.higher_is_better else max(*values, LEAST_COLOUR_RANGE * min(values)),
        colorscale="Viridis" if metric.higher_is_better else "Viridis_r",
        showscale=False,
    )
    drawing.update_xaxes(type="category", showgrid=False).update_layout(showlegend=False)
    return drawing.update_yaxes(type="category", autorange="reversed", showgrid=False)
