"""The pages of compare, inspect, diff, layers and trace, and their charts."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from bench.core.errors import first_few
from bench.core.metric import figure
from bench.explain.breakdown import host_parts
from bench.explain.parts import LABELS, Part
from bench.report import verdicts
from bench.report.charts import COLOURS, GREY, bars, empty_figure, hover, label
from bench.report.page import Figures, write_page
from bench.report.sections import Section, Summary, first_not_finite
from bench.store.comparison import Comparison, Replacement, TimeChange

if TYPE_CHECKING:
    from bench.model.tensor_changes import Distribution

MOST_ROWS, MOST_HISTOGRAMS, MOST_BARS, MOST_OPERATORS, MOST_TICKS = 2000, 600, 1500, 10, 6
CALL_ROW, OTHERS_ROW, GPU_ROW = "whole call", "other operators", "on the GPU"
MOST_COMPARED, REPLACED_ROW = 12, "replaced operators"
# The legend's name and the colour of each kind of bar.
SPANS = {
    Part.BEFORE: ("outside any node", GREY),
    Part.BETWEEN: ("first to last node", COLOURS[5]),
    Part.CPU: ("CPU time", COLOURS[0]),
    Part.COMPILED: ("compiled subgraph, host time", COLOURS[0]),
    Part.LAUNCH: ("launch, host time", COLOURS[4]),
    Part.COPY: ("copy node, host time", COLOURS[3]),
    Part.DEVICE_KERNELS: ("kernel, GPU time", COLOURS[2]),
    Part.DEVICE_COPIES: ("copy, GPU time", COLOURS[1]),
}


def write_sections(
    path: Path, title: str, sections: Sequence[Section], found: Summary, figures: Figures, histograms: object = None
) -> Path:
    content = {"title": title, "sections": sections, "notices": found["warnings"], "most_rows": MOST_ROWS}
    drawn = {name: each for name, each in figures.items() if each.data}
    return write_page(path, "sections.html.jinja", drawn, is_named=True, histograms=histograms, **content)


def write_layers(
    path: Path, found: Summary, sections: Sequence[Section], distributions: Mapping[str, "Distribution"]
) -> Path:
    """The page opens on the histogram of the first tensor to diverge, or else of the first that is not finite."""
    sides, names = [found["name"], *filter(None, [found["against"]])], list(distributions)
    notable = [name for name in (found["first_divergence"], first_not_finite(found)) if name]
    kept = {*notable, *names[:: max(1, math.ceil(len(names) / MOST_HISTOGRAMS))]}
    histograms = {
        "tensors": [_histogram(name, distributions[name]) for name in names if name in kept],
        "first": next(iter(notable), None),
        "in_all": len(names),
        "sides": sides,
        "legend": [*map(label, sides)],
        "colours": COLOURS,
    }
    figures = {"range": along_the_graph(found)} if names else {}
    return write_sections(path, " against ".join(sides), sections, found, figures, histograms)


def _histogram(name: str, own: "Distribution") -> dict[str, Any]:
    return vars(own) | {"name": name, "feature_map": None if own.feature_map is None else own.feature_map.tolist()}


def _by_position(drawn: go.Figure, count: int) -> go.Figure:
    """Positions are whole numbers from 1."""
    margin = max(0.5, count / 50)
    return drawn.update_xaxes(range=[1 - margin, count + margin], tickformat=",d", dtick=1 if count < 10 else None)


def costs(nodes: Sequence[Summary]) -> go.Figure:
    drawn = empty_figure("node, in graph order", "cumulative share (%)")
    for key, name, unit, scale in (("macs", "MACs", "MACs", 1), ("activation_bytes", "activation memory", "MB", 1e6)):
        running = np.cumsum([node[key] or 0 for node in nodes], dtype=float)
        # The line steps only at these.
        steps = [number for number, node in enumerate(nodes) if node[key]]
        if not steps:
            continue
        shares = (100 * running[steps] / running[-1]).round(3).tolist()
        lines = (
            [nodes[n]["node"], f"{figure(nodes[n][key] / scale)} {unit}", f"{share:.1f}% of the {name} so far"]
            for n, share in zip(steps, shares, strict=True)
        )
        drawn.add_scatter(x=[n + 1 for n in steps], y=shares, name=name, line_shape="hv", **hover(lines))
    return _by_position(drawn, len(nodes)).update_yaxes(range=[0, 104])


def along_the_graph(found: Summary) -> go.Figure:
    """Plot each tensor's error where there is another side, and otherwise its magnitude."""
    rows, quantity = found["tensors"], "relative error" if found["against"] else "largest absolute value"
    key = "relative_error" if found["against"] else "max"
    known = {number: row for number, row in enumerate(rows, 1) if row[key] is not None}
    values = {number: row[key] if found["against"] else max(-row["min"], row["max"]) for number, row in known.items()}
    values = {number: value for number, value in values.items() if math.isfinite(value)}
    ticks = _log_ticks(values.values())
    drawn = empty_figure("tensor, in graph order", f"{quantity} (log scale)")
    drawn.add_scatter(
        x=list(values),
        y=[math.log10(value) if value else min(ticks) for value in values.values()],
        mode="markers",
        marker={"size": 5 if len(values) > 50 else 9},
        **hover([rows[number - 1]["name"], f"{quantity} {value:.3g}"] for number, value in values.items()),
    )
    if number := next((n for n, row in enumerate(rows, 1) if row["name"] == found["first_divergence"]), None):
        side = "left" if number <= len(rows) / 2 else "right"
        place = {"x": number, "y": 1, "yref": "paper", "xanchor": side, "yanchor": "bottom"}
        drawn.add_vline(number, line={"color": COLOURS[1], "dash": "dot"})
        drawn.add_annotation(text="first to diverge", showarrow=False, **place)
    margin = (max(ticks) - min(ticks)) / 20 or 1
    drawn.update_yaxes(tickvals=[*ticks], ticktext=[*ticks.values()], range=[min(ticks) - margin, max(ticks) + margin])
    return _by_position(drawn, len(rows)).update_layout(showlegend=False)


def _log_ticks(values: Collection[float]) -> dict[int, str]:
    """Label a few powers of ten around the values, by exponent. A log axis has no 0, so that gets the lowest tick."""
    exponents = [math.log10(value) for value in values if value]
    if not exponents:
        return {0: "0"}
    low = math.floor(min(exponents))
    high = max(low + 1, math.ceil(max(exponents)))
    step = math.ceil((high - low) / MOST_TICKS)
    ticks = {n: f"{10.0**n:,g}" if abs(n) <= 3 else f"1e{n}" for n in range(low, high + step, step)}
    return ({low - step: "0"} if 0 in values else {}) | ticks


def timeline(events: pd.DataFrame, inferences: pd.DataFrame, kernels: pd.DataFrame) -> go.Figure:
    """Draw the last inference that has nodes: the whole call, the host's span of each node, and the GPU's work."""
    run = events["run"].max()
    nodes = events[events["run"] == run]
    slowest = nodes.groupby("op_type")["host_ms"].sum().nlargest(MOST_OPERATORS).index
    labels = {name: label(name) for name in slowest}
    call = _call_spans(nodes, inferences[inferences["run"] == run])
    on_host = nodes.assign(part=host_parts(nodes), row=nodes["op_type"].map(labels).fillna(OTHERS_ROW))
    on_gpu = _gpu_spans(kernels[kernels["run"] == run])
    spans = pd.concat([table for table in (*call, on_host, on_gpu) if len(table)], ignore_index=True)
    shown = pd.concat([*call, spans[spans["row"] != CALL_ROW].nlargest(MOST_BARS, "total_ms")])
    rows = [row for row in dict.fromkeys([CALL_ROW, *labels.values(), OTHERS_ROW, GPU_ROW]) if row in {*shown["row"]}]
    axis = "time in the last call (ms)"
    if len(shown) < len(spans):
        axis += f", the longest {MOST_BARS:,} of {len(spans):,} spans"
    drawn = empty_figure(axis, "", height=130 + 26 * len(rows) + 16 * shown["part"].nunique())
    for part in SPANS:
        if len(own := shown[shown["part"] == part]):
            _add_spans(drawn, own.assign(start_ms=own["start_ms"] - spans["start_ms"].min()), *SPANS[part])
    drawn.update_layout(barmode="overlay").update_xaxes(rangemode="tozero")
    return drawn.update_yaxes(type="category", categoryarray=rows, autorange="reversed", dtick=1)


def _call_spans(nodes: pd.DataFrame, call: pd.DataFrame) -> list[pd.DataFrame]:
    if call.empty:  # The profile ends before its only inference does.
        return []
    start, first = call["start_ms"].iloc[0], nodes["start_ms"].min()
    last, end = (nodes["start_ms"] + nodes["total_ms"]).max(), start + call["total_ms"].iloc[0]
    spans = [
        (LABELS[Part.BEFORE], Part.BEFORE, start, first - start),
        ("all nodes, with their gaps", Part.BETWEEN, first, last - first),
        (LABELS[Part.AFTER], Part.BEFORE, last, max(0.0, end - last)),
    ]
    return [pd.DataFrame(spans, columns=["node", "part", "start_ms", "total_ms"]).assign(row=CALL_ROW)]


def _gpu_spans(kernels: pd.DataFrame) -> pd.DataFrame:
    return kernels.assign(
        node=kernels["node"].where(kernels["node"] != "", kernels["kernel"]),
        part=kernels["is_copy"].map({True: Part.DEVICE_COPIES, False: Part.DEVICE_KERNELS}),
        row=GPU_ROW,
    )


def _add_spans(drawn: go.Figure, spans: pd.DataFrame, name: str, colour: str) -> None:
    drawn.add_bar(
        base=spans["start_ms"].round(4).tolist(),
        x=spans["total_ms"].round(4).tolist(),
        y=spans["row"].tolist(),
        **hover([node, f"{figure(ms)} ms", name] for node, ms in zip(spans["node"], spans["total_ms"], strict=True)),
        name=name,
        orientation="h",
        # The outline keeps a span visible that is narrower than a pixel.
        marker={"color": colour, "line": {"width": 0.7, "color": colour}},
    )


def write_comparisons(path: Path, comparisons: Sequence[Comparison]) -> Path:
    figures = {str(n): _operator_changes(each) for n, each in enumerate(comparisons) if each.operators}
    return write_page(path, "compare.html.jinja", figures, is_named=True, comparisons=comparisons, verdicts=verdicts)


def _operator_changes(comparison: Comparison) -> go.Figure:
    shown = sorted(verdicts.net(comparison.operators), key=lambda each: -max(each.old_ms, each.new_ms))[:MOST_COMPARED]
    names = [REPLACED_ROW if isinstance(each, Replacement) else verdicts.time_rows([each])[0][0] for each in shown]
    sides = {"old": [change.old_ms for change in shown], "new": [change.new_ms for change in shown]}
    drawn = bars({side: dict(zip(names, ms, strict=True)) for side, ms in sides.items()}, "time per inference (ms)")
    for series, (side, times_ms) in zip(drawn.data, sides.items(), strict=True):
        pairs = zip(shown, times_ms, strict=True)
        series.update(hover([_types(each, side), f"{side}: {figure(ms)} ms"] for each, ms in pairs))
    return drawn


def _types(change: TimeChange, side: str) -> str:
    if isinstance(change, Replacement):
        return first_few(change.removed if side == "old" else change.added)
    return change.op_type
