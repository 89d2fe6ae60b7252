"""Tune scenarios on the machine that this process runs on."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.core.errors import BenchError, Exit, as_failure
from bench.core.progress import Progress
from bench.core.secrets import output_of
from bench.jobs.run import resume, run
from bench.scenario.flags import Flags
from bench.scenario.loader import Source
from bench.store.layout import run_files
from bench.store.overview import JobState
from bench.store.run import RunFolder
from bench.store.suite import Suite


def run_or_resume(target: str | Source, flags: Flags, home: Path, progress: Progress) -> RunFolder:
    """Resume the run in `home`, or start one there if it holds none."""
    if record := next(run_files(home), None):
        again: dict[str, Any] = {"runtimes": flags.runtimes, "offline": flags.offline, "allow_code": flags.allow_code}
        return resume(record.parent, progress=progress, source=target if isinstance(target, Source) else None, **again)
    return run(target, out=home, progress=progress, **asdict(flags))


def show_failure(error: Exception, title: str, progress: Progress) -> BenchError:
    failure = as_failure(error)
    progress.stage(f"{title}: {failure.message}")
    for note in output_of(failure):
        progress.note(note)
    return failure


def run_here(suite: Suite, flags: Flags, progress: Progress) -> None:
    tasks, host = suite.record.tasks, suite.record.hosts[0].name
    for job in suite.unfinished:
        progress.scenario(tasks[job.task].name, job.task + 1, len(tasks))
        try:
            run_or_resume(tasks[job.task].targets[0].path, flags, suite.home(job), progress)
        except Exception as error:  # Whatever it is, the other scenarios still run.
            suite.fail(job, show_failure(error, "Failed", progress), host)
        else:
            suite.note(job, state=JobState.DONE, host=host, exit_code=Exit.DONE)
