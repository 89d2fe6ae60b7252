"""bench's own screening and confirmation, on a track whose times come from a Surface and whose clock is virtual."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import optuna

from bench.core.config import Config
from bench.core.objective import Objective
from bench.core.options import CONFIG_ENTRIES
from bench.core.plan import Runtime
from bench.core.progress import Notices, Progress
from bench.core.provider import Context
from bench.core.result import Result, Trial
from bench.core.workload import InputNote, Shape, Workload
from bench.measure.outputs import OutputCheck
from bench.measure.pace import Pace, choose_pace
from bench.measure.pilot import Pilot
from bench.measure.sample import Block, Entrant, Heat, Sample
from bench.measure.track import Design, Hopeless, Track
from bench.runtimes.registry import Registry
from bench.scenario.model import Model
from bench.search.budget import Budget
from bench.search.confirm import confirm
from bench.search.planner import Planner
from bench.search.prepare import Preparer
from bench.search.rig import Rig
from bench.search.screen import Screening
from bench.search.space import Candidate, Space
from bench.search.study import Study
from bench.search.tuning import screen_all
from bench.search.wishes import Limits, complete
from benchmarks.simulated.surface import SERVER, Surface

CPU = Registry().default
MODEL = Model(Path("m.onnx"), (), "0" * 64, 1.0, (), True, False)
NOTE = InputNote(name="x", dtype="float32", shape=(1,), values="")
WORKLOAD = Workload(shapes=(Shape(label="1", inputs=(NOTE,), feeds=("x",)),))
RUNTIME = Runtime(
    python="python", distribution="onnxruntime", version="1.32.0", config_keys=(*CONFIG_ENTRIES.values(),)
)
NO_VARIANTS: Limits = {name: (CPU.options[name].default,) for name in ("format", "rewrite", "fixed_dims", "load_from")}

# Standard deviations of log time: between processes, between blocks (heavy-tailed), and of the machine within seconds.
PROCESS_NOISE, BLOCK_NOISE, DRIFT, DRIFT_S = 0.015, 0.02, 0.08, 2.0
PYTHON_START_S = 0.13


def space_for(objective: Objective) -> Space:
    planner = Planner(CPU, Context(SERVER, RUNTIME, WORKLOAD), MODEL)
    replicas = len(SERVER.allowed) if objective is Objective.THROUGHPUT else 1
    return Space(planner, NO_VARIANTS, complete(CPU, {}), replicas, lossy=False)


def true_cost(surface: Surface, config: Config) -> float:
    return surface.latency_ms(config) / int(config["replicas"])


class SimulatedTrack(Track):
    def __init__(self, surface: Surface, pace: Pace, seed: int) -> None:
        super().__init__(SERVER, Path(), OutputCheck(None, None), pace)
        self.now_s, self.latencies_ms = 0.0, dict[str, float]()
        self._surface, self._noise, self._drift = surface, np.random.default_rng(seed), 0.0
        self._resident: dict[str, float] = {}

    def heat(
        self, entrants: Sequence[Entrant], design: Design, keep: Entrant | None = None, hopeless: Hopeless | None = None
    ) -> Heat:
        luck = {e.name: self._noise.normal(0, PROCESS_NOISE) for e in entrants}
        if keep:
            luck[keep.name] = self._resident.setdefault(keep.name, luck[keep.name])
        samples = {e.name: Sample(e, startup_ms=1e3 * self._surface.load_s, peak_memory_mb=100) for e in entrants}
        fresh = [sample for sample in samples.values() if sample.entrant is not keep]
        self._wait(PYTHON_START_S)
        for sample in fresh:
            starting_s = self._surface.load_s + 0.04 + 3e-3 * self.latencies_ms[sample.entrant.plan.key]
            sample.ready_s = PYTHON_START_S + starting_s
            self._wait(starting_s)
        for number in range(design.rounds):
            for name in self._noise.permutation(list(samples)):
                self._block(samples[name], luck[name], number, self.pace.block_s)
            if number + 1 < design.rounds and hopeless and hopeless(samples):
                return Heat(samples, 0.0, False, stopped_early=True)
        for sample in fresh if design.long_s and not self.pace.long else ():
            self._block(sample, luck[sample.entrant.name], None, design.long_s)
        return Heat(samples, 0.0, False)

    def _block(self, sample: Sample, luck: float, number: int | None, seconds: float) -> None:
        plan, noise = sample.entrant.plan, luck + self._drift + BLOCK_NOISE * self._noise.standard_t(3)
        call_ms = self.latencies_ms[plan.key] * math.exp(noise)
        calls = math.ceil(1e3 * seconds / call_ms)
        wall_s, per_s = calls * call_ms / 1e3, 1e3 * len(plan.launch.replicas) / call_ms
        long = self.pace.long or number is None
        sample.blocks.append(Block(number, long, np.full(calls, call_ms), np.zeros(calls, np.intp), per_s, 1, wall_s))
        self._wait(wall_s + 0.002)

    def _wait(self, seconds: float) -> None:
        self.now_s += seconds
        kept = math.exp(-seconds / DRIFT_S)
        self._drift = kept * self._drift + self._noise.normal(0, DRIFT * math.sqrt(1 - kept**2))


@dataclass(frozen=True)
class Replay:
    result: Result
    trials: list[Trial]
    seconds: float


def replay(surface: Surface, space: Space, objective: Objective, budget_s: float, seed: int) -> Replay:
    baseline = space.candidate(complete(CPU, {}))
    assert baseline
    call_s, quiet = surface.latency_ms(baseline.config) / 1e3, Progress()
    pilot = Pilot(surface.load_s, call_s, PYTHON_START_S + surface.load_s + 0.04 + 3 * call_s, 100.0)
    track = SimulatedTrack(surface, choose_pace(objective, WORKLOAD, SERVER, call_s, pilot.load_s, 100.0), seed)
    budget = Budget(budget_s, lambda: track.now_s)
    budget.spend(pilot.ready_s)

    class SimulatedRig(Rig):
        def entrant(self, name: str, candidate: Candidate) -> Entrant:
            track.latencies_ms[candidate.plan.key] = surface.latency_ms(candidate.config)
            return super().entrant(name, candidate)

    preparer = Preparer(track, MODEL, None, budget, quiet)
    rig = SimulatedRig(
        objective, {}, 0.02, WORKLOAD, track, pilot, preparer, None, budget, Notices(quiet), quiet, lambda *_: None
    )
    seeded = partial(optuna.samplers.TPESampler, seed=seed), partial(random.Random, seed)
    with (
        TemporaryDirectory() as scratch,
        patch.object(optuna.samplers, "TPESampler", seeded[0]),
        patch.object(random, "Random", seeded[1]),
    ):
        study = Study(Path(scratch, "study.log"), "simulated", [CPU.name], {CPU.name: space})
        screening = Screening(rig, study.record)
        result = confirm(rig, screening, screen_all(rig, screening, baseline, [space], study.sample))
    return Replay(result, screening.trials, budget.spent_s)
