"""`run.json`: what was asked, where it ran, and what was found."""

from datetime import datetime
from typing import Any, Self

from pydantic import Field, model_validator

from bench.core.accuracy import Gate
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.model_facts import ModelFacts
from bench.core.provider import Stack
from bench.core.record import Record
from bench.core.result import Decoding, Finding, Notice, ProviderStatus, Result
from bench.requests.stored import AnyWorkload
from bench.store.layout import Status
from bench.store.migrations import FORMAT


class ResumeSettings(Record):
    """What it takes, beside the scenario, to go on with a run."""

    folder: str
    """Where the scenario's relative paths start."""
    runtimes: tuple[str, ...] = ()
    stack: Stack | None = None
    offline: bool = False
    target: str | None = None
    has_command: bool = False
    """Whether it ends with a race of the user's command, which is not stored since it can hold a token."""


class RunRecord(Record):
    format: int = FORMAT
    command: str
    name: str
    label: str | None = None
    """The user's name for the release that was measured."""
    commit: str | None = None
    status: Status = Status.RUNNING
    error: str | None = None
    started_at: datetime
    finished_at: datetime | None = None
    scenario: dict[str, Any]
    """The scenario as it was written, with the flags applied."""
    request: ResumeSettings | None = None
    objective: Metric
    limits: dict[Metric, float] = Field(default_factory=dict)
    gate: Gate | None = None
    threshold: float
    budget_s: float
    measured_s: float = 0.0
    machine: Machine
    libraries: dict[str, str]
    model: ModelFacts | None = None
    workload: AnyWorkload | None = None
    """Its files are relative to the run folder."""
    providers: dict[str, ProviderStatus] = Field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()
    result: Result | None = None
    findings: tuple[Finding, ...] = ()
    peak_gflops: float | None = None
    """The rate of a large float MatMul, on the threads of the best configuration."""
    decoding: Decoding | None = None
    pareto: tuple[int, ...] = ()
    """The numbers of the trials on the front of latency, throughput, CPU time and memory."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.model is None) != (self.workload is None) or (self.result and not self.model):
            raise ValueError("its model or its workload is missing")
        result = self.result
        shown = [result.baseline, result.best, result.nearest, *result.finalists] if result else []
        figures = [figure for each in filter(None, shown) for _, figure in (*each.metrics, ("", each.improvement))]
        if not all(figure.is_plausible for figure in figures if figure):
            raise ValueError("a figure cannot have been measured")
        return self
