"""The files that a run folder should hold, according to its record, and the words for those that it lacks."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from bench.core.errors import BenchError, first_few
from bench.store import layout as names
from bench.store.folders import whole_lines
from bench.store.layout import Status
from bench.store.record import RunRecord

# What `deploy/` holds beside its plan and its README, by the stack that it was measured in.
STACK_FILES = {
    "python": ("session.py", "requirements.txt"),
    "cpp": ("session.hpp",),
    "node": ("package.json",),
    "web": ("package.json",),
}


def missing_files(folder: Path, record: RunRecord) -> list[str]:
    """List what the folder lacks. The page never counts, since it is written again, nor do the large traces."""
    return [name for name in dict.fromkeys(_expected_files(folder, record)) if not (folder / name).exists()]


def require_files(folder: Path, files: Sequence[str]) -> None:
    if missing := [name for name in files if not (folder / name).exists()]:
        raise BenchError("bad_run", missing_message(folder, missing))


def missing_message(folder: Path, missing: Sequence[str]) -> str:
    verb = "are" if len(missing) > 1 else "is"
    return f"{first_few(missing)} {verb} missing from {folder}. Copy the whole folder again, or start a new run."


def no_record(folder: Path) -> BenchError:
    """The error for a path that has no run.json."""
    if names.is_run_folder(folder):
        return BenchError("bad_run", missing_message(folder, [names.RUN]))
    if not folder.exists():
        return BenchError("bad_run", f"There is no run folder {folder}. Check the path.")
    if folder.is_file():
        return BenchError("bad_run", f"{folder} is a file. Name a run folder, which holds {names.RUN}.")
    inner = [str(file.parent) for file in sorted(names.run_files(folder))]
    step = f"Name one of the runs in it: {first_few(inner)}." if inner else "Name a folder that `bench run` wrote."
    return BenchError("bad_run", f"{folder} is not a run folder: it has no {names.RUN}. {step}")


def input_files(record: RunRecord) -> list[str]:
    files = record.workload.files if record.workload else ()
    return sorted(f"{names.INPUTS}/{PureWindowsPath(file).name}" for file in files)


def files_to_resume(record: RunRecord) -> list[str]:
    return [*input_files(record), names.TRIALS] if _has_trials(record) else input_files(record)


def _has_trials(record: RunRecord) -> bool:
    return bool(record.result or record.pareto)


def heat_of(row: bytes) -> tuple[int, int] | None:
    """The race and the heat of a line of processes.jsonl."""
    try:
        stored = json.loads(row)
        return int(stored["race"]), int(stored["heat"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None


def _expected_files(folder: Path, record: RunRecord) -> Iterator[str]:
    yield from files_to_resume(record)
    if _has_trials(record):
        yield names.PROCESSES
    for heat in filter(None, map(heat_of, whole_lines(folder / names.PROCESSES))):
        yield names.heat_file(*heat)
    if record.status is not Status.FINISHED or record.result is None:
        return
    if record.command == "run":
        yield names.STUDY
    if all(warning.code != "no_profile" for warning in record.warnings):
        yield names.PROFILE
    if record.result.best:
        yield from (f"{names.DEPLOY}/{name}" for name in files_of_deploy(folder / names.DEPLOY, record))


def files_to_export(record: RunRecord) -> list[str]:
    """List the files of a run's recommendation, relative to `deploy/`."""
    assert record.model and record.result and record.result.best
    plan = record.result.best.plan
    files = ["plan.json", "README.md"]
    # C++ has a header for each model, in a folder of its own.
    if not (plan.has_names and plan.launch.runtime.stack == "cpp"):
        files += STACK_FILES[plan.launch.runtime.stack]
    for name, part in plan.parts.items():
        weights = () if part.variant else record.model.parts[name].external
        home = plan.folder_of(name, "model")
        files += [f"{home}/{file}" for file in (PureWindowsPath(part.session.model).name, *weights)]
        files += [f"lib/{PureWindowsPath(library).name}" for library in part.session.custom_ops]
    return files


def files_to_verify(deploy: Path, record: RunRecord) -> list[str]:
    """List what `verify` reads in `deploy/`. Earlier releases copied the inputs, in place of their description."""
    if (deploy / "verify" / names.STAND_INS).exists() or not (deploy / "verify" / names.INPUTS).is_dir():
        return [f"verify/{name}" for name in (names.RUN, names.STAND_INS)]
    timed = record.replace(workload=record.workload.without_scored() if record.workload else None)
    return [f"verify/{name}" for name in (names.RUN, *input_files(timed))]


def files_of_deploy(deploy: Path, record: RunRecord) -> list[str]:
    return [*files_to_export(record), *files_to_verify(deploy, record)]
