"""Get a Plan ready to be timed: convert its model, build its engine, and learn where its nodes run."""

import shutil
from pathlib import Path

from filelock import FileLock

from bench.core.files import atomic
from bench.core.plan import CPU_PROVIDER, Plan
from bench.core.progress import Progress
from bench.core.record import fingerprint
from bench.core.result import NodePlacement
from bench.measure.profile import take_trace
from bench.measure.sample import Entrant, Sample
from bench.measure.track import Track
from bench.scenario.model import Model
from bench.search.budget import Budget
from bench.search.space import Candidate
from bench.variants import ort_format


class Preparer:
    def __init__(self, track: Track, model: Model, budget: Budget, progress: Progress) -> None:
        self._track, self._model, self._budget, self._progress = track, model, budget, progress
        self._traced: dict[str, NodePlacement] = {}

    def build(self, candidate: Candidate, entrant: Entrant) -> float | None:
        """Make what the Plan loads. Returns the time that its engine took to build, if it has one."""
        plan, session = candidate.plan, candidate.plan.session
        with self._budget.paused():
            if candidate.config["format"] == "ort" and not Path(session.model).is_file():
                self._progress.stage("Converting the model to ORT format")
                level = str(candidate.config["graph_optimization"])
                ort_format.convert(self._model, level, plan.launch.runtime, session.custom_ops, Path(session.model))
            return self._engine(entrant, Path(session.cache_dir)) if session.cache_dir else None

    def placement(self, sample: Sample) -> NodePlacement | None:
        """None for the CPU provider, which has nothing to fall back to."""
        plan = sample.entrant.plan
        if plan.provider == CPU_PROVIDER:
            return None
        # Only a trace shows the copies to and from a device, or anything at all before ORT 1.24.
        if sample.placement and plan.launch.device.kind == "cpu":
            return sample.placement
        if _graph(plan) not in self._traced:
            self._traced[_graph(plan)] = take_trace(self._track, sample.entrant, runs=0).placement
        return self._traced[_graph(plan)]

    def _engine(self, entrant: Entrant, folder: Path) -> float:
        """The record of the build time also marks the cache as whole: what a killed build left is thrown away."""
        record = folder.with_suffix(".seconds")
        with FileLock(folder.with_suffix(".lock")):
            if not (record.is_file() and folder.is_dir()):
                self._progress.stage(f"Building an engine for {entrant.plan.provider}")
                record.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                trace = take_trace(self._track, entrant, runs=0)
                self._traced[_graph(entrant.plan)] = trace.placement
                with atomic(record) as partial:
                    partial.write_text(str(trace.startup_s))
            return float(record.read_text())


def _graph(plan: Plan) -> str:
    return fingerprint(plan.session.model_dump(), plan.launch.runtime.label)
