"""The plots of a sweep: load curves, lines over a size, a heat map of options, or bars."""

import plotly.graph_objects as go

from bench.core.config import describe, show
from bench.core.metric import TOKEN_TIMES, Metric, figure
from bench.core.result import worth_showing
from bench.report import charts, words
from bench.store.sweep import Sweep, SweepRow

# Or cells that differ only by noise would span all the colours.
LEAST_COLOUR_RANGE = 1.5
Series = dict[str, list[SweepRow]]


def series(sweep: Sweep, axis: str) -> Series:
    """The rows in the order of one axis, by what the other axes say of them."""
    found: Series = {}
    for row in sweep.rows:
        found.setdefault(describe({name: value for name, value in row.point.items() if name != axis}), []).append(row)
    is_numeric = _is_numeric(sweep, axis)
    return {
        label: sorted(rows, key=lambda row: float(row.point[axis]) if is_numeric else 0)
        for label, rows in found.items()
    }


def load_axis(sweep: Sweep) -> str | None:
    return next((name for name in ("rate", "clients", "streams") if sweep.vary.get(name, [])[1:]), None)


def knees(sweep: Sweep) -> dict[str, SweepRow]:
    """Of each load curve, the point with the most throughput for its latency. The last point is none: it may go on."""

    def power(row: SweepRow) -> float:
        served, latency = row.metrics.of(Metric.THROUGHPUT), row.metrics.of(Metric.LATENCY_P50)
        return served.value / latency.value if served and latency and not row.error else 0.0

    curves = series(sweep, axis) if (axis := load_axis(sweep)) else {}
    return {
        label: best for label, rows in curves.items() if power(best := max(rows, key=power)) and best is not rows[-1]
    }


def draw(sweep: Sweep) -> dict[str, go.Figure]:
    """By the key of the metric that each shows."""
    varied = [name for name, values in sweep.vary.items() if values[1:]] or list(sweep.vary)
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
    figures = {}
    for metric in (metric for metric in metrics if sweep.has(metric)):
        if axis or (not varied[1:] and _is_numeric(sweep, varied[0])):
            figures[metric.key] = _lines(sweep, axis or varied[0], metric)
        elif varied[1:]:
            figures[metric.key] = _heat_map(sweep, varied[-1], metric)
        else:
            own = {describe(row.point): found for row in sweep.rows if (found := row.metrics.of(metric))}
            figures[metric.key] = charts.bars({metric.label: own}, metric.heading())
    return figures


def _is_numeric(sweep: Sweep, axis: str) -> bool:
    return not any(isinstance(value, bool | str) for value in sweep.vary[axis])


def _said(row: SweepRow, metric: Metric) -> list[str]:
    return [describe(row.point), f"{metric.heading()}: {words.interval(row.metrics.of(metric))}"]


def _lines(sweep: Sweep, axis: str, metric: Metric) -> go.Figure:
    title = {"rate": "offered rate (requests/s)"}.get(axis, charts.label(axis))
    drawing, curves, values = (
        charts.empty_figure(title, metric.heading()),
        series(sweep, axis),
        sorted(map(float, sweep.vary[axis])),
    )
    for number, (label, rows) in enumerate(curves.items()):
        points = {row.point[axis]: found for row in rows if (found := row.metrics.of(metric))}
        style = {
            "mode": "lines+markers",
            **charts.hover(_said(row, metric) for row in rows if row.metrics.of(metric)),
            "line_color": charts.COLOURS[number % len(charts.COLOURS)],
        }
        y, errors = [each.value for each in points.values()], charts.error_bars(points.values(), thickness=1)
        drawing.add_scatter(x=[*points], y=y, error_y=errors, name=charts.label(label), showlegend=bool(label), **style)
    if marked := [(row.point[axis], own.value) for row in knees(sweep).values() if (own := row.metrics.of(metric))]:
        marker = {"size": 16, "symbol": "diamond-open", "color": charts.GREY, "line_width": 2}
        drawing.add_scatter(
            x=[x for x, _ in marked],
            y=[y for _, y in marked],
            name="knee",
            mode="markers",
            marker=marker,
            hoverinfo="skip",
        )
    is_wide = axis != "rate" and 0 < 8 * values[0] <= values[-1]
    drawing.update_xaxes(tickvals=values, type="log" if is_wide else "linear")
    if axis == "rate":
        for rate in (
            rate
            for rate in values
            if all(not row.metrics.of(Metric.LATENCY_P50) for row in sweep.rows if row.point[axis] == rate)
        ):
            drawing.add_vline(rate, line=charts.DOTTED, annotation_text="overload", annotation_position="top left")
    return drawing.update_yaxes(rangemode="tozero")


def _heat_map(sweep: Sweep, axis: str, metric: Metric) -> go.Figure:
    rows = series(sweep, axis)
    cells = [[row.metrics.of(metric) for row in own] for own in rows.values()]
    values = [cell.value for own in cells for cell in own if cell]
    drawing = charts.empty_figure(charts.label(axis), "", height=130 + 44 * len(rows))
    drawing.add_heatmap(
        x=[charts.label(show(row.point[axis])) for row in next(iter(rows.values()))],
        y=[*map(charts.label, rows)],
        z=[[cell and cell.value for cell in own] for own in cells],
        text=[[figure(cell.value) if cell else "" for cell in own] for own in cells],
        texttemplate="%{text}",
        hovertext=[charts.hover(_said(row, metric) for row in own)["hovertext"] for own in rows.values()],
        hoverinfo="text",
        hoverongaps=False,
        zmin=min(*values, max(values) / LEAST_COLOUR_RANGE) if metric.higher_is_better else min(values),
        zmax=max(values) if metric.higher_is_better else max(*values, LEAST_COLOUR_RANGE * min(values)),
        colorscale="Viridis" if metric.higher_is_better else "Viridis_r",
        showscale=False,
    )
    drawing.update_xaxes(type="category", showgrid=False).update_layout(showlegend=False)
    return drawing.update_yaxes(type="category", autorange="reversed", showgrid=False)
