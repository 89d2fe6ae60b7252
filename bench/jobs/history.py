"""`bench history`: the trend of each scenario over its run folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.jobs.history_series import history as stored_history
from bench.scenario.flags import Flags
from bench.scenario.loader import load_scenario
from bench.store.history import History


def history(
    *folders: str | Path,
    name: str | None = None,
    metric: Metric | str | None = None,
    scenario: str | Path | None = None,
    releases: Sequence[str] = (),
    out: str | Path = "results",
    progress: Progress | None = None,
    **flags: Any,
) -> History:
    """Follow the runs at any depth in `folders`, or else in `out`: all of them, or those of a `name` or `scenario`.

    `metric` is by default each scenario's own objective. With `releases` or `runtimes`, the scenario is first measured
    under each, into `out`. `flags` are those of `measure`.
    """
    asked, warnings = Flags(**flags), list[Notice]()
    if releases or asked.runtimes:
        if scenario is None:
            raise BenchError("usage", "Name the scenario to measure under these releases.")
        from bench.jobs.history_releases import measure_releases  # Slow to import, and reading runs needs none of it.

        warnings = measure_releases(scenario, releases, asked, Path(out).expanduser(), progress or Progress())
        folders = (*folders, out)
    name = load_scenario(scenario).name if scenario else name
    found = stored_history(*(folders or [out]), name=name, metric=metric)
    return found.replace(warnings=(*warnings, *found.warnings))
