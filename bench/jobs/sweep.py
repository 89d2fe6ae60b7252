"""`bench sweep`: the figures of every cell of a grid of dimensions, options and loads."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from bench.core.config import Value
from bench.core.ownership import remove_own
from bench.core.progress import Progress
from bench.jobs import sweep_grid
from bench.jobs.sweep_cells import LEAST_PROCESS_S, Cells, require_time
from bench.model.prepared import read_models
from bench.race.constants import FEWEST_HEATS
from bench.report.sweep import JSON, write_sweep
from bench.requests.kinds import kind_of
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.store.folders import new_folder
from bench.store.sweep import Sweep


def sweep(
    scenario: str | Path,
    vary: Mapping[str, Sequence[Value]] | None = None,
    *,
    out: str | Path | None = "results",
    progress: Progress | None = None,
    **flags: Any,
) -> pd.DataFrame:
    """A row for each cell, with each figure and the ends of its interval. `attrs` has `run_dir` and `warnings`.

    `vary` gives the values of dimensions, options, `rate` and `clients`, beside those that the scenario gives.
    `flags` are those of `run`, and `settings`. With `out` None, no files are written.
    """
    found, folder = run_sweep(scenario, Flags(**flags, vary=vary or {}), out, progress)
    table = found.table()
    table.attrs = {"run_dir": folder, "warnings": [warning.message for warning in found.warnings]}
    return table


def run_sweep(
    scenario: str | Path, flags: Flags, out: str | Path | None, progress: Progress | None
) -> tuple[Sweep, Path | None]:
    job, started_at = read_job(scenario, flags, progress), datetime.now(UTC)
    source, count = job.source, sweep_grid.require_axes(job.source)
    models = read_models(source, flags.offline, job.progress)
    dim_names = kind_of(source.scenario).dim_names(source, models)
    axes = sweep_grid.read_axes(job, dim_names)
    require_time(count, count * FEWEST_HEATS * LEAST_PROCESS_S, source.scenario.budget)
    dims = tuple(name for name in axes if name in dim_names)
    found = Sweep(name=source.name, vary=axes, dims=dims, started_at=started_at, machine=job.machine, rows=())
    # First, so that no measurement is lost to a folder that cannot be written.
    folder = new_folder(Path(out).expanduser(), f"{source.name[:34]}-sweep", started_at, JSON, found) if out else None
    try:
        with job.target.reserved(source.name, job.progress) as (scratch, turn):
            rows = Cells(job, models, scratch, turn).measure(sweep_grid.points(axes))
    except BaseException:
        if folder:
            remove_own(folder, re.escape(JSON))
        raise
    found = found.replace(rows=tuple(rows), warnings=tuple(job.notices.all))
    if folder:
        write_sweep(found, folder)
    return found, folder
