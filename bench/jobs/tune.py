"""`bench run`: search, confirm, and hand over."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from bench.core.progress import Progress
from bench.core.result import Result, Trial
from bench.jobs.brief import Brief, read_brief
from bench.jobs.flags import Flags
from bench.jobs.recording import record_job
from bench.jobs.sweep import Sweep, require_a_provider
from bench.jobs.workshop import Workshop
from bench.scenario.loader import Source
from bench.search.confirm import confirm
from bench.search.study import Study
from bench.search.tuning import screen_all
from bench.search.worth import weigh
from bench.store.journal import Journal, Screened
from bench.store.record import JOURNAL, STUDY
from bench.store.run import Run
from bench.store.writer import RunWriter


def run(
    scenario: str | Path | Source, *, out: str | Path = "results", progress: Progress | None = None, **flags: Any
) -> Run:
    """Tune a scenario file or a bare model, and return the run folder that holds the answer.

    `flags` are those of the command line: `dims`, `shapes`, `values`, `revision`, `budget`, `objective`, `threshold`,
    `providers`, `runtimes`, `offline`, `label`, `allow_code` and `stack`.
    Raises BenchError where the input is bad or the work cannot be done.
    """
    brief = read_brief(scenario, Flags(**flags), progress)
    require_a_provider(brief)
    return record_job("run", brief, out, partial(tune, brief, ()))


def tune(brief: Brief, earlier: Sequence[Trial], workshop: Workshop, writer: RunWriter) -> Result:
    """`earlier` are the trials that the run had finished before it was interrupted."""
    journal, spent_s = Journal(writer.folder / JOURNAL), writer.record.measured_s
    last_race = max([writer.last_race, *(begun.number for begun in journal.races)])
    rig = workshop.rig = replace(workshop.rig, journal=journal, races=count(last_race + 1))
    workshop.require_time_for_tails(entrants=2)
    if earlier:
        rig.budget.spend((journal.screened.spent_s if journal.screened else spent_s) - rig.budget.spent_s)
    sweep = Sweep(brief, workshop, writer)
    study = Study(writer.folder / STUDY, brief.source.name, list(brief.wishes.registry.providers), sweep.spaces)
    sweep.listeners.append(study.record)

    # Weighing the winner's options adds trials, which must not change who the finalists were.
    screened = journal.screened
    with rig.budget.paused():
        sweep.restore(earlier[: screened.trials] if screened else earlier)
    if not (screened and earlier):
        exhausted = screen_all(rig, sweep.screening, sweep.baseline, list(sweep.spaces.values()), study.sample)
        screened = Screened(len(sweep.screening.trials), exhausted, rig.budget.spent_s)
        journal.end_screening(screened)
    sweep.require_a_trial()
    result = confirm(rig, sweep.screening, screened.exhausted)
    sweep.restore(earlier[screened.trials :])
    return weigh(rig, sweep.screening, result, sweep.spaces)
