"""`bench report`: one run's page again, or an index over many runs, models and machines."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.result import Notice
from bench.core.text import counted
from bench.report import history, navigation, sweep, words
from bench.report.dashboard import write_report
from bench.report.page import write_page
from bench.store.layout import REPORT, Status, is_run_folder, run_files
from bench.store.run import RunFolder, read_run
from bench.store.suite import INDEX, SUITE, load_suite
from bench.store.sweep import Sweep

HEAD = ["run", "started (UTC)", "machine", "verdict", "gain", "median latency (ms)", "options"]


class Entry(NamedTuple):
    page: Path
    name: str
    started_at: datetime
    cells: list[str]
    kind: str = "run"


def write_any(folder: Path) -> tuple[Path, list[Notice]]:
    if folder.is_dir() and not is_run_folder(folder):
        return _write_index(folder.absolute())
    run = read_run(folder)
    page = write_report(run)
    if run.record.status is Status.FINISHED:
        return page, run.damage
    unfinished = Notice(code="unfinished_run", message=f"The run is {run.record.status}. Its page is partial.")
    return page, [*run.damage, unfinished]


def _write_index(folder: Path) -> tuple[Path, list[Notice]]:
    entries, warnings = [*_sweeps(folder), *_suites(folder)], []
    for path in sorted(run_files(folder)):
        try:
            entries.append(_of_run(read_run(path.parent)))
        except BenchError as error:
            warnings.append(Notice(code="unreadable_run", message=error.message))
    if not entries and not warnings:
        raise BenchError("bad_run", f"There is no run folder in {folder}. Make one with `bench run`.")
    entries.sort(key=lambda entry: entry.started_at, reverse=True)
    index, trend = navigation.place_of(folder / INDEX), navigation.place_of(folder / history.PAGE)
    link = partial(navigation.href, page=index)
    content = {"head": HEAD, "entries": entries, "link": link, "history": trend.is_file() and link(trend)}
    counts = ", ".join(counted(count, kind) for kind, count in sorted(Counter(each.kind for each in entries).items()))
    write_page(index, "index.html.jinja", {}, is_named=False, notices=warnings, counts=counts or "No run", **content)
    for page in (trend, *(entry.page for entry in entries)):
        navigation.link_back(page, index, "All runs")
    return index, warnings


def _of_run(run: RunFolder) -> Entry:
    record, best, page = run.record, run.best, navigation.place_of(run.run_dir / REPORT)
    verdict = "measured" if run.verdict and record.command == "measure" else run.verdict or record.status
    cells = [
        words.place(record),
        verdict.replace("_", " "),
        _gain(run),
        words.interval(best.metrics.of(Metric.LATENCY_P50) if best else None),
        words.changes(best) if best else "-",
    ]
    name = " ".join(filter(None, [record.name, record.label]))
    return Entry(page if page.is_file() else write_report(run), name, record.started_at, cells)


def _gain(run: RunFolder) -> str:
    """The gain that the run's own page starts with."""
    if not (run.result and run.best and run.best.changes and run.improvement):
        return "-"
    command = run.result.application
    if command and command.replay and command.improvement:
        return f"{words.interval(command.improvement)} on the command"
    return f"{words.interval(run.improvement)} in {run.record.objective.label}"


def _sweeps(folder: Path) -> Iterator[Entry]:
    for page in filter(Path.is_file, folder.glob(f"*/{REPORT}")):
        with suppress(OSError, ValueError):  # It is the page of something else.
            found = Sweep.model_validate_json(page.with_name(sweep.JSON).read_bytes())
            cells = [words.machine(found.machine), "sweep", "-", "-", " by ".join(found.vary)]
            yield Entry(page, found.name, found.started_at, cells, "sweep")


def _suites(folder: Path) -> Iterator[Entry]:
    for file in folder.glob(f"*/{SUITE}"):
        page = navigation.place_of(file.with_name(INDEX))
        with suppress(BenchError):  # Its runs are still listed one by one.
            record = load_suite(file.parent).record
            machines = "; ".join(dict.fromkeys(host.description for host in record.hosts))
            cells = [machines, "suite", "-", "-", counted(len(record.tasks), "scenario")]
            if page.is_file():
                yield Entry(page, record.name, record.started_at, cells, "suite")
