"""A sweep as a table, and the files that hold it."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from bench.core.config import describe, show
from bench.core.disk import atomic, spreadsheet_text
from bench.core.interval import Interval
from bench.core.metric import TOKEN_TIMES, Metric, figure
from bench.core.result import worth_showing
from bench.core.task import TASK_METRICS
from bench.core.text import markdown_prose, markdown_text
from bench.report import markdown, sweep_charts, words
from bench.report.page import write_page
from bench.store.folders import write_record
from bench.store.layout import REPORT
from bench.store.sweep import Sweep, SweepRow

JSON, CSV, MARKDOWN = "sweep.json", "sweep.csv", "sweep.md"
# In the table. The notes below it have each reason whole.
PROBLEM_WIDTH = 28
TASK_LABELS = [own.label for own in TASK_METRICS.values()]
TITLES = {
    Metric.LATENCY_P50: "median (ms)",
    Metric.LATENCY_P95: "p95 (ms)",
    Metric.THROUGHPUT: "requests/s",
    Metric.ITEM_THROUGHPUT: "items/s",
    Metric.CPU_TIME: "CPU (ms)",
    Metric.DOWNLOAD: "download (MB)",
    Metric.TIME_TO_FIRST_TOKEN: "first token (ms)",
    Metric.TIME_PER_TOKEN: "per token (ms)",
    Metric.TOKEN_THROUGHPUT: "tokens/s",
}


def brief(sweep: Sweep) -> list[Metric]:
    """Choose the few metrics that a terminal has room for."""
    if sweep.compares_models:
        return [*dict.fromkeys([Metric.LATENCY_P50, sweep.objective, Metric.THROUGHPUT, Metric.MEMORY])]
    if sweep.has(Metric.TOKEN_THROUGHPUT):
        return [*TOKEN_TIMES, Metric.TOKEN_THROUGHPUT, Metric.MEMORY]
    if sweep.has(Metric.REAL_TIME_FACTOR):
        return [Metric.LATENCY_P50, Metric.LATENCY_P95, Metric.CPU_TIME, Metric.REAL_TIME_FACTOR]
    return [metric for metric in TITLES if not metric.needs]


def table(sweep: Sweep, metrics: Iterable[Metric] = Metric) -> tuple[list[str], list[list[str]]]:
    """The head and the rows, with the figures that any cell has. Those of a batch of one are not given twice."""
    figures = [row.metrics for row in sweep.rows]
    columns = {metric: [each.of(metric) for each in figures] for metric in worth_showing(metrics, figures)}
    cells = {name: [show(row.point[name]) for row in sweep.rows] for name in sweep.vary}
    for metric, own in columns.items():
        if not any(own):
            continue
        cells[TITLES.get(metric, metric.heading())] = [*map(words.interval, own)]
        if metric is Metric.LATENCY_P50 and len(own) > 1:
            cells["relative"] = [_relative(row.relative_latency) for row in sweep.rows]
    if any(row.late_chunks for row in sweep.rows):
        cells["late"] = [str(row.late_chunks or "-") for row in sweep.rows]
    if sweep.price:
        cells["per million"] = [figure(row.cost_per_million) if row.cost_per_million else "-" for row in sweep.rows]
    if sweep.compares_models:
        cells["file (MB)"] = [figure(row.file_mb) if row.file_mb else "-" for row in sweep.rows]
        cells[sweep.quality_measure or "quality"] = [_quality(sweep, row) for row in sweep.rows]
        cells["standing"] = [*map(sweep_charts.standing, sweep.rows)]
    if any(row.error for row in sweep.rows):
        cells["problem"] = [textwrap.shorten(row.error or "", PROBLEM_WIDTH, placeholder=" ...") for row in sweep.rows]
    return list(cells), [*map(list, zip(*cells.values(), strict=True))]


def _quality(sweep: Sweep, row: SweepRow) -> str:
    if row.quality is None:
        return "-"
    is_share = any(own.is_share and own.label == sweep.quality_measure for own in TASK_METRICS.values())
    return f"{row.quality:.1%}" if is_share else f"{row.quality:.4f}"


def answers(sweep: Sweep) -> list[str]:
    """Name the best model, for each size and load."""
    if not sweep.compares_models:
        return []
    lines = []
    for row in (row for row in sweep.rows if row.best):
        own = row.metrics.of(sweep.objective)
        assert own
        figures = f"{sweep.objective.label} is {sweep.objective.show(own.value)}"
        if row.quality is not None:
            figures += f", and {sweep.quality_measure} {_quality(sweep, row)}"
        lines.append(f"Best: {describe(row.point)}. Its {figures}.")
    if not lines:
        return ["No model was shown to meet the constraints."]
    if sweep.is_gated:
        return lines
    step = "Add `accuracy` to the scenario to say how much of it a faster model may lose."
    return [*lines, f"That is the best quality within any constraints. {step}"]


def _relative(ratio: Interval | None) -> str:
    """The row that the others are divided by has no interval."""
    return "1" if ratio and ratio.low == ratio.high == 1 else words.interval(ratio)


def notes(sweep: Sweep, has_relative: bool = True) -> list[str]:
    lines = [f"{describe(row.point)}: {row.error}" for row in sweep.rows if row.error]
    lines += [f"{describe(row.point)} is out: {'; '.join(row.unmet)}." for row in sweep.rows if row.unmet]
    lines += [f"{describe(row.point)} was tuned to {describe(row.changes)}." for row in sweep.rows if row.changes]
    if sweep.compares_models:
        against = "on the labels" if sweep.quality_measure in TASK_LABELS else f"against {sweep.vary['model'][0]}"
        lines.append(f"Quality is the {sweep.quality_measure} {against}.")
        axes = f"{sweep.objective.label}, memory, file size and quality"
        lines.append(f"A model is unbeaten where no other is as good in {axes}, and better in one.")
    if sweep.price:
        lines.append(f"Per million is the cost of that many requests at this throughput, for {sweep.price:g} an hour.")
    lines += [f"Each figure is from {max(row.processes for row in sweep.rows)} fresh processes, with its 95% interval."]
    if any(row.shapes > 1 for row in sweep.rows):
        lines.append(words.MEDIAN_OF_A_MIX)
    if has_relative and len(sweep.rows) > 1:
        lines.append("Relative is a row's median latency divided by the first row's, measured side by side.")
    for label, row in sweep_charts.knees(sweep).items():
        served, latency = (row.metrics.of(metric) for metric in (Metric.THROUGHPUT, Metric.LATENCY_P50))
        assert served and latency
        knee = f"The knee of {label}" if label else "The knee"
        point = f"{figure(served.value)} requests/s and {figure(latency.value)} ms"
        lines.append(f"{knee} is at {point}. Beyond it, latency grows faster than throughput.")
    return lines


def write_sweep(sweep: Sweep, folder: Path) -> None:
    head, rows = table(sweep)
    parts = [f"## {markdown_text(sweep.name)}", *map(markdown_prose, answers(sweep))]
    parts += [markdown.table(head, rows), *map(markdown_prose, notes(sweep))]
    parts += [f"> {markdown_prose(warning.message)}" for warning in sweep.warnings]
    write_record(folder / JSON, sweep)
    for name, text in {CSV: spreadsheet_text(sweep.table()), MARKDOWN: "\n\n".join(parts) + "\n"}.items():
        with atomic(folder / name) as partial:
            partial.write_text(text, encoding="utf-8")
    figures, titles = sweep_charts.draw(sweep), {metric.key: metric.heading() for metric in Metric}
    titles[sweep_charts.QUALITY] = f"quality against {sweep.objective.label}"
    content = {
        "sweep": sweep,
        "answers": answers(sweep),
        "head": head,
        "rows": rows,
        "notes": notes(sweep),
        "titles": titles,
    }
    write_page(folder / REPORT, "sweep.html.jinja", figures, is_named=False, **content)
