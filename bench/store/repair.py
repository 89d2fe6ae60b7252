"""Take out of an interrupted run's folder whatever was only begun, so that the run can go on in it."""

import json
from contextlib import suppress
from pathlib import Path

import pandas as pd

from bench.core.errors import BenchError
from bench.files.disk import remove
from bench.store import record as names
from bench.store.folders import replace_lines, whole_lines
from bench.store.journal import Journal
from bench.store.run import Run


def repair(run: Run, journal: Journal, next_trial: str) -> None:
    """`next_trial` is the name of the first trial that did not finish."""
    folder, trials = run.run_dir, run.trial_records
    if run.damage or [trial.number for trial in trials] != list(range(len(trials))):
        raise BenchError("bad_run", f"{folder} is damaged, and cannot be resumed. Copy it again, or start a new run.")

    # A heat is saved before its trial is, and before the journal has it.
    kept = {begun.number: len(begun.heats) for begun in journal.races}
    screened = [heat for race, heat in names.stored_heats(folder) if race == 0]
    while screened and next_trial in _names_in(folder / names.heat_file(0, screened[-1])):
        kept[0] = screened.pop()
    for race, heat in names.stored_heats(folder):
        if heat >= kept.get(race, heat + 1):
            remove(folder / names.heat_file(race, heat))
    heats, rows = set(names.stored_heats(folder)), whole_lines(folder / names.PROCESSES)
    replace_lines(folder / names.PROCESSES, [row for row in rows if _heat_of(row) in heats])
    replace_lines(folder / names.TRIALS, whole_lines(folder / names.TRIALS))

    # The study is made again from the trials.
    study = folder.glob(f"{names.STUDY}*") if run.result is None else ()
    for path in (*study, *folder.glob(".[0-9]*.*"), *folder.glob("*/.[0-9]*.*")):
        with suppress(OSError):
            remove(path)


def _names_in(heat: Path) -> set[str]:
    try:
        return set(pd.read_parquet(heat, columns=["name"])["name"])
    except (OSError, ValueError):  # Reports name the damage, and nothing else reads it.
        return set()


def _heat_of(row: bytes) -> tuple[int, int] | None:
    try:
        stored = json.loads(row)
        return int(stored["race"]), int(stored["heat"])
    except (ValueError, KeyError, TypeError):
        return None
