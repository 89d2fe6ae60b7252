"""`bench run`: search, confirm, and hand over."""

from pathlib import Path
from typing import Any

from bench.core.progress import Progress
from bench.core.result import Result
from bench.jobs.brief import read_brief
from bench.jobs.flags import Flags
from bench.jobs.recording import record_job
from bench.jobs.sweep import Sweep, require_a_provider
from bench.jobs.workshop import Workshop
from bench.search.confirm import confirm
from bench.search.study import Study
from bench.search.tuning import screen_all
from bench.search.worth import weigh
from bench.store.record import STUDY
from bench.store.run import Run
from bench.store.writer import RunWriter


def run(scenario: str | Path, *, out: str | Path = "results", progress: Progress | None = None, **flags: Any) -> Run:
    """Tune a scenario file or a bare model, and return the run folder that holds the answer.

    `flags` are those of the command line: `dims`, `shapes`, `values`, `revision`, `budget`, `objective`, `providers`,
    `runtimes`, `offline`, `label`, `allow_code` and `stack`.
    Raises BenchError where the input is bad or the work cannot be done.
    """
    brief = read_brief(scenario, Flags(**flags), progress)
    require_a_provider(brief)

    def job(workshop: Workshop, writer: RunWriter) -> Result:
        workshop.require_time_for_tails(entrants=2)
        sweep = Sweep(brief, workshop, writer)
        study = Study(writer.folder / STUDY, brief.source.name, list(brief.wishes.registry.providers), sweep.spaces)
        sweep.listeners.append(study.record)
        exhausted = screen_all(workshop.rig, sweep.screening, sweep.baseline, list(sweep.spaces.values()), study.sample)
        sweep.require_a_trial()
        return weigh(workshop.rig, sweep.screening, confirm(workshop.rig, sweep.screening, exhausted), sweep.spaces)

    return record_job("run", brief, out, job)
