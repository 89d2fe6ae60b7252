"""A scenario's figures over time, in the shape in which they are printed as JSON."""

from datetime import datetime
from typing import Any

from bench.core.config import Config
from bench.core.interval import Interval
from bench.core.metric import Metric
from bench.core.record import Record
from bench.core.result import Notice


class Point(Record):
    label: str | None
    commit: str | None
    started_at: datetime
    run_dir: str
    runtime: str
    model_sha256: str
    config: Config
    figure: Interval
    host: str = ""
    scenario_key: str = ""
    """A fingerprint of what its scenario says beside the model and the budget."""
    changed: tuple[str, ...] = ()
    """What is not as in the run before: model, runtime, machine, scenario or options."""
    warnings: tuple[Notice, ...] = ()

    @property
    def title(self) -> str:
        return self.label or (self.commit or "")[:8] or f"{self.started_at:%Y-%m-%d %H:%M}"


class Shifted(Record):
    index: int
    at: str
    """The title of the first run at the new level."""
    ratio: Interval
    """The new level over the old."""
    worse: bool
    provisional: bool
    """Whether only one run shows it."""
    differences: tuple[str, ...]
    """What is not as in the run before: what its point has under `changed`, and the commit."""


class Series(Record):
    name: str
    command: str
    objective: Metric
    threshold: float
    machine: dict[str, Any]
    workload: dict[str, Any]
    points: tuple[Point, ...]
    changes: tuple[Shifted, ...]
    creep: Interval | None
    """The last run's level over the first's, beyond the changes."""
    level: tuple[float, ...]
    outliers: tuple[int, ...] = ()
    """The indices of the single runs that are far from their neighbours, and are in no level."""
    follows: str | None = None
    """How it differs from an earlier series of the same name."""


class History(Record):
    series: tuple[Series, ...]
    warnings: tuple[Notice, ...] = ()
