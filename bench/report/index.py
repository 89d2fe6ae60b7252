"""`bench report`: one run's page again, or an index over many runs, models and machines."""

from pathlib import Path
from urllib.parse import quote

from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.result import Notice
from bench.report import words
from bench.report.dashboard import write_report
from bench.report.page import write_page
from bench.store.record import REPORT, RUN, Status, run_files
from bench.store.run import Run, load

HEAD = ["run", "date", "machine", "verdict", "gain", "median latency (ms)", "options"]


def write_any(folder: Path) -> tuple[Path, list[Notice]]:
    if (folder / RUN).exists() or not folder.is_dir():
        run = load(folder)
        page = write_report(run)
        unfinished = Notice(code="unfinished_run", message=f"The run is {run.record.status}. Its page is partial.")
        return page, [*run.damage, *[unfinished] * (run.record.status is not Status.FINISHED)]
    rows, warnings = [], []
    for path in sorted(run_files(folder)):
        try:
            run = load(path.parent)
            if not (run.run_dir / REPORT).is_file():
                write_report(run)
        except BenchError as error:
            warnings.append(Notice(code="unreadable_run", message=error.message))
        else:
            rows.append((quote((path.parent.relative_to(folder) / REPORT).as_posix()), _row(run)))
    if not rows and not warnings:
        raise BenchError("bad_run", f"There is no run folder in {folder}. Make one with `bench run`.")
    rows.sort(key=lambda row: row[1][1], reverse=True)
    page = write_page(folder.absolute() / "index.html", "index.html.jinja", {}, head=HEAD, rows=rows, notices=warnings)
    return page, warnings


def _row(run: Run) -> list[str]:
    record, best, machine = run.record, run.best, run.record.machine
    gpus = [gpu.name for gpu in machine.nvidia.gpus]
    gain = run.improvement if run.best and run.best.changes else None
    verdict = "measured" if run.verdict and record.command == "measure" else run.verdict or record.status
    return [
        " ".join(filter(None, [record.name, record.label])),
        f"{record.started_at:%Y-%m-%d %H:%M}",
        ", ".join([machine.cpu_model or machine.arch, f"{len(machine.allowed)} CPUs", *gpus]),
        verdict.replace("_", " "),
        f"{words.interval(gain)} in {record.objective.label}" if gain else "-",
        words.interval(best.metrics.of(Metric.LATENCY_P50) if best else None),
        words.changes(best) if best else "-",
    ]
