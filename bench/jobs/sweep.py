"""`bench sweep`: the figures of every cell of a grid of dimensions, options and loads."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from bench.core.config import Value
from bench.core.progress import Progress
from bench.files.disk import scratch_folder
from bench.files.ownership import remove_own
from bench.machine.turns import Turn
from bench.prepare import grid
from bench.prepare.job import read_job
from bench.prepare.model import dim_names, read_models
from bench.race.constants import FEWEST_HEATS
from bench.report.sweep import JSON, write_sweep
from bench.scenario.flags import Flags
from bench.store.folders import new_folder
from bench.store.sweep import Sweep
from bench.tuning.cells import LEAST_PROCESS_S, Cells, require_time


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
    source, count = job.source, grid.require_axes(job.source)
    models = read_models(source, flags.offline, job.progress)
    axes = grid.read_axes(job, dim_names(source, models))
    require_time(count, count * FEWEST_HEATS * LEAST_PROCESS_S, source.scenario.budget)
    dims = tuple(name for name in axes if name in dim_names(source, models))
    found = Sweep(name=source.name, vary=axes, dims=dims, started_at=started_at, machine=job.machine, rows=())
    # First, so that no measurement is lost to a folder that cannot be written.
    folder = new_folder(Path(out).expanduser(), f"{source.name[:34]}-sweep", started_at, JSON, found) if out else None
    try:
        with scratch_folder() as scratch, Turn(job.machine, source.name, job.progress) as turn:
            rows = Cells(job, models, scratch, turn).measure(grid.points(axes))
    except BaseException:
        if folder:
            remove_own(folder, re.escape(JSON))
        raise
    found = found.replace(rows=tuple(rows), warnings=tuple(job.notices.all))
    if folder:
        write_sweep(found, folder)
    return found, folder
