"""A suite's folder: what was asked for, a line for each job that began or ended, and the run folders."""

import threading
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from bench.core.errors import BenchError, Exit
from bench.core.record import Record
from bench.core.result import Notice
from bench.core.secrets import public_text
from bench.store.comparison import Comparison, Fault
from bench.store.folders import append_lines, new_folder, opening, replace_lines, slug, whole_lines, write_record
from bench.store.migrations import SUITE_FORMAT
from bench.store.overview import Command, JobState

SUITE, OUTCOMES, INDEX = "suite.json", "jobs.jsonl", "index.html"


class Subject(Record):
    path: str
    """A scenario, a model or a run folder."""
    runtimes: tuple[str, ...] = ()


class Task(Record):
    name: str
    targets: tuple[Subject, ...] = Field(min_length=1, max_length=2)
    """One to tune, or two to compare."""


class Host(Record):
    name: str
    kind: str
    kind_key: str
    description: str


class SuiteRecord(Record):
    format: int = SUITE_FORMAT
    id: str
    command: Command
    name: str
    started_at: datetime
    tasks: tuple[Task, ...]
    flags: dict[str, Any]
    faults: tuple[Fault, ...] = ()
    hosts: tuple[Host, ...] = Field(min_length=1)
    on_cluster: bool = False
    each_host: bool = False
    prices: dict[str, float] = Field(default_factory=dict)

    def place_of(self, host: Host) -> str:
        return host.name if self.each_host else host.kind


class Job(NamedTuple):
    task: int
    place: str
    """A kind of machine, or with `each_host` a host."""


class Outcome(Record):
    task: int
    place: str
    state: JobState = JobState.NOT_DONE
    host: str | None = None
    error: Notice | None = None
    exit_code: Exit = Exit.COULD_NOT_RUN
    comparison: Comparison | None = None


class Suite:
    def __init__(self, folder: Path, record: SuiteRecord) -> None:
        self.folder, self.record, self._lock = folder, record, threading.Lock()
        self.places = list(dict.fromkeys(map(record.place_of, record.hosts)))
        self.jobs = [Job(task, place) for task in range(len(record.tasks)) for place in self.places]
        self.outcomes = {job: Outcome(task=job.task, place=job.place) for job in self.jobs}
        self._numbers = {place: number for number, place in enumerate(self.places, 1)}

    @property
    def unfinished(self) -> list[Job]:
        return [job for job in self.jobs if self.outcomes[job].state is not JobState.DONE]

    def home(self, job: Job) -> Path:
        """The folder that holds its run folder."""
        folder = self.folder / f"{job.task + 1:02}-{slug(self.record.tasks[job.task].name)}"
        return folder / f"{self._numbers[job.place]}-{slug(job.place)}" if self.record.on_cluster else folder

    def note(self, job: Job, **outcome: Any) -> None:
        """Append a job's outcome, from any thread. A job's last line counts."""
        noted = Outcome(task=job.task, place=job.place, **outcome)
        with self._lock:
            append_lines(self.folder / OUTCOMES, [noted.model_dump_json(exclude_defaults=True)])
            self.outcomes[job] = noted

    def fail(self, job: Job, error: BenchError, host: str | None = None) -> None:
        cause = Notice(code=error.code, message=public_text(error.message))
        self.note(job, state=JobState.FAILED, host=host, error=cause, exit_code=error.exit_code)

    def update(self, **fields: object) -> None:
        self.record = self.record.replace(**fields)
        write_record(self.folder / SUITE, self.record)

    def repair(self) -> None:
        """Drop a line that a kill left unfinished."""
        replace_lines(self.folder / OUTCOMES, whole_lines(self.folder / OUTCOMES))


def new_suite(out: Path, record: SuiteRecord) -> Suite:
    folder = new_folder(out, record.name, record.started_at, SUITE, record)
    (folder / OUTCOMES).touch()
    return Suite(folder, record)


def is_suite(folder: Path) -> bool:
    """A folder counts as a suite even if one of its two files was lost."""
    return any((folder / name).is_file() for name in (SUITE, OUTCOMES))


def load_suite(folder: Path) -> Suite:
    path = folder.expanduser().absolute() / SUITE
    if is_suite(path.parent) and not path.exists():
        step = "Copy the whole folder again; its runs still open one by one."
        raise BenchError("bad_run", f"{SUITE} is missing from {path.parent}. {step}")
    with opening(path, SUITE_FORMAT, "Copy the folder again; its runs still open one by one.") as stored:
        suite = Suite(path.parent, SuiteRecord.model_validate(stored))
    suite.outcomes |= {Job(each.task, each.place): each for each in _read_outcomes(suite)}
    return suite


def _read_outcomes(suite: Suite) -> list[Outcome]:
    path = suite.folder / OUTCOMES
    if not path.exists():
        message = f"{OUTCOMES}, which lists the finished jobs, is missing from {suite.folder}."
        error = Notice(code="damaged_run", message=f"{message} Copy it again, or resume the suite.")
        return [outcome.replace(error=error) for outcome in suite.outcomes.values()]
    try:
        return [*map(Outcome.model_validate_json, whole_lines(path))]
    except ValueError:
        raise BenchError("bad_run", f"{path} is damaged. Copy it again; the runs still open one by one.") from None
