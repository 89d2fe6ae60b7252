"""Open a deploy folder for `bench verify`, and find the requests that it is checked on."""

from dataclasses import dataclass
from pathlib import Path

from bench.core.errors import BenchError
from bench.core.model_facts import ModelFacts
from bench.core.workload import Workload
from bench.deploy.folder import BASELINE_DIR, ORIGINAL_DIR, VERIFY_DIR
from bench.deploy.stand_ins import StandIns
from bench.store.contents import files_to_export, files_to_verify, input_files, require_files
from bench.store.folders import read_record
from bench.store.layout import DEPLOY, RUN, STAND_INS, is_run_folder
from bench.store.run import RunFolder, read_run


@dataclass(frozen=True)
class Deployment:
    folder: Path
    run: RunFolder
    """This is the deploy folder's own copy of the run's record."""
    samples: RunFolder | None
    """The run whose files hold the requests that were measured, if they are at hand."""
    stand_ins: StandIns | None
    """These describe the inputs to generate where the samples are not at hand."""

    @property
    def model(self) -> ModelFacts:
        assert self.run.record.model
        return self.run.record.model

    def workload(self, scratch: Path) -> Workload:
        """Return the requests to check on. Where they are stand-ins, their files are to be written into `scratch`."""
        if self.samples is None:
            return RunFolder(scratch, self.run.record).workload
        is_lossy = self.run.best and self.run.best.plan.lossy
        return self.samples.workload if is_lossy else self.samples.workload.without_scored()

    def home_of(self, name: str) -> Path:
        """Return the folder whose `model/` is the baseline's or the original: the deploy folder, if they are equal."""
        result, own = self.run.require_result(), self.folder / VERIFY_DIR / name
        differing = result.baseline if name == BASELINE_DIR else result.best
        # One that should be there is returned even if it is not, so that the missing file is named.
        if own.is_dir() or (differing and differing.plan.variant):
            return own
        return self.home_of(ORIGINAL_DIR) if name == BASELINE_DIR else self.folder


def open_deployment(folder: Path) -> Deployment:
    """Open a deploy folder, or the one inside a run folder."""
    if is_run_folder(folder):
        if not (folder / DEPLOY).exists() and not read_run(folder).require_result().best:
            raise BenchError("bad_run", f"{folder} has nothing to verify: no configuration met its constraints.")
        require_files(folder, [f"{DEPLOY}/"])
        folder /= DEPLOY
    if not any((folder / name).exists() for name in (VERIFY_DIR, "session.py", "plan.json")):
        raise BenchError("bad_run", f"{folder} has no {VERIFY_DIR}/ folder. Name the deploy/ folder of a run.")
    require_files(folder, [f"{VERIFY_DIR}/{RUN}"])
    run = read_run(folder / VERIFY_DIR)
    require_files(folder, files_to_verify(folder, run.record))
    if run.best:
        require_files(folder, [name for name in files_to_export(run.record) if "/" in name])
    if not (run.run_dir / STAND_INS).exists():
        require_files(run.run_dir, input_files(run.record))
        return Deployment(folder, run, samples=run, stand_ins=None)
    if around := _run_around(folder, run):
        return Deployment(folder, run, samples=around, stand_ins=None)
    try:
        return Deployment(folder, run, None, StandIns.model_validate(read_record(run.run_dir / STAND_INS)))
    except ValueError:
        raise BenchError("bad_run", f"{run.run_dir / STAND_INS} is damaged. Copy the deploy folder again.") from None


def _run_around(folder: Path, own: RunFolder) -> RunFolder | None:
    """Return the run that wrote the folder, if the folder still lies in it and it still has its inputs."""
    try:
        run = read_run(folder.resolve().parent)
    except BenchError:
        return None
    is_the_same = run.record.started_at == own.record.started_at and run.record.workload
    has_inputs = all((run.run_dir / name).is_file() for name in input_files(run.record))
    return run if is_the_same and has_inputs else None
