"""What the terminal and the page say of a generation."""

import json

import plotly.graph_objects as go

from bench.core.metric import TOKEN_TIMES, figure
from bench.core.result import Decoding, Measured
from bench.report import charts, tables

# Above this share of a plain read, the rest is within what a kernel loses anyway.
MEMORY_BOUND = 0.7


def lines(found: Decoding | None) -> list[str]:
    if found is None:
        return []
    texts = {"End of the prompt": found.prompt, "Generated text": found.text}
    if found.original_text is not None:
        texts["Text of the original model"] = found.original_text
    said = [f"{label}: {json.dumps(text, ensure_ascii=False)}" for label, text in texts.items() if text]
    return [*filter(None, [_bandwidth(found)]), _cache(found), *said]


def _cache(found: Decoding) -> str:
    growth, state = f"grows by {figure(1e3 * found.cache_mb_per_token)} kB a token", figure(1e3 * found.state_mb)
    if not found.state_mb:
        return f"The cache {growth}."
    if not found.cache_mb_per_token:
        return f"The cache is a state of {state} kB, which does not grow."
    return f"The cache holds a state of {state} kB, and {growth}."


def _bandwidth(found: Decoding) -> str | None:
    if not (found.bandwidth_share and found.bandwidth_gb_per_s and found.read_mb_per_token):
        return None
    step = "It is not limited by memory bandwidth, so options can help."
    if found.bandwidth_share >= MEMORY_BOUND:
        step = "It is limited by memory bandwidth: only smaller weights or a larger batch will help much."
    return (
        f"Decoding reads {figure(found.read_mb_per_token)} MB a token, at {found.bandwidth_share:.0%} of the "
        f"{figure(found.bandwidth_gb_per_s)} GB/s that a plain read of that size reaches here. {step}"
    )


def draw(columns: dict[str, Measured]) -> dict[str, go.Figure]:
    figures = {}
    for metric in TOKEN_TIMES:
        if any((own := tables.shapes(columns, metric)).values()):
            figures[metric.key] = charts.bars(own, metric.heading())
    if any(each.token_ms for each in columns.values()):
        figures["positions"] = _by_position(columns)
    return figures


def _by_position(columns: dict[str, Measured]) -> go.Figure:
    drawing = charts.empty_figure("new token", "median time (ms)")
    for title, measured in columns.items():
        for number, (shape, times) in enumerate(measured.token_ms.items()):
            line = {"color": charts.COLOURS[number % len(charts.COLOURS)]}
            line |= {"dash": "dot"} if title == "baseline" and len(columns) > 1 else {}
            name, tokens = f"{title}, {shape}", [*range(2, 2 + len(times))]
            said = charts.hover([name, f"token {n}: {figure(ms)} ms"] for n, ms in zip(tokens, times, strict=True))
            drawing.add_scatter(x=tokens, y=times, name=charts.label(name), mode="lines", line=line, **said)
    return drawing.update_yaxes(rangemode="tozero")
