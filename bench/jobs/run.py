"""`bench run`: search, confirm, and write the deployment."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from bench.core.progress import Progress
from bench.core.result import Result, Trial
from bench.prepare.job import read_job, require_a_provider
from bench.scenario.flags import Flags
from bench.scenario.loader import Source
from bench.search.study import Study
from bench.store.journal import EndOfScreening, Journal
from bench.store.record import JOURNAL, STUDY
from bench.store.run import Run
from bench.store.writer import RunWriter
from bench.tuning.confirmation import confirm
from bench.tuning.recording import record_job
from bench.tuning.screening import screen_all
from bench.tuning.search import ProviderSearch
from bench.tuning.tuner import Setup
from bench.tuning.worth import weigh_options


def run(
    scenario: str | Path | Source, *, out: str | Path = "results", progress: Progress | None = None, **flags: Any
) -> Run:
    """Tune a scenario file or a bare model, and return the run folder that holds the answer.

    `flags` are those of the command line: `dims`, `shapes`, `values`, `revision`, `budget`, `objective`, `threshold`,
    `providers`, `runtimes`, `offline`, `label`, `allow_code` and `stack`.
    Raises BenchError where the input is bad or the work cannot be done.
    """
    job = read_job(scenario, Flags(**flags), progress)
    require_a_provider(job)
    return record_job("run", job, out, partial(tune, ()))


def tune(earlier: Sequence[Trial], setup: Setup, writer: RunWriter) -> Result:
    """`earlier` are the trials that the run had finished before it was interrupted."""
    tuner, job, journal = setup.tuner, setup.job, Journal(writer.folder / JOURNAL)
    tuner.journal, screened = journal, journal.screened if earlier else None
    tuner.race_numbers = count(1 + max([writer.last_race, *(race.number for race in journal.races)]))
    if earlier:
        tuner.budget.spend((screened.spent_s if screened else writer.record.measured_s) - tuner.budget.spent_s)
    search = ProviderSearch(setup, writer)
    study = Study(writer.folder / STUDY, job.source.name, list(job.requested.registry.providers), search.spaces)
    search.listeners.append(study.record)

    # Weighing the winner's options adds trials, which must not change who the finalists were.
    with tuner.budget.paused():
        search.restore(earlier[: screened.trials] if screened else earlier)
    if not screened:
        screen_all(tuner, search.trials, setup.baseline, list(search.spaces.values()), study.sample)
        screened = EndOfScreening(len(search.trials.all), tuner.budget.spent_s)
        journal.end_screening(screened)
    search.require_a_trial()
    result = confirm(tuner, search.trials)
    search.restore(earlier[screened.trials :])
    return weigh_options(tuner, search.trials, result, search.spaces)
