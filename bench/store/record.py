"""`run.json`, and the names of the other files in a run folder."""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from bench.core.accuracy import Gate
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.provider import Stack
from bench.core.record import Record
from bench.core.request import MAIN_SESSION, ModelName
from bench.core.result import Decoding, Finding, Notice, ProviderStatus, Result
from bench.core.workload import Workload
from bench.files.disk import TEMPORARY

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
JOURNAL = "unfinished"
# In `deploy/verify/`.
STAND_INS = "inputs.json"
# Either of these marks a run folder, even if the other was lost.
RUN_MARKERS = {RUN, PROCESSES}
# The names that bench gives in a run folder, as `remove_own` takes them.
JOURNAL_LAYOUT = r"\.|screened|race-\d+(-\d+)?"
STUDY_LAYOUT = rf"{re.escape(STUDY)}(\.lock)?"
RUN_LAYOUT = "|".join(
    [
        *map(re.escape, (RUN, TRIALS, PROCESSES, PROFILE, REPORT, ".lock", INPUTS, SAMPLES, TRACES, JOURNAL)),
        STUDY_LAYOUT,
        rf"{INPUTS}/([\w-]+\.)?(\d{{4,}}\.npz|preview-\d+\.png|tokenizer\.\w+)",
        rf"{SAMPLES}/\d+-\d+\.parquet",
        rf"{TRACES}/(baseline|trial-\d+|one-thread)(\.[\w-]+)?\.json",
        rf"{JOURNAL}/({JOURNAL_LAYOUT})",
        rf"{DEPLOY}/(session\.py|plan\.json|requirements\.txt|README\.md|(model|lib|cache|verify)/.+)",
    ]
)
# The start of the name of a run folder that is not yet whole.
PARTIAL = ".partial-"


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
    models: dict[ModelName, "ModelFacts"] = Field(default_factory=dict)
    """Of a scenario with `models`. The other fields are then those of all together, and the path is empty."""

    @property
    def parts(self) -> dict[str, "ModelFacts"]:
        return self.models or {MAIN_SESSION: self}


class ResumeSettings(Record):
    """What it takes, beside the scenario, to go on with a run."""

    folder: str
    """Where the scenario's relative paths start."""
    runtimes: tuple[str, ...] = ()
    stack: Stack | None = None
    offline: bool = False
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
    """As it was written, with the flags applied."""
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
    workload: Workload | None = None
    """Its files are relative to the run folder."""
    providers: dict[str, ProviderStatus] = Field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()
    result: Result | None = None
    findings: tuple[Finding, ...] = ()
    peak_gflops: float | None = None
    """Of a large float MatMul, on the threads of the best."""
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


def trial_name(number: int) -> str:
    """In the tables."""
    return f"trial {number}" if number else "baseline"


def trace_file(name: str, model: str) -> str:
    return f"{TRACES}/{name.replace(' ', '-')}{f'.{model}' * (model != MAIN_SESSION)}.json"


def heat_file(race: int, heat: int) -> str:
    return f"{SAMPLES}/{race:02}-{heat:04}.parquet"


def stored_heats(folder: Path) -> list[tuple[int, int]]:
    """The race and the number of each."""
    names = (re.fullmatch(r"(\d+)-(\d+)", path.stem) for path in (folder / SAMPLES).glob("*.parquet"))
    return sorted((int(name[1]), int(name[2])) for name in names if name)


def is_run_folder(folder: Path) -> bool:
    return any((folder / name).is_file() for name in RUN_MARKERS)


def run_files(folder: Path) -> Iterator[Path]:
    """The run.json of each run folder at any depth, even where it is missing, but none inside another run."""
    for parent, inner, files in os.walk(folder):
        inner[:] = [name for name in inner if not name.startswith((PARTIAL, TEMPORARY))]
        if RUN_MARKERS.intersection(files):
            inner.clear()
            yield Path(parent, RUN)
