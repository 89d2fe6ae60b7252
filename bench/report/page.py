"""`report.html`: one file that needs no network."""

from pathlib import Path

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from bench.core.config import show
from bench.core.cpulist import format_list
from bench.core.files import atomic
from bench.core.objective import figure
from bench.report import charts, tables, words
from bench.store.record import REPORT
from bench.store.run import Run

PAGES = Environment(
    loader=PackageLoader("bench.report", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
PAGES.globals |= {"words": words, "plotly_js": get_plotlyjs}
PAGES.filters |= {"show": show, "figure": figure, "cpulist": format_list}


def write_page(path: Path, template: str, figures: dict[str, go.Figure], **content: object) -> Path:
    drawn = {name: drawing.to_plotly_json() for name, drawing in figures.items()}
    with atomic(path) as partial:
        partial.write_text(PAGES.get_template(template).render(figures=drawn, **content), encoding="utf-8")
    return path


def write_report(run: Run) -> Path:
    titles, figures = tables.titles(run), {}
    if not (quantiles := tables.latency_quantiles(run)).empty:
        figures["latency"] = charts.latency_distribution(quantiles, list(titles.values()))
    if not run.profile.empty:
        figures["operators"] = charts.operator_bars(tables.operator_times(run), list(titles.values()))
    if not (screened := tables.screened(run)).empty:
        figures["trials"] = charts.trial_history(screened)
        figures["trade_offs"] = charts.trade_offs(screened)
    if not (lossy := tables.speed_and_accuracy(run))[0].empty:
        figures["accuracy"] = charts.speed_against_accuracy(*lossy)
    if run.result and run.result.capacity:
        figures["load"] = charts.latency_against_load(run.result.capacity)
    content = {"record": run.record, "result": run.result, "trials": run.trial_records, "rates": tables.rate_rows(run)}
    return write_page(run.run_dir / REPORT, "run.html.jinja", figures, **content)
