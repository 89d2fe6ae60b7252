"""An Executor whose times come from formulas, on a virtual clock. Its machine drifts, has outliers and is disturbed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bench.core.block import Block
from bench.core.candidate import Candidate
from bench.core.config import Config
from bench.core.sample import Sample
from bench.race.constants import PARALLEL_START
from bench.race.executor import Executor, ShouldStop
from bench.race.heat import Heat, HeatSize

PYTHON_START_S, DRIFT_S, MEMORY_NOISE = 0.13, 2.0, 0.002


@dataclass(frozen=True)
class Noise:
    """Standard deviations are of log time."""

    process: float = 0.015
    outliers: float = 0.0
    """The share of processes that are a tenth to a half slower for their whole life."""
    block: float = 0.02
    """With heavy tails."""
    call: float = 0.0
    drift: float = 0.08
    """Of the whole machine, within seconds."""
    load: float = 0.0
    """Cores of other work."""
    loaded_heats: float = 1.0
    """The share of heats on which it falls."""


class Loading(NamedTuple):
    seconds: float
    memory_mb: float


def slowdown(config: Config, load: float) -> float:
    """As on two real cores, by `benchmarks.other_load`: a spinning pool suffers most, and one thread hardly at all."""
    if config.get("intra_threads") == 1:
        return 1 + 0.05 * load
    return 1 + 0.6 * load if config.get("spinning") is False else 1 + 1.3 * load + 0.7 * load**2


@dataclass
class SimulatedExecutor(Executor):
    latency_ms: Callable[[Config], float] = lambda config: 10.0
    load_s: float = 0.1
    noise: Noise = field(default_factory=Noise)
    seed: int = 0
    loading: Callable[[Config], Loading] | None = None
    """What a Config takes to load. Without it, each takes `load_s` and 100 MB."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.now_s, self._drift, self._random = 0.0, 0.0, np.random.default_rng(self.seed)
        self._kept_luck: dict[str, float] = {}

    def heat(
        self,
        candidates: Sequence[Candidate],
        size: HeatSize,
        keep: Candidate | None = None,
        should_stop: ShouldStop = lambda samples: False,
    ) -> Heat:
        began, random, stopped_early = self.now_s, self._random, False
        load = self.noise.load * (random.random() < self.noise.loaded_heats)
        luck = {candidate.name: self._luck() for candidate in candidates}
        if keep:
            luck[keep.name] = self._kept_luck.setdefault(keep.name, luck[keep.name])
        call_ms = {c.name: self.latency_ms(c.config) * slowdown(c.config, load) * luck[c.name] for c in candidates}
        loads = {c.name: self.loading(c.config) if self.loading else Loading(self.load_s, 100) for c in candidates}
        samples = {c.name: Sample(c, peak_memory_mb=loads[c.name].memory_mb) for c in candidates}
        for name, sample in samples.items():
            sample.startup_ms = 1e3 * loads[name].seconds * self._luck()
        fresh = [name for name, sample in samples.items() if sample.candidate is not keep]
        self._wait(PYTHON_START_S * (len(fresh) if self.timing.times_imports else 1))
        for name in fresh:
            if not self.timing.timed:
                self._add_noise_of_starting(samples[name])
            samples[name].ready_s = PYTHON_START_S + loads[name].seconds + 0.04 + 3e-3 * call_ms[name]
            self._wait((samples[name].ready_s - PYTHON_START_S) * (1.0 if size.times_startup else PARALLEL_START))
        for number in range(size.rounds):
            if stopped_early := bool(number and should_stop(samples)):
                break
            for name in random.permutation(list(samples)):
                self._block(samples[name], call_ms[name], number, size.block_s or self.timing.block_s)
        for name in fresh if size.long_s and not self.timing.long else ():
            self._block(samples[name], call_ms[name], None, size.long_s)
        measured_load = max(0.0, load + random.normal(0.01, 0.015))
        return Heat(samples, measured_load, len(self.machine.allowed), None, stopped_early, self.now_s - began)

    def _add_noise_of_starting(self, sample: Sample) -> None:
        speed = math.exp(self._drift + self.noise.block * min(20.0, self._random.standard_t(3)))
        sample.startup_ms *= speed
        sample.peak_memory_mb *= math.exp(self._random.normal(0, MEMORY_NOISE))
        if self.timing.times_imports:
            sample.imports_ms = 1e3 * PYTHON_START_S * speed * self._luck()

    def _luck(self) -> float:
        outlier = self._random.uniform(1.1, 1.5) if self._random.random() < self.noise.outliers else 1.0
        return outlier * math.exp(self._random.normal(0, self.noise.process))

    def _block(self, sample: Sample, usual_ms: float, number: int | None, seconds: float) -> None:
        call_ms = usual_ms * math.exp(self._drift + self.noise.block * min(20.0, self._random.standard_t(3)))
        calls = call_ms * self._random.lognormal(0, self.noise.call, math.ceil(1e3 * seconds / call_ms))
        wall_s, replicas = float(calls.sum()) / 1e3, len(sample.candidate.plan.launch.replicas)
        long, shapes = self.timing.long or number is None, np.zeros(len(calls), np.intp)
        sample.blocks.append(Block(number, long, calls, shapes, replicas * len(calls) / wall_s, wall_s, wall_s))
        self._wait(wall_s + 0.002)

    def _wait(self, seconds: float) -> None:
        self.now_s += seconds
        kept = math.exp(-seconds / DRIFT_S)
        self._drift = kept * self._drift + self._random.normal(0, self.noise.drift * math.sqrt(1 - kept**2))
