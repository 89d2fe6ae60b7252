"""`bench convert`: make one variant, with no search."""

import shutil
from pathlib import Path
from typing import Any

from bench.core.accuracy import Gate, Score
from bench.core.disk import staging_folder
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.ownership import move_in
from bench.core.progress import Progress
from bench.core.quality import Quality
from bench.core.record import Record
from bench.core.result import Notice
from bench.jobs.tuning.tuner import set_up
from bench.model.prepared import require_one_model
from bench.model.variant_stages import companions
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job


class Converted(Record):
    model: str
    files: tuple[str, ...]
    notes: tuple[str, ...]
    accuracy: Score | None
    """A lossy variant has this score on held-out samples."""
    problem: str | None
    """How its outputs miss the tolerance or the gate."""
    quality: Quality
    warnings: tuple[Notice, ...]


def convert(scenario: str | Path, out: str | Path, *, progress: Progress | None = None, **flags: Any) -> Converted:
    """Write the variant that `settings` describes into the new folder `out`, and check its outputs.

    `flags` are those of `measure`.
    """
    out = Path(out).expanduser()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BenchError("exists", f"{out} exists. Name a new or empty folder with --out.")
    job = read_job(scenario, Flags(**flags), progress)
    require_one_model(job.source)
    # With no `accuracy`, a variant that the user quantizes is refused only if a part of its outputs is lost.
    gate = Gate() if job.source.scenario.is_scored else None
    with set_up(job, None, searches=False, gate=gate, measures_time=False) as setup:
        baseline, prepared = setup.baseline, setup.prepared
        try:
            notes = setup.tuner.preparer.variants(baseline)
            setup.tuner.preparer.build(baseline)
        except WorkerFailure as failure:
            message = f"The conversion failed: {failure.cause}. Check the --set options."
            raise could_not_run("not_converted", message) from None
        quality = setup.check.check(baseline)
    if quality.unproven:
        job.notices.add(quality.unproven.code, quality.unproven.message)
    model = Path(baseline.plan.session.model)
    names = [model.name, *companions(baseline.plan, prepared.model.external)]
    with staging_folder(out) as staging:
        for name in names:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.parent / name, staging / name)
        move_in(staging, out)
    return Converted(
        model=str((out / model.name).absolute()),
        files=tuple(names),
        notes=tuple(notes),
        accuracy=quality.held_out or quality.score,
        problem=quality.problem,
        quality=quality,
        warnings=tuple(job.notices.all),
    )
