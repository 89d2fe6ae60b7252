"""The page of comparisons."""

from collections.abc import Sequence
from pathlib import Path

import plotly.graph_objects as go

from bench.core.errors import first_few
from bench.core.metric import figure
from bench.report import verdicts
from bench.report.charts import bars, hover
from bench.report.page import write_page
from bench.store.comparison import Comparison, Replacement, TimeChange

MOST_OPERATORS = 12
REPLACED = "replaced operators"


def write_comparisons(path: Path, comparisons: Sequence[Comparison]) -> Path:
    figures = {str(n): _operator_changes(each) for n, each in enumerate(comparisons) if each.operators}
    return write_page(path, "compare.html.jinja", figures, is_named=True, comparisons=comparisons, verdicts=verdicts)


def _operator_changes(comparison: Comparison) -> go.Figure:
    shown = sorted(verdicts.net(comparison.operators), key=lambda each: -max(each.old_ms, each.new_ms))[:MOST_OPERATORS]
    names = [REPLACED if isinstance(each, Replacement) else verdicts.time_rows([each])[0][0] for each in shown]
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
