"""The names of the files in a run folder."""

import os
import re
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from bench.core.disk import TEMPORARY
from bench.core.request import MAIN_SESSION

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
        rf"{DEPLOY}/((tuned_\w+/)?session\.(py|hpp)|plan\.json|requirements\.txt|README\.md|(model|lib|cache|hook|verify)/.+)",
    ]
)
# The start of the name of a run folder that is not yet whole.
PARTIAL = ".partial-"


class Status(StrEnum):
    RUNNING = "running"
    """A run that was killed outright also keeps this status."""
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


def trial_name(number: int) -> str:
    return f"trial {number}" if number else "baseline"


def trace_file(name: str, model: str) -> str:
    suffix = ".json" if model == MAIN_SESSION else f".{model}.json"
    return f"{TRACES}/{name.replace(' ', '-')}{suffix}"


def heat_file(race: int, heat: int) -> str:
    return f"{SAMPLES}/{race:02}-{heat:04}.parquet"


def stored_heats(folder: Path) -> list[tuple[int, int]]:
    """List the race and the number of each heat in the folder."""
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
