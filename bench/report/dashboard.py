"""`report.html`. A chart appears only where the run has its data."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from bench.core.disk import shortened, spreadsheet_text
from bench.core.errors import BenchError
from bench.core.result import Measured
from bench.core.workload import Preview
from bench.explain.events import read_profile
from bench.report import advice, charts, explaining, generation, result_views, rows, search_views, tables, words
from bench.report.page import PAGES, write_page
from bench.store.layout import REPORT
from bench.store.run import RunFolder

# Fewer trials say nothing of which option matters.
ENOUGH_TRIALS = 6


def figures_of(run: RunFolder) -> dict[str, go.Figure]:
    columns = words.compared(run.result) if run.result else {}
    return _confirmed(run, columns) | _traced(run, columns) | _screened(run)


def answer_html(run: RunFolder) -> str:
    """The top of the page, without styles or scripts."""
    return PAGES.get_template("answer.html.jinja").render(_answer(run, shortened(run.run_dir)), has_scripts=False)


def _answer(run: RunFolder, folder: Path) -> dict[str, Any]:
    return {
        "record": run.record,
        "result": run.result,
        "columns": words.compared(run.result) if run.result else {},
        "advice": advice,
        "rows": rows,
        "next_step": advice.next_step(run.record, folder),
        "damage": run.damage,
    }


def write_report(run: RunFolder) -> Path:
    figures, answer = figures_of(run), _answer(run, Path())
    return write_page(
        run.run_dir / REPORT,
        "run.html.jinja",
        figures,
        **answer,
        decoding=generation.lines(run.record.decoding),
        trials=run.trial_records,
        providers=result_views.provider_rows(run),
        absent=[[name, own.reason] for name, own in run.record.providers.items() if own.is_absent],
        nodes=result_views.node_rows(run, answer["columns"]) if "operators" in figures else [],
        rates=tables.rate_rows(run),
        topology=result_views.topology(run.record.machine, run.best.plan if run.best else None),
        downloads={
            "trials.csv": spreadsheet_text(run.trials),
            "profile.csv": spreadsheet_text(run.profile),
            "processes.csv": spreadsheet_text(run.processes[run.processes["stage"] == "confirm"]),
        },
        previews=_previews(run),
    )


def _previews(run: RunFolder) -> list[tuple[Preview, str]]:
    """Each with its image in base64, if it has one and that is still there."""
    parts = run.workload.separate_models if run.record.workload else []
    shown = [(each, Path(each.image or "")) for own in parts for each in own.previews]
    return [
        (each, b64encode(path.read_bytes()).decode() if path.is_file() and not path.is_symlink() else "")
        for each, path in shown
    ]


def _confirmed(run: RunFolder, columns: dict[str, Measured]) -> dict[str, go.Figure]:
    result, figures = run.result, generation.draw(columns)
    if not (quantiles := tables.latency_quantiles(run)).empty:
        figures["latency"] = charts.latency_distribution(quantiles, list(tables.titles(run).values()))
    if any(len(own) > 1 for own in result_views.tails(columns).values()):
        figures["tails"] = charts.bars(result_views.tails(columns), "latency (ms)")
    if any(result_views.shapes(columns).values()):
        figures["shapes"] = charts.bars(result_views.shapes(columns), "median latency (ms)")
    if result and (worth := {each.option: each.gain for each in result.worth if each.gain}):
        figures["worth"] = charts.bars({"worth": worth}, "gain from this option (x)").add_vline(1, line=charts.DOTTED)
    if result and result.capacity:
        figures["load"] = charts.latency_against_load(result.capacity)
    return figures


def _traced(run: RunFolder, columns: dict[str, Measured]) -> dict[str, go.Figure]:
    figures = {}
    if columns and not run.profile.empty and not (times := tables.operator_times(run)).empty:
        own = {
            title: times[times["title"] == title].set_index("operator")["self_ms"]
            for title in tables.titles(run).values()
        }
        axis = f"time per {'request' if run.workload.stage_noun else 'inference'} (ms)"
        figures["operators"] = charts.bars({title: dict(ms) for title, ms in own.items() if len(ms)}, axis)
        figures["operators"].update_yaxes(categoryarray=[*map(charts.label, times["operator"].unique())])
        if run.workload.stage_noun:
            return figures | {"models": charts.bars(tables.model_times(run), axis)}
        try:
            profile = read_profile(run.trace_of([*columns.values()][-1].name))
            figures["timeline"] = explaining.timeline(profile.events, profile.inferences, profile.kernels)
        except BenchError:  # Traces are large, and are the first thing that people delete.
            return figures
    return figures


def _screened(run: RunFolder) -> dict[str, go.Figure]:
    figures, trials = {}, tables.screened(run)
    if not (lossy := tables.speed_and_accuracy(run))[0].empty:
        figures["accuracy"] = charts.speed_against_accuracy(*lossy)
    if len(trials) < 2:
        return figures
    figures |= {"trials": charts.trial_history(trials), "trade_offs": charts.trade_offs(trials)}
    if not (scaling := search_views.thread_scaling(trials)).empty:
        figures["scaling"] = search_views.draw_scaling(scaling)
    if len(trials) >= ENOUGH_TRIALS and not (values := search_views.option_values(run, trials)).empty:
        shares = search_views.importance(values, trials["gain"])
        figures["importance"] = charts.bars({"share": dict(100 * shares.head(10))}, "share of the variation (%)")
        figures["parallel"] = search_views.draw_parallel(values[shares.index], trials["gain"])
    return figures
