"""A suite in the words that the terminal and its page share, and that page."""

from pathlib import Path

import plotly.graph_objects as go

from bench.core.config import describe
from bench.core.errors import first_few
from bench.core.metric import times
from bench.core.result import Difference
from bench.report import navigation, words
from bench.report.charts import COLOURS, empty_figure, error_bars, hover, label
from bench.report.page import write_page
from bench.store.layout import REPORT
from bench.store.overview import Cell, JobState, Overview

# Warnings of a run that its place in a table must not hide.
SHOWN_WARNINGS = {"busy_machine": "busy machine", "throttled": "throttled", "guessed_shape": "guessed shape"}
SHOWN_WARNINGS |= {"accuracy_unproven": "accuracy unproven", "optimizer_changes_outputs": "optimizer changes outputs"}
MOST_BARS = 60


def verdict_of(cell: Cell) -> str:
    if cell.comparison and cell.comparison.failures and cell.comparison.verdict is not Difference.SLOWER:
        return JobState.FAILED
    return str(cell.verdict or (cell.comparison.verdict if cell.comparison else cell.state))


def outcome(cell: Cell) -> str:
    codes = cell.warnings or [warning.code for warning in (cell.comparison.warnings if cell.comparison else ())]
    reasons = cell.comparison.failures if cell.comparison and verdict_of(cell) == JobState.FAILED else ()
    notes = ", ".join([*reasons, *(SHOWN_WARNINGS[code] for code in codes if code in SHOWN_WARNINGS)])
    return verdict_of(cell).replace("_", " ") + (f" ({notes})" if notes else "")


def gain(cell: Cell) -> str:
    tuned = cell.improvement if cell.changes else None
    ratio = cell.comparison.ratio if cell.comparison else tuned
    return f"{times(ratio.value)}x ({times(ratio.low)} to {times(ratio.high)})" if ratio else ""


def figure(cell: Cell) -> str:
    return f"{cell.objective.label} {cell.objective.show(cell.figure.value)}" if cell.objective and cell.figure else ""


def options(cell: Cell) -> str:
    return "" if cell.changes is None else describe(cell.changes) or "the baseline"


def table(overview: Overview) -> tuple[list[str], list[list[str]]]:
    """A row for each scenario and kind, without the columns that are empty."""
    shown = [overview.jobs[index] for row in overview.matrix.values() for index in row.values()]
    columns = {
        "scenario": [cell.scenario for cell in shown],
        "kind": [cell.kind for cell in shown] if len(overview.kinds) > 1 else [],
        "verdict": [*map(outcome, shown)],
        "new time / old time" if overview.command == "compare" else "gain": [*map(gain, shown)],
        "best": [*map(figure, shown)],
        "cost per million requests": [words.interval(c.cost_per_million) if c.cost_per_million else "" for c in shown],
        "options": [*map(options, shown)],
    }
    kept = {head: cells for head, cells in columns.items() if any(cells)}
    return list(kept), [list(row) for row in zip(*kept.values(), strict=True)]


def purchases(overview: Overview) -> list[str]:
    lines = []
    for each in overview.cheapest:
        choice = "no machine kind with a price gave a usable configuration."
        if each.kind:
            choice = f"{each.kind}, at {words.interval(each.cost_per_million)} per million requests."
        tie = f" Its interval overlaps that of {', '.join(each.tied)}." if each.tied else ""
        lines.append(f"{each.scenario}: {choice}{tie}")
    return lines


def slowdowns(overview: Overview) -> list[str]:
    lines = []
    for each in overview.regressions:
        if each.verdict is Difference.SLOWER:
            lines.append(f"{each.scenario} is worse on {each.kind} than {each.against}: {words.ratio(each.ratio)}.")
    for twin in overview.twins:
        if twin.slower:
            lines.append(f"{twin.host} takes {times(twin.ratio)}x the time of the other hosts of {twin.kind}.")
    return lines


def failures(overview: Overview) -> list[str]:
    """Jobs that share a cause share a line."""
    hosts: dict[tuple[str, str], list[str]] = {}
    for cell in overview.jobs:
        if cell.state is not JobState.DONE:
            cause = cell.error.message if cell.error else "The suite was stopped before this job finished."
            hosts.setdefault((cell.scenario, cause), []).append(cell.host or cell.kind)
    if sum(len(kind.hosts) for kind in overview.kinds) > 1:
        return [f"{scenario} on {first_few(names)}: {cause}" for (scenario, cause), names in hosts.items()]
    return [f"{scenario}: {cause}" for scenario, cause in hosts]


def write_overview(overview: Overview) -> Path:
    index = Path(overview.page)

    def link(cell: Cell) -> str | None:
        page = Path(cell.run_dir or "", REPORT)
        return navigation.href(page, index) if cell.run_dir and page.is_file() else None

    said = {"verdict_of": verdict_of, "outcome": outcome, "gain": gain, "figure": figure, "options": options}
    priced = sum(bool(overview.jobs[n].cost_per_million) for row in overview.matrix.values() for n in row.values())
    figures = {"costs": _costs(overview)} if 1 < priced <= MOST_BARS else {}
    lines = {"purchases": purchases(overview), "slowdowns": slowdowns(overview), "failures": failures(overview)}
    write_page(index, "fleet.html.jinja", figures, is_named=False, overview=overview, said=said, link=link, **lines)
    for cell in overview.jobs:
        if cell.run_dir:
            navigation.link_back(Path(cell.run_dir, REPORT), index, overview.name)
    return index


def _costs(overview: Overview) -> go.Figure:
    """Draw dots rather than bars, since scenarios can lie orders of magnitude apart."""
    rows = len(overview.matrix) * max(2, len(overview.kinds))
    drawing = empty_figure("cost per million requests, with 95% intervals", "", height=130 + 22 * rows)
    for number, kind in enumerate(overview.kinds):
        cells = [overview.jobs[row[kind.name]] for row in overview.matrix.values()]
        costs = [(cell, cell.cost_per_million) for cell in cells if cell.cost_per_million]
        drawing.add_scatter(
            x=[cost.value for _, cost in costs],
            y=[label(cell.scenario) for cell, _ in costs],
            error_x=error_bars([cost for _, cost in costs], width=0),
            name=label(kind.name),
            mode="markers",
            orientation="h",
            **hover([f"{c.scenario} on {kind.name}", f"per million: {words.interval(cost)}"] for c, cost in costs),
            marker={"size": 9, "color": COLOURS[number % len(COLOURS)]},
        )
    drawing.update_layout(scattermode="group", scattergap=0.5).update_xaxes(type="log", tickformat="~g", dtick="D2")
    return drawing.update_yaxes(type="category", autorange="reversed")
