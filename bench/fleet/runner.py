"""The process in which a host carries out one job. It is apart from the Dask worker, and dies with it."""

import os
import shutil
from io import BufferedIOBase
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from bench.core.disk import atomic, files_in
from bench.core.errors import BenchError, as_failure
from bench.core.ownership import remove_own
from bench.core.progress import Progress
from bench.core.result import Trial
from bench.fleet.host_cache import ARCHIVE, CONTENT, received
from bench.fleet.job_files import JobFiles
from bench.fleet.local import run_or_resume
from bench.jobs.compare import compare_pairs
from bench.report import conclusion, words
from bench.scenario.flags import Flags
from bench.scenario.loader import Source
from bench.store.comparison import Fault
from bench.store.run import RunFolder
from bench.worker.wire import greet, read_message, write_message

# The codes of errors that rule out resuming. Nobody is at a host to start a new run, so it does that itself.
CANNOT_RESUME = ("machine_changed", "runtime_changed", "bad_run")


class ProgressRelay(Progress):
    def __init__(self, channel: BufferedIOBase) -> None:
        self._channel, self._said = channel, set[str]()

    def stage(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            write_message(self._channel, {"said": (text, False)})

    def trial(self, trial: Trial) -> None:
        text = f"trial {trial.number}: {words.outcome(trial)}, {words.changes(trial)}"
        write_message(self._channel, {"said": (text, True)})


def serve(requests: BufferedIOBase, channel: BufferedIOBase) -> None:
    greet(channel)
    request = read_message(requests)
    if request is None:
        return
    for name in request["unset"]:
        os.environ.pop(name, None)
    try:
        write_message(channel, {"done": _carry_out(Path(request["folder"]), request["order"], ProgressRelay(channel))})
    except Exception as error:  # The coordinator tells the user.
        failure = as_failure(error)
        write_message(channel, {"failed": [failure.code, failure.message, failure.exit_code]})


def _carry_out(folder: Path, order: dict[str, Any], progress: Progress) -> dict[str, Any]:
    sides, flags = [JobFiles.model_validate(side) for side in order["sides"]], Flags(**order["flags"])
    targets = [_unpacked(side, folder / f"side-{number}") for number, side in enumerate(sides)]
    if order["command"] == "compare":
        pair = tuple((target, list(side.runtimes)) for target, side in zip(targets, sides, strict=True))
        (found,) = compare_pairs([pair], flags, [*map(Fault, order["faults"])], order["pairs"], False, progress)
        return {"comparison": found.model_dump(mode="json")}
    run = _resume_or_restart(targets[0], flags, folder / "out", progress)
    with atomic(folder / ARCHIVE) as partial, ZipFile(partial, "w") as archive:
        for file in files_in(run.run_dir):
            archive.write(file, file.relative_to(run.run_dir.parent))
    return {"said": conclusion.headline(run.record)}


def _resume_or_restart(target: str | Source, flags: Flags, home: Path, progress: Progress) -> RunFolder:
    try:
        return run_or_resume(target, flags, home, progress)
    except BenchError as error:
        if error.code not in CANNOT_RESUME:
            raise
    progress.stage("Starting again, since the earlier trials cannot be resumed on this host")
    # It lies in the job's own entry of the cache.
    remove_own(home, layout=".+")
    return run_or_resume(target, flags, home, progress)


def _unpacked(side: JobFiles, folder: Path) -> str | Source:
    for name, digest in side.files.items():
        with atomic(folder / name) as partial:
            shutil.copyfile(received(digest) / CONTENT, partial)
    return side.opened(folder)
