"""bench's own screening, confirmation and comparison, on a SIMULATED machine."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from bench.core.candidate import Candidate, Pilot
from bench.core.config import Config
from bench.core.machine import Cpu, Machine
from bench.core.metric import Metric
from bench.core.options import CONFIG_ENTRIES
from bench.core.plan import Runtime
from bench.core.progress import Notices, Progress
from bench.core.provider import Context, complete
from bench.core.request import MAIN_SESSION
from bench.core.result import Result, Trial
from bench.core.workload import InputNote, Shape, Workload
from bench.jobs.tuning.confirmation import confirm, with_headroom
from bench.jobs.tuning.search import screen_all
from bench.jobs.tuning.selection import select_best
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.jobs.tuning.untried import with_untried
from bench.jobs.tuning.worth import weigh_options
from bench.race.budget import Budget
from bench.race.criteria import Criteria
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.race.log import HeatLog
from bench.race.questions import Question
from bench.race.sizing import size_race
from bench.scenario.model import Model
from bench.scenario.providers import Registry
from bench.search.planner import Planner
from bench.search.preparer import Preparer
from bench.search.requested import Limits
from bench.search.samplers import MakeSampler
from bench.search.space import Space
from bench.targets.local import LocalTarget
from bench.targets.schedule import choose_timing
from benchmarks.simulated.executor import PYTHON_START_S, Loading, Noise, SimulatedExecutor

CPU = Registry().default
TWO_CORES = Machine(os="linux", arch="x86_64", cpus=(Cpu(id=0, core=0), Cpu(id=1, core=1)), allowed=(0, 1))
MODEL = Model(Path("m.onnx"), (), "0" * 64, 1.0, (), True, False)
NOTE = InputNote(name="x", dtype="float32", shape=(1,), values="")
WORKLOAD = Workload(shapes=(Shape(label="1", inputs=(NOTE,), feeds=("x",)),))
RUNTIME = Runtime(
    python="python", distribution="onnxruntime", version="1.32.0", config_keys=(*CONFIG_ENTRIES.values(),)
)
NO_VARIANTS: Limits = {name: (CPU.options[name].default,) for name in ("format", "rewrite", "fixed_dims", "load_from")}


class NothingToBuild(Preparer):
    """A simulated model has no file. Building is not on the budget's clock in any case."""

    def variants(self, candidate: Candidate) -> list[str]:
        return []


@dataclass(frozen=True)
class Simulation:
    latency_ms: Callable[[Config], float]
    """On a quiet machine."""
    criteria: Criteria = Criteria(Metric.LATENCY_P50, 0.02)  # noqa: RUF009
    noise: Noise = Noise()  # noqa: RUF009
    machine: Machine = TWO_CORES
    load_s: float = 0.1
    loading: Callable[[Config], Loading] | None = None
    model: Model = MODEL

    def space(self, limits: Limits = NO_VARIANTS) -> Space:
        replicas = len(self.machine.allowed) if self.criteria.objective is Metric.THROUGHPUT else 1
        wanted = () if self.loading is None else tuple(self.criteria.wanted)
        context = Context(self.machine, RUNTIME, WORKLOAD, operators=self.model.operators, wanted=wanted)
        planner = Planner(CPU, context, self.model)
        return Space(planner, limits, complete(CPU, {}), replicas, lossy=())

    def race(self, changes: Sequence[Config], seconds: float, seed: int, question: Question | None = None) -> Evidence:
        """Of the defaults with each of these changes. The candidates are named by their positions."""
        planner = Planner(CPU, Context(self.machine, RUNTIME, WORKLOAD), MODEL)
        configs = [complete(CPU, own) for own in changes]
        candidates = [
            Candidate(str(n), planner.plan(config), WORKLOAD, config, changes[n], self._pilot(config))
            for n, config in enumerate(configs)
        ]
        executor = self._executor(candidates[0], seed)
        question = question or Question(self.criteria.objective)
        size = size_race(candidates, executor.timing, self.criteria.calls, seconds)
        return run_race(executor, HeatLog(Budget(seconds), Progress()), candidates, size, question, candidates[1:])

    def tuner(self, budget_s: float, seed: int) -> Tuner:
        pilot, quiet = self._pilot(complete(CPU, {})), Progress()
        baseline = self.space().candidate(complete(CPU, {}))
        assert baseline
        executor = self._executor(replace(baseline, pilot=pilot), seed)
        budget = Budget(budget_s, now=lambda: executor.now_s)
        budget.spend(2 * pilot.ready_s)
        preparer = NothingToBuild(executor, {MAIN_SESSION: MODEL}, None, budget_s, quiet)
        return Tuner(
            self.criteria, WORKLOAD, executor, pilot, baseline, preparer, HeatLog(budget, quiet), Notices(quiet)
        )

    def tune(
        self, space: Space, budget_s: float, seed: int, make_sampler: MakeSampler = lambda parameters: None
    ) -> tuple[Result, list[Trial]]:
        tuner, baseline = self.tuner(budget_s, seed), space.candidate(complete(CPU, {}))
        assert baseline
        trials = Trials(tuner)
        with patch.object(random, "Random", partial(random.Random, seed)):
            screen_all(tuner, trials, baseline, [space], make_sampler)
        selected = select_best(tuner, trials, {CPU.name: space})
        result = weigh_options(tuner, trials, confirm(tuner, trials, selected), {CPU.name: space})
        result = with_headroom(result, trials, selected.selection)
        return with_untried(result, tuner, trials, {CPU.name: space}), trials.all

    def under(self, **noise: float) -> "Simulation":
        return replace(self, noise=replace(self.noise, **noise))

    def _pilot(self, config: Config) -> Pilot:
        call_s = self.latency_ms(config) / 1e3
        return Pilot(self.load_s, call_s, PYTHON_START_S + self.load_s + 0.04 + 3 * call_s, 100.0)

    def _executor(self, first: Candidate, seed: int) -> SimulatedExecutor:
        timing = choose_timing(self.criteria.objective, [first], self.machine)
        target = LocalTarget()
        target.machine = self.machine
        return SimulatedExecutor(
            target, Path(), timing, None, self.latency_ms, self.load_s, self.noise, seed, self.loading
        )
