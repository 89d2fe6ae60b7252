"""What a suite of scenarios yields, here or on a fleet, in the shape in which it is printed as JSON."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from bench.core.config import Config
from bench.core.errors import Exit
from bench.core.interval import Interval
from bench.core.metric import Metric
from bench.core.record import Record
from bench.core.result import Difference, Notice, Verdict
from bench.store.comparison import Comparison, Fault

Command = Literal["run", "compare"]


class JobState(StrEnum):
    DONE = "done"
    FAILED = "failed"
    NOT_DONE = "not_done"
    """It had no host, or the suite was stopped."""


class Kind(Record):
    """Machines that are equal, as far as bench can tell."""

    name: str
    description: str
    hosts: tuple[str, ...]
    price_per_hour: float | None = None


class Cell(Record):
    """One scenario on one kind of machine, or on one host."""

    scenario: str
    kind: str
    host: str | None = None
    state: JobState
    error: Notice | None = None
    exit_code: Exit = Exit.DONE
    run_dir: str | None = None
    verdict: Verdict | None = None
    improvement: Interval | None = None
    changes: Config | None = None
    """The best configuration's changes. Null where nothing meets the constraints."""
    objective: Metric | None = None
    figure: Interval | None = None
    """The best configuration's figure for the objective."""
    baseline_latency_ms: Interval | None = None
    meets_constraints: bool = False
    cost_per_million: Interval | None = None
    warnings: tuple[str, ...] = ()
    """The codes of the run's warnings."""
    comparison: Comparison | None = None


class Cheapest(Record):
    scenario: str
    kind: str | None
    """Null where no kind that has a price meets the constraints."""
    cost_per_million: Interval | None = None
    tied: tuple[str, ...] = ()
    """Kinds whose intervals overlap its own."""


class HostSpeed(Record):
    """A host against the others of its kind, by the baseline's latency."""

    host: str
    kind: str
    ratio: float
    """Its latency over their median latency, as the geometric mean over the scenarios."""
    slower: bool


class Regression(Record):
    scenario: str
    kind: str
    verdict: Difference
    ratio: Interval
    """New cost over old."""
    basis: Literal["race", "stored"]
    against: str


class Overview(Record):
    suite_dir: str
    page: str
    command: Command
    name: str
    kinds: tuple[Kind, ...]
    jobs: tuple[Cell, ...]
    fail_on: tuple[Fault, ...] = ()
    matrix: dict[str, dict[str, int]] = Field(default_factory=dict)
    """For each scenario and kind, the index of the job that stands for it: that of the median host."""
    cheapest: tuple[Cheapest, ...] = ()
    twins: tuple[HostSpeed, ...] = ()
    regressions: tuple[Regression, ...] = ()
    warnings: tuple[Notice, ...] = ()

    @property
    def exit_code(self) -> Exit:
        return max((job.exit_code for job in self.jobs), default=Exit.DONE)
