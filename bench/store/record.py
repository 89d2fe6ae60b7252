"""`run.json`, and the names of the other files in a run folder."""

import os
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import Field

from bench.core.accuracy import Gate
from bench.core.finding import Finding
from bench.core.machine import Machine
from bench.core.objective import Objective
from bench.core.record import Record
from bench.core.result import Notice, ProviderStatus, Result
from bench.core.workload import Workload

FORMAT = 1

RUN = "run.json"
TRIALS = "trials.jsonl"
PROCESSES = "processes.jsonl"
SAMPLES = "samples"
INPUTS = "inputs"
TRACES = "traces"
PROFILE = "profile.parquet"
STUDY = "study.log"
REPORT = "report.html"
DEPLOY = "deploy"


class Status(StrEnum):
    RUNNING = "running"
    """Also what a run that was killed outright stays at."""
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


class ModelFacts(Record):
    source: str
    path: str
    external: tuple[str, ...] = ()
    sha256: str
    size_mb: float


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
    """As it was written, with the flags applied."""
    objective: Objective
    limits: dict[Objective, float] = Field(default_factory=dict)
    gate: Gate | None = None
    threshold: float
    budget_s: float
    measured_s: float = 0.0
    machine: Machine
    libraries: dict[str, str]
    model: ModelFacts | None = None
    workload: Workload | None = None
    """Its files are relative to the run folder."""
    providers: dict[str, ProviderStatus] = Field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()
    result: Result | None = None
    findings: tuple[Finding, ...] = ()
    peak_gflops: float | None = None
    """Of a large float MatMul, on the threads of the best."""
    pareto: tuple[int, ...] = ()
    """The numbers of the trials on the front of latency, throughput, CPU time and memory."""


def trace_file(name: str) -> str:
    return f"{TRACES}/{name.replace(' ', '-')}.json"


def run_files(folder: Path) -> Iterator[Path]:
    """Each run.json at any depth, but none inside another run."""
    for parent, inner, files in os.walk(folder):
        if RUN in files:
            inner.clear()
            yield Path(parent, RUN)
