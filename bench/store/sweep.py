"""The result of a sweep, in the shape in which it is printed as JSON."""

import math
from datetime import datetime

import pandas as pd

from bench.core.config import Config, Value
from bench.core.interval import Interval
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.record import Record
from bench.core.result import LateChunks, Metrics, Notice


class SweepRow(Record):
    point: Config
    metrics: Metrics = Metrics()
    relative_latency: Interval | None = None
    """Its median over that of the first cell that has one. The machine's drift cancels in it."""
    error: str | None = None
    """Why it has no figures, or why they cannot be used."""
    processes: int = 0
    late_chunks: LateChunks | None = None


class Sweep(Record):
    name: str
    vary: dict[str, list[Value]]
    dims: tuple[str, ...]
    """The names in `vary` that are dimensions."""
    started_at: datetime
    machine: Machine
    rows: tuple[SweepRow, ...]
    warnings: tuple[Notice, ...] = ()

    def has(self, metric: Metric) -> bool:
        return any(row.metrics.of(metric) for row in self.rows)

    def table(self) -> pd.DataFrame:
        """A column for each varied name, three for each figure with its interval, and `error`."""
        ends = {"": "value", "_low": "low", "_high": "high"}
        rows = []
        for row in self.rows:
            figures = dict(row.metrics, relative_latency=row.relative_latency)
            cells = {key + end: getattr(own, ends[end], math.nan) for key, own in figures.items() for end in ends}
            rows.append({**row.point, **cells, "error": row.error})
        return pd.DataFrame(rows)
