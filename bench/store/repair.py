"""Take out of an interrupted run's folder whatever was only begun, so that the run can go on in it."""

import re
from pathlib import Path

import pandas as pd

from bench.core.errors import BenchError
from bench.core.ownership import remove_own
from bench.store import layout as names
from bench.store.contents import files_to_resume, heat_of, require_files
from bench.store.folders import replace_lines, whole_lines
from bench.store.journal import Journal
from bench.store.run import RunFolder


def repair(run: RunFolder, journal: Journal, next_trial: str) -> None:
    """`next_trial` is the name of the first trial that did not finish."""
    folder, trials = run.run_dir, run.trial_records
    require_files(folder, files_to_resume(run.record))
    if [trial.number for trial in trials] != list(range(len(whole_lines(folder / names.TRIALS)))):
        message = f"{folder / names.TRIALS} is damaged, so the run cannot be resumed."
        raise BenchError("bad_run", f"{message} Copy it again, or start a new run.")

    # A heat is saved before its trial is, and before the journal has it.
    kept = {begun.number: len(begun.heats) for begun in journal.races}
    stored = names.stored_heats(folder)
    screened = [heat for race, heat in stored if race == 0]
    while screened and next_trial in _names_in(folder / names.heat_file(0, screened[-1])):
        kept[0] = screened.pop()
    begun = [names.heat_file(race, heat) for race, heat in stored if race in kept and heat >= kept[race]]
    # The study is made again from the trials.
    study = [names.STUDY_LAYOUT] if run.result is None else []
    remove_own(folder, "|".join([*map(re.escape, begun), *study]))
    heats, rows = set(names.stored_heats(folder)), whole_lines(folder / names.PROCESSES)
    replace_lines(folder / names.PROCESSES, [row for row in rows if heat_of(row) in heats])
    replace_lines(folder / names.TRIALS, whole_lines(folder / names.TRIALS))


def _names_in(heat: Path) -> set[str]:
    try:
        return set(pd.read_parquet(heat, columns=["name"])["name"])
    except (OSError, ValueError):  # Reports name the damage, and nothing else reads it.
        return set()
