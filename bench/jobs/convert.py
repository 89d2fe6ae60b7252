"""`bench convert`: make one variant, with no search."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.core.accuracy import Gate, Score
from bench.core.errors import BenchError, Exit
from bench.core.files import atomic
from bench.core.progress import Progress
from bench.core.record import Record
from bench.core.result import Notice
from bench.jobs.brief import read_brief
from bench.jobs.flags import Flags
from bench.jobs.subject import open_subject
from bench.jobs.workshop import Workshop, open_workshop
from bench.measure.process import WorkerFailure
from bench.measure.sample import Entrant
from bench.measure.track import Design
from bench.search.examiner import Examiner
from bench.variants.files import companions


class Converted(Record):
    model: str
    files: tuple[str, ...]
    notes: tuple[str, ...]
    accuracy: Score | None
    """Of a lossy variant, on held-out samples."""
    problem: str | None
    """How its outputs miss the tolerance or the gate."""
    warnings: tuple[Notice, ...]


def convert(scenario: str | Path, flags: Flags, out: Path, progress: Progress) -> Converted:
    """The model of the scenario's baseline, with `flags.settings` laid over it, into the folder `out`."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BenchError("exists", f"{out} exists. Name a new or empty folder with --out.")
    brief = read_brief(scenario, flags, progress)
    with TemporaryDirectory(prefix="bench-") as inputs:
        subject = open_subject(brief.source, Path(inputs), flags.offline, brief.notices, progress)
        with open_workshop(brief, subject, lambda race, heat: None) as workshop:
            baseline = workshop.baseline()
            entrant = workshop.rig.entrant("converted", baseline)
            try:
                recipe = workshop.rig.preparer.variant(entrant)
                accuracy, problem = _check(workshop, entrant, subject.gate)
            except WorkerFailure as failure:
                raise BenchError("not_converted", f"The variant failed: {failure.cause}.", Exit.COULD_NOT_RUN) from None
    model = Path(baseline.plan.session.model)
    names = [model.name, *companions(baseline.plan, subject.model.external)]
    for name in reversed(names):
        with atomic(out / name) as partial:
            shutil.copyfile(model.parent / name, partial)
    return Converted(
        model=str((out / model.name).absolute()),
        files=tuple(names),
        notes=tuple(recipe.notes if recipe else ()),
        accuracy=accuracy,
        problem=problem,
        warnings=tuple(brief.notices.all),
    )


def _check(workshop: Workshop, entrant: Entrant, gate: Gate | None) -> tuple[Score | None, str | None]:
    track = workshop.rig.track
    if not (entrant.plan.lossy and entrant.workload.held_out_feeds):
        return None, track.heat([entrant], Design(1, 1, 0.0)).samples[entrant.name].rejection
    score = Examiner(track, gate or Gate()).score(entrant, held_out=True)
    return score, gate.miss(score) if gate else score.problem
