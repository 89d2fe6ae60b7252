"""What a comparison yields, in the shape in which it is printed as JSON."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field

from bench.core.config import Config
from bench.core.errors import first_few
from bench.core.interval import Interval
from bench.core.metric import TOKEN_TIMES, Metric
from bench.core.quality import Quality
from bench.core.record import Record
from bench.core.result import Difference, Metrics, Notice

# What `bisect` can follow, beside the metrics.
OUTPUTS = "outputs"
ALWAYS_REPORTED = (Metric.LATENCY_P50, *TOKEN_TIMES, Metric.MEMORY, Metric.STARTUP, Metric.DOWNLOAD)
Outcome = Literal["good", "bad", "skipped"]


class Side(Record):
    label: str
    runtime: str | None = None
    config: Config = Field(default_factory=dict)
    metrics: Metrics = Metrics()
    error: str | None = None
    """Why it could not be measured."""
    unmet: tuple[str, ...] = ()
    unsettled: tuple[str, ...] = ()
    """Constraints, where there are any: those that it misses, and those that it may."""


class Change(Record):
    ratio: Interval
    """New cost over old: above 1 is worse, for any figure."""
    verdict: Difference
    load_margin: float = 1.0
    """The largest ratio that other load could explain."""


class TimeChange(Record):
    """Time per inference in one operator type, or in one node."""

    op_type: str
    node: str | None = None
    old_ms: float
    new_ms: float
    delta_ms: float
    old_calls: float
    new_calls: float
    timing: str
    replaced: bool = False
    """Whether other operators or nodes do some of its work on the other side, so that `delta_ms` alone misleads."""

    @property
    def gained_work(self) -> bool:
        return (self.new_calls, self.new_ms) > (self.old_calls, self.old_ms)


class Replacement(TimeChange):
    """The operator types that took over work and those that gave it up, as one change. A fusion is one."""

    added: tuple[str, ...]
    removed: tuple[str, ...]
    """The types that gained work, and those that lost it. The largest change of time is first."""

    @classmethod
    def among(cls, operators: Iterable[TimeChange]) -> Self | None:
        parts = sorted((each for each in operators if each.replaced), key=lambda each: -abs(each.delta_ms))
        if not parts:
            return None
        added = tuple(each.op_type for each in parts if each.gained_work)
        removed = tuple(each.op_type for each in parts if not each.gained_work)
        summed = ("old_ms", "new_ms", "delta_ms", "old_calls", "new_calls")
        totals: dict[str, Any] = {name: sum(getattr(each, name) for each in parts) for name in summed}
        name = f"{first_few(added)} (instead of {first_few(removed)})"
        return cls(op_type=name, added=added, removed=removed, timing=max(each.timing for each in parts), **totals)


class Move(Record):
    node: str
    op_type: str
    old_provider: str
    new_provider: str


class OutputChange(Record):
    changed: bool | None = None
    """Null where they could not be compared."""
    detail: str


class Comparison(Record):
    name: str
    verdict: Difference
    ratio: Interval | None
    """The ratio for `objective`. Null where a side could not be measured."""
    basis: Literal["race", "stored"]
    objective: Metric
    threshold: float
    old: Side
    new: Side
    changes: dict[Metric, Change] = Field(default_factory=dict)
    pairs: int = 0
    settling_budget_s: float | None = None
    disturbed: bool = False
    """Whether other load or throttling disturbed the race."""
    profile_scales: tuple[float, ...] = (1.0, 1.0)
    """For each side, the factor by which the times of operators and nodes were multiplied to fit its calls."""
    operators: tuple[TimeChange, ...] = ()
    """Largest slowdown first."""
    nodes: tuple[TimeChange, ...] = ()
    appeared: dict[str, int] = Field(default_factory=dict)
    vanished: dict[str, int] = Field(default_factory=dict)
    """Operator types that only one side runs, with their node counts. This is how a fusion shows."""
    replacement: Replacement | None = None
    moved: tuple[Move, ...] = ()
    outputs: OutputChange = OutputChange(detail="The outputs were not compared.")
    quality: Quality | None = None
    """How the new side's answers compare with the old's, where a scenario has `accuracy`."""
    failures: tuple[str, ...] = ()
    """Why it fails the gate."""
    warnings: tuple[Notice, ...] = ()

    @property
    def new_figures(self) -> dict[Metric, Interval]:
        """The new side's figures that are reported."""
        metrics = [self.objective, *ALWAYS_REPORTED] if self.verdict is Difference.NEW else [*self.changes]
        return {metric: own for metric in metrics if (own := self.new.metrics.of(metric))}


class Fault(StrEnum):
    """What can fail a gate, beyond a slowdown."""

    INCONCLUSIVE = "inconclusive"
    MEMORY = "memory"
    STARTUP = "startup"
    COLD_START = "cold_start"
    OUTPUTS = "outputs"


class Step(Record):
    version: str
    outcome: Outcome
    ratio: Interval | None = None
    """Its cost over that of the release given as good."""
    note: str | None = None


class Bisection(Record):
    distribution: str
    metric: str = Metric.LATENCY_P50
    """The name of a metric, or `outputs`."""
    last_good: str | None
    first_bad: str | None
    """Both are null where the release given as bad was not shown to be worse."""
    skipped: tuple[str, ...] = ()
    """The releases between those two that could not be judged. Any of them may be the first bad one."""
    steps: tuple[Step, ...] = ()
    comparison: Comparison
    """The comparison of those two, or else of the two that were given."""
    report: str = ""
    warnings: tuple[Notice, ...] = ()

    @property
    def is_unsettled(self) -> bool:
        """Whether the two that were given were shown neither to differ nor to be the same."""
        if self.metric == OUTPUTS:
            return self.comparison.outputs.changed is None
        return not self.first_bad and self.comparison.verdict is Difference.INCONCLUSIVE
