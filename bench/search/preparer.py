"""Get a Plan ready to be timed: convert its model, build its engine, and learn where its nodes run."""

import math
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

from filelock import FileLock

from bench.core import cache, clock
from bench.core.accuracy import Gate
from bench.core.candidate import Candidate
from bench.core.disk import atomic
from bench.core.machine import WASM
from bench.core.plan import Plan
from bench.core.progress import Progress, filling_cache
from bench.core.record import fingerprint
from bench.core.result import NodePlacement
from bench.core.sample import Sample
from bench.core.variant import MAY_SATURATE, file_of
from bench.explain.profile import take_trace
from bench.model.variant_building import build_variant, read_recipe
from bench.model.variant_recipe import Step
from bench.race.budget import BUILD_SHARE, EXACT_BUILD_SHARE, WARM_BUILD_SHARE
from bench.scenario.model import Model
from bench.targets.launcher import Launcher

# However small the budget, this many variants that the user asks for are built.
LEAST_BUILDS = 2
# An estimate of one stage: the builder's imports, and its time for each MB. Selection makes the model several times.
BUILD_START_S, BUILD_S_PER_MB, SELECTIVE_BUILDS = 1.5, 0.03, 8


class Preparer:
    def __init__(
        self, launcher: Launcher, models: Mapping[str, Model], gate: Gate | None, budget_s: float, progress: Progress
    ) -> None:
        self._launcher, self._models, self._budget_s, self._progress = launcher, models, budget_s, progress
        self._gate = gate
        self._steps: dict[str, Step] = {}
        self._reused = set[str]()
        """The stages that an earlier job had built."""
        self._traced: dict[str, NodePlacement] = {}

    def build(self, candidate: Candidate) -> float | None:
        """Make what the Plan loads. Returns the time that its engines took to build, if it has any."""
        self.variants(candidate)
        parts = [(part, own.session.cache_dir) for part in candidate.separable for own in part.plan.parts.values()]
        return sum(self._engine(part, Path(engines)) for part, engines in parts if engines) or None

    def variants(self, candidate: Candidate) -> list[str]:
        """Build the Plan's variants, and return what was done to each model."""
        notes = []
        for name, part in candidate.parts.items():
            if not part.plan.variant:
                continue
            gate = self._gate.of(name) if self._gate else None
            self._reused |= {stage.key for stage in part.plan.variant if read_recipe(stage)} - self._steps.keys()
            try:
                with nullcontext() if self._is_warm else clock.stopped():
                    recipe = build_variant(self._launcher.target, part, self._models, gate, self._progress)
            finally:
                recipes = filter(None, map(read_recipe, part.plan.variant))
                self._steps |= {recipe.steps[-1].stage.key: recipe.steps[-1] for recipe in recipes}
            # WebAssembly computes the same on every CPU.
            true = [note for note in recipe.notes if note != MAY_SATURATE or self._launcher.machine.arch != WASM]
            notes += [candidate.plan.prefixed(name, note) for note in true]
        return notes

    @property
    def _is_warm(self) -> bool:
        """Whether most variants came from the cache. Its user then expects the budget to hold, so builds count."""
        return len(self._reused) > max(LEAST_BUILDS, len(self._steps.keys() - self._reused))

    def affordable(self, plan: Plan, is_asked_for: bool = False) -> bool:
        """Whether a search may still ask for this Plan's variant.

        Building comes on top of the budget, but not without end. What the cache holds counts as if it had been built
        now, so that a second run makes the same choices.
        """
        if all(stage.key in self._steps for stage in plan.variant):
            return not any(self._steps[stage.key].useless for stage in plan.variant)
        if is_asked_for and (len(self._steps) < LEAST_BUILDS or all(file_of(stage).exists() for stage in plan.variant)):
            return True
        is_new = not all(map(read_recipe, plan.variant))
        if self._is_warm and is_new and not is_asked_for and self._needed_s(plan) > WARM_BUILD_SHARE * self._budget_s:
            return False
        allowed_s = self._budget_s * (BUILD_SHARE if plan.lossy or is_asked_for else EXACT_BUILD_SHARE)
        return sum(step.seconds for step in self._steps.values()) + self._needed_s(plan) <= allowed_s

    def announce(self, plans: Iterable[Plan], is_asked_for: bool) -> None:
        """Say what will come on top of the budget, if these are built."""
        cold = [plan for plan in plans if not all(map(read_recipe, plan.variant))]
        if likely := [plan for plan in cold if self.affordable(plan, is_asked_for)]:
            if is_asked_for:
                most_s = max(BUILD_SHARE * self._budget_s, self._needed_s(likely[0]))
            else:
                lossy_s = max((self._needed_s(plan) for plan in likely if plan.lossy), default=0.0)
                most_s = EXACT_BUILD_SHARE * self._budget_s + lossy_s
            self._progress.extra_time(f"Building model variants (up to about {math.ceil(most_s)} s, then cached)")

    def _needed_s(self, plan: Plan) -> float:
        return sum(
            BUILD_START_S
            + (SELECTIVE_BUILDS if stage.settings.get("selective") else 1) * BUILD_S_PER_MB * model.size_mb
            for name, model in self._models.items()
            for stage in plan.parts[name].variant
            if stage.key not in self._steps
        )

    def placement(self, sample: Sample) -> NodePlacement | None:
        """Return where the nodes ran, or None for the CPU provider, which has nothing to fall back to."""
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
            record.unlink(missing_ok=True)
            cache.discard(folder)
            with filling_cache(self._progress, f"Building an engine for {candidate.plan.provider}"):
                trace = take_trace(self._launcher, candidate, runs=0)
            self._traced[_graph(candidate.plan)] = trace.placement
            cache.seal(folder)
            with atomic(record) as partial:
                partial.write_text(str(trace.startup_s))
            return trace.startup_s


def _graph(plan: Plan) -> str:
    return fingerprint([part.session.model_dump() for part in plan.parts.values()], plan.launch.runtime.label)
