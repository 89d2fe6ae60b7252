"""The result of a sweep, in the shape in which it is printed as JSON."""

import math
from datetime import datetime

import pandas as pd
from pydantic import Field

from bench.core.config import Config, Value, describe
from bench.core.interval import Interval
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.record import Record
from bench.core.result import LateChunks, Metrics, Notice, RequestTime


class SweepRow(Record):
    point: Config
    metrics: Metrics = Metrics()
    relative_latency: Interval | None = None
    """Its median over that of the first cell that has one. The machine's drift cancels in it."""
    error: str | None = None
    """Why it has no figures, or why they cannot be used."""
    processes: int = 0
    shapes: int = 1
    """The number of shapes that its requests have."""
    late_chunks: LateChunks | None = None
    request_time: RequestTime | None = None
    cost_per_million: float | None = None
    """Of requests, at the sweep's `price` and this row's throughput."""

    # The rest is set where the model is varied.
    file_mb: float | None = None
    quality: float | None = None
    """In the sweep's `quality_measure`."""
    quality_detail: str | None = None
    unmet: tuple[str, ...] = ()
    """Why it cannot be the best: a constraint or `accuracy` that it misses, or is not shown to meet."""
    pareto: bool = False
    """Whether no other row is as good in the objective, memory, size and quality at once, and better in one."""
    best: bool = False
    changes: Config = Field(default_factory=dict)
    run_dir: str | None = None
    """The options that tuning gave the model, and the folder of that run."""


class Sweep(Record):
    name: str
    vary: dict[str, list[Value]]
    dims: tuple[str, ...]
    """The names in `vary` that are dimensions."""
    started_at: datetime
    machine: Machine
    rows: tuple[SweepRow, ...]
    warnings: tuple[Notice, ...] = ()
    price: float | None = None
    """Of this machine for an hour."""
    objective: Metric = Metric.LATENCY_P50
    quality_measure: str | None = None
    """Such as "accuracy", on the labels, or "worst cosine", against the first model."""
    is_gated: bool = False
    """Whether the scenario has `accuracy`. Without it, the best model is the one with the best quality."""

    @property
    def compares_models(self) -> bool:
        return "model" in self.vary

    def has(self, metric: Metric) -> bool:
        return any(row.metrics.of(metric) for row in self.rows)

    def table(self) -> pd.DataFrame:
        """A column for each varied name, three for each figure with its interval, and `error`."""
        ends = {"": "value", "_low": "low", "_high": "high"}
        rows = []
        for row in self.rows:
            figures = dict(row.metrics, relative_latency=row.relative_latency)
            cells = {key + end: getattr(own, ends[end], math.nan) for key, own in figures.items() for end in ends}
            if self.price:
                cells["cost_per_million"] = row.cost_per_million
            if self.compares_models:
                cells |= row.model_dump(include={"file_mb", "quality", "pareto", "best"})
                cells |= {"unmet": "; ".join(row.unmet), "changes": describe(row.changes)}
            rows.append({**row.point, **cells, "error": row.error})
        return pd.DataFrame(rows)
