"""`report.html`. A chart appears only where the run has its data."""

from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from bench.core.disk import shortened, spreadsheet_text
from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.result import Measured
from bench.core.workload import Preview
from bench.explain.events import read_profile
from bench.report import advice, charts, explaining, generation, search_views, tables, words
from bench.report.page import PAGES, write_page
from bench.store.layout import REPORT
from bench.store.run import RunFolder

# Fewer trials say nothing of which option matters.
ENOUGH_TRIALS = 6


def figures_of(run: RunFolder) -> dict[str, go.Figure]:
    columns = words.compared(run.result) if run.result else {}
    return _confirmed(run, columns) | _traced(run, columns) | _screened(run)


def answer_html(run: RunFolder) -> str:
    """Render the top of the page, without styles or scripts."""
    return PAGES.get_template("answer.html.jinja").render(_answer(run, shortened(run.run_dir)), has_scripts=False)


def _answer(run: RunFolder, folder: Path) -> dict[str, Any]:
    columns = words.compared(run.result) if run.result else {}
    step = advice.next_step(run.record, folder)
    return {"run": run, "record": run.record, "result": run.result, "columns": columns, "next_step": step}


def write_report(run: RunFolder) -> Path:
    figures, content = figures_of(run), _answer(run, Path())
    confirmed = run.processes[run.processes["stage"] == "confirm"]
    files = {"trials.csv": run.trials, "profile.csv": run.profile, "processes.csv": confirmed}
    content["downloads"] = {name: spreadsheet_text(table) for name, table in files.items()}
    content |= {"generation": generation, "tables": tables, "trials": run.trial_records, "previews": _previews(run)}
    return write_page(run.run_dir / REPORT, "run.html.jinja", figures, **content)


def _previews(run: RunFolder) -> list[tuple[Preview, str]]:
    """Pair each preview with its image in base64, if it has one and that is still there."""
    previews = []
    for model in run.workload.separate_models if run.record.workload else ():
        for preview in model.previews:
            path = Path(preview.image or "")
            image = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
            previews.append((preview, b64encode(image).decode()))
    return previews


def _confirmed(run: RunFolder, columns: dict[str, Measured]) -> dict[str, go.Figure]:
    result, figures = run.result, generation.draw(columns)
    if not (quantiles := tables.latency_quantiles(run)).empty:
        figures["latency"] = charts.latency_distribution(quantiles, list(tables.titles(run).values()))
    tails, shapes = tables.tails(columns), tables.shapes(columns)
    if any(len(own) > 1 for own in tails.values()):
        figures["tails"] = charts.bars(tails, "latency (ms)")
    if any(shapes.values()):
        figures["shapes"] = charts.bars(shapes, "median latency (ms)")
    if result and (worth := {each.option: each.gain for each in result.worth if each.gain}):
        figures["worth"] = charts.bars({"worth": worth}, "gain from this option (x)").add_vline(1, line=charts.DOTTED)
    if result and result.capacity:
        figures["load"] = charts.latency_against_load(result.capacity)
    return figures


def _traced(run: RunFolder, columns: dict[str, Measured]) -> dict[str, go.Figure]:
    if not columns or run.profile.empty or (times := tables.operator_times(run)).empty:
        return {}
    by_operator = times.set_index("operator")
    own = {title: by_operator[by_operator["title"] == title]["self_ms"] for title in tables.titles(run).values()}
    axis = f"time per {'request' if run.workload.stage_noun else 'inference'} (ms)"
    figures = {"operators": charts.bars({title: dict(ms) for title, ms in own.items() if len(ms)}, axis)}
    figures["operators"].update_yaxes(categoryarray=[*map(charts.label, times["operator"].unique())])
    if run.workload.stage_noun:
        return figures | {"models": charts.bars(tables.model_times(run), axis)}
    with suppress(BenchError):  # Traces are large, and are the first thing that people delete.
        profile = read_profile(run.trace_of([*columns.values()][-1].name))
        figures["timeline"] = explaining.timeline(profile.events, profile.inferences, profile.kernels)
    return figures


def _screened(run: RunFolder) -> dict[str, go.Figure]:
    figures = {}
    trials = run.trials[run.trials["ratio"].notna() & run.trials["cause"].isna()].astype({"gain": float})
    if not (lossy := tables.speed_and_accuracy(run))[0].empty:
        figures["accuracy"] = charts.speed_against_accuracy(*lossy)
    if len(trials) < 2:
        return figures
    figures["trials"] = charts.trial_history(trials)
    # A browser reports no CPU time.
    if costs := [metric for metric in (Metric.CPU_TIME, Metric.MEMORY) if trials[metric.key].notna().any()]:
        figures["trade_offs"] = charts.trade_offs(trials, costs[0])
    if not (scaling := search_views.thread_scaling(trials)).empty:
        figures["scaling"] = search_views.draw_scaling(scaling)
    if len(trials) >= ENOUGH_TRIALS and not (values := search_views.option_values(run, trials)).empty:
        shares = search_views.importance(values, trials["gain"])
        figures["importance"] = charts.bars({"share": dict(100 * shares.head(10))}, "share of the variation (%)")
        figures["parallel"] = search_views.draw_parallel(values[shares.index], trials["gain"])
    return figures
