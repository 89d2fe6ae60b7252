"""`bench sweep`: the figures of every cell of a grid of models, dimensions, options and loads."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from bench.core import clock
from bench.core.config import Config, Value, show
from bench.core.disk import scratch_folder
from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.ownership import remove_own
from bench.core.progress import Progress
from bench.jobs.record_server import Asked, with_server
from bench.jobs.run import run
from bench.jobs.sweep_cells import Cell, Cells, require_time, row_of
from bench.jobs.sweep_grid import TARGET, job_at, options_of, points, read_axes
from bench.jobs.sweep_models import MODEL, ModelList
from bench.jobs.sweep_quality import ModelComparison
from bench.model.prepared import read_models
from bench.race.constants import FEWEST_HEATS
from bench.race.criteria import Criteria
from bench.report.sweep import JSON, write_sweep
from bench.requests.kinds import kind_of
from bench.scenario.flags import Flags
from bench.search.job_spec import JobSpec
from bench.store.folders import new_folder
from bench.store.sweep import Sweep
from bench.targets.registry import open_targets

# The least that a cell's process can take, with its block.
LEAST_PROCESS_S = 0.25


def sweep(
    scenario: str | Path | None = None,
    vary: Mapping[str, Sequence[Value]] | None = None,
    *,
    tune: bool = False,
    price: float | None = None,
    out: str | Path | None = "results",
    progress: Progress | None = None,
    **flags: Any,
) -> pd.DataFrame:
    """Return a row for each cell, with each figure and the ends of its interval. `attrs` has `run_dir` and `warnings`.

    `vary` gives the values of `model`, `target`, dimensions, options, `rate` and `clients`, beside the scenario's.
    With `tune`, each cell is first tuned as by `run`. `price` is this machine's for an hour.
    `flags` are those of `run`, and `settings`. With `out` None, no files are written.
    """
    found, folder = run_sweep(scenario, Flags(**flags, vary=vary or {}), out, progress, tune, price)
    table = found.table()
    table.attrs = {"run_dir": folder, "warnings": [warning.message for warning in found.warnings]}
    return table


def run_sweep(
    scenario: str | Path | None,
    flags: Flags,
    out: str | Path | None,
    progress: Progress | None,
    tune: bool = False,
    price: float | None = None,
) -> tuple[Sweep, Path | None]:
    if price is not None and not 0 < price < math.inf:
        raise BenchError("usage", f"--price is what this machine costs for an hour, such as 0.17, and not {price:g}.")
    progress = progress or Progress()
    with with_server(scenario, flags, out if tune else None, progress) as asked:
        return _sweep(asked, out, progress, tune, price)


def _sweep(
    asked: Asked, out: str | Path | None, progress: Progress, tune: bool, price: float | None
) -> tuple[Sweep, Path | None]:
    listed, started_at = ModelList(asked.scenario, asked.flags, progress), datetime.now(UTC)
    if names := [*listed.locations]:
        asked = asked._replace(scenario=listed.source_of(names[0]))
    places = [*map(show, listed.source.scenario.vary.get(TARGET, ()))]
    if places and asked.flags.target:
        raise BenchError("usage", "--target names one target, and `target` is varied too. Keep one of the two.")
    targets = open_targets(places, progress) if places else None
    job = asked.job(progress, times_programs=False, target=targets and targets.named(""))
    job = replace(job, target=targets or job.target)
    source = job.source
    if not source.scenario.vary:
        raise BenchError("usage", "Say what to vary, as in --vary batch_size=1,4,16, or under `vary` in the scenario.")
    count = math.prod(len({*values}) for values in source.scenario.vary.values())
    models = read_models(source, job.flags.offline, progress)
    dim_names = kind_of(source.scenario).dim_names(source, models)
    axes = read_axes(job, dim_names)
    require_time(count, count * FEWEST_HEATS * LEAST_PROCESS_S, source.scenario.budget)
    if tune and (options := options_of(points(axes)[0], dim_names)):
        raise BenchError("usage", f"--tune chooses the options itself. Leave it out, or do not vary {min(options)}.")
    first = Cell({}, job, models)
    by_model = {name: _read_model(listed, name, job) for name in names[1:]}
    cells = [replace(by_model.get(str(point.get(MODEL)), first), point=point) for point in points(axes)]

    dims = tuple(name for name in axes if name in dim_names)
    found = Sweep(
        name=source.name, vary=axes, dims=dims, started_at=started_at, machine=job.machine, rows=(), price=price
    )
    # First, so that no measurement is lost to a folder that cannot be written.
    folder = new_folder(Path(out).expanduser(), f"{source.name[:34]}-sweep", started_at, JSON, found) if out else None
    try:
        if tune:
            _tune(cells, dim_names, folder.parent if folder else None)
        found = _measure(found, cells, job, dim_names)
    except BaseException:
        if folder:
            remove_own(folder, re.escape(JSON))
        raise
    if folder:
        write_sweep(found, folder)
    return found, folder


def _read_model(listed: ModelList, name: str, first: JobSpec) -> Cell:
    """A file that is missing is the user's mistake, and ends the sweep. One that cannot be read is only a row."""
    try:
        job = replace(first, source=listed.source_of(name))
        return Cell({}, job, read_models(job.source, job.flags.offline, job.progress))
    except BenchError as error:
        if error.code != "bad_model":
            raise
        return Cell({}, error=error.message.partition("\n")[0])


def _tune(cells: Sequence[Cell], dim_names: Sequence[str], out: Path | None) -> None:
    """Give each cell the options that a run of its own recommends. The files' precisions stay as they are."""
    with ExitStack() as stack, clock.stopped():
        home = out or stack.enter_context(scratch_folder())
        for number, cell in enumerate(cells, 1):
            if cell.job is None:
                continue
            job = job_at(cell.point, cell.job, dim_names, without=("vary", "accuracy"))
            job.progress.extra_time("Tuning each cell for one budget")
            job.progress.scenario(cell.name, number, len(cells))
            kept: dict[str, Any] = {
                name: getattr(job.flags, name) for name in ("runtimes", "offline", "target", "command")
            }
            try:
                done = run(job.source, out=home, progress=job.progress, **kept)
            except BenchError as error:
                job.notices.add("not_tuned", f"{cell.name} could not be tuned, and is as it was: {error.message}")
                continue
            result = done.require_result()
            chosen: Config = (result.best or result.nearest or result.baseline).changes
            cell.tuned, cell.run_dir = chosen, done.run_dir if out else None


def _measure(found: Sweep, cells: Sequence[Cell], job: JobSpec, dim_names: Sequence[str]) -> Sweep:
    """Only a choice among models has an objective and constraints."""
    criteria = job.criteria if found.compares_models else Criteria(Metric.LATENCY_P50, job.criteria.threshold)
    with job.target.reserved(job.source.name, job.progress) as (scratch, turn):
        measured = Cells(job, criteria, dim_names, scratch, turn)
        measured.try_all(cells)
        comparison = ModelComparison(cells, measured, dim_names) if found.compares_models else None
        evidence = measured.race()
    rows = tuple(row_of(cell, evidence, found.price) for cell in cells)
    found = found.replace(rows=rows, warnings=tuple(job.notices.all))
    return comparison.added_to(found, evidence, criteria) if comparison else found
