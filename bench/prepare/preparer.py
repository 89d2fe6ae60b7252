"""Get a Plan ready to be timed: convert its model, build its engine, and learn where its nodes run."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from bench.core.accuracy import Gate
from bench.core.plan import Plan
from bench.core.progress import Progress
from bench.core.record import fingerprint
from bench.core.result import NodePlacement
from bench.execution.candidate import Candidate
from bench.execution.launcher import Launcher
from bench.execution.profile import take_trace
from bench.execution.sample import Sample
from bench.files import cache
from bench.files.disk import atomic
from bench.race.sizing import Budget
from bench.scenario.model import Model
from bench.variants.building import build_variant, read_recipe
from bench.variants.recipe import Recipe, Step

EXACT_BUILD_SHARE, LOSSY_BUILD_SHARE, LEAST_LOSSY_BUILD_S = 0.2, 0.5, 30.0


class Preparer:
    def __init__(self, launcher: Launcher, model: Model, gate: Gate | None, budget: Budget, progress: Progress) -> None:
        self._launcher, self._model, self._budget, self._progress = launcher, model, budget, progress
        self._gate = gate
        self._steps: dict[str, Step] = {}
        self._traced: dict[str, NodePlacement] = {}

    def build(self, candidate: Candidate) -> float | None:
        """Make what the Plan loads. Returns the time that its engine took to build, if it has one."""
        self.variant(candidate)
        engines = candidate.plan.session.cache_dir
        with self._budget.paused():
            return self._engine(candidate, Path(engines)) if engines else None

    def variant(self, candidate: Candidate) -> Recipe | None:
        if not candidate.plan.variant:
            return None
        try:
            with self._budget.paused():
                return build_variant(candidate.plan, self._model, candidate.workload, self._gate, self._progress)
        finally:
            recipes = filter(None, map(read_recipe, candidate.plan.variant))
            self._steps |= {recipe.steps[-1].stage.key: recipe.steps[-1] for recipe in recipes}

    def affordable(self, plan: Plan) -> bool:
        """Whether a search may still ask for this Plan's variant.

        Building comes on top of the budget, but not without end. What the cache holds counts as if it had been built
        now, so that a second run makes the same choices and builds nothing more.
        """
        if all(stage.key in self._steps for stage in plan.variant):
            return not any(self._steps[stage.key].useless for stage in plan.variant)
        allowed_s = self._budget.seconds * (LOSSY_BUILD_SHARE if plan.lossy else EXACT_BUILD_SHARE)
        return sum(step.seconds for step in self._steps.values()) < max(allowed_s, LEAST_LOSSY_BUILD_S * plan.lossy)

    def placement(self, sample: Sample) -> NodePlacement | None:
        """None for the CPU provider, which has nothing to fall back to."""
        plan = sample.candidate.plan
        if not plan.can_fall_back:
            return None
        # Only a trace shows the copies to and from a device, or anything at all before ORT 1.24.
        if sample.placement and plan.launch.device.kind == "cpu":
            return sample.placement
        if _graph(plan) not in self._traced:
            self._traced[_graph(plan)] = take_trace(self._launcher, sample.candidate, runs=0).placement
        return self._traced[_graph(plan)]

    def _engine(self, candidate: Candidate, folder: Path) -> float:
        """The record of the build time also marks the cache as whole: what a killed build left is thrown away."""
        record = folder.with_suffix(".seconds")
        with FileLock(folder.with_suffix(".lock")):
            with suppress(OSError, ValueError):
                if cache.use(folder):
                    return float(record.read_text())
            self._progress.stage(f"Building an engine for {candidate.plan.provider}")
            record.unlink(missing_ok=True)
            cache.discard(folder)
            trace = take_trace(self._launcher, candidate, runs=0)
            self._traced[_graph(candidate.plan)] = trace.placement
            cache.seal(folder)
            with atomic(record) as partial:
                partial.write_text(str(trace.startup_s))
            return trace.startup_s


def _graph(plan: Plan) -> str:
    return fingerprint(plan.session.model_dump(), plan.launch.runtime.label)
