"""The page of comparisons."""

from collections.abc import Sequence
from pathlib import Path

import plotly.graph_objects as go

from bench.report import verdicts
from bench.report.charts import bars
from bench.report.page import write_page
from bench.store.comparison import Comparison

MOST_OPERATORS = 12


def write_comparisons(path: Path, comparisons: Sequence[Comparison]) -> Path:
    figures = {str(n): _operator_changes(each) for n, each in enumerate(comparisons) if each.operators}
    return write_page(path, "compare.html.jinja", figures, comparisons=comparisons, verdicts=verdicts)


def _operator_changes(comparison: Comparison) -> go.Figure:
    shown = sorted(comparison.operators, key=lambda change: -max(change.old_ms, change.new_ms))[:MOST_OPERATORS]
    names = [row[0] for row in verdicts.time_rows(shown)]
    times = {"old": [change.old_ms for change in shown], "new": [change.new_ms for change in shown]}
    return bars({side: dict(zip(names, own, strict=True)) for side, own in times.items()}, "time per inference (ms)")
