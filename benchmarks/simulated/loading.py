"""What a Config takes to load, in time and memory, for a SIMULATED model. The formulas are fitted to no real one."""

import math
import random
from dataclasses import replace

from bench.core.config import Config
from bench.core.metric import Metric
from bench.core.variant import BAKED_FORMATS
from bench.race.criteria import Criteria
from bench.search.requested import Limits
from benchmarks.simulated.executor import PYTHON_START_S, Loading
from benchmarks.simulated.runs import MODEL, Simulation

NO_REWRITES: Limits = {"rewrite": ("none",), "fixed_dims": (False,)}
PYTHON_MB = 55.0
# The share of the optimizer's time that each level takes.
LEVELS = {"disabled": 0.0, "basic": 0.4, "extended": 0.7, "all": 1.0}


class LoadingSurface:
    """Its peak is the larger of two: while it loads, and while it runs. So one option can hide another's gain."""

    def __init__(self, seed: int) -> None:
        rng = random.Random(seed)

        def spread(low: float, high: float) -> float:
            return math.exp(rng.uniform(math.log(low), math.log(high)))

        self._weights_mb, self._tensors_mb, self._call_ms = spread(2, 200), spread(2, 200), spread(1, 30)
        self._packed, self._read = rng.choice([0.0, rng.uniform(0.2, 1)]), rng.uniform(0.4, 1)
        self._arena, self._pattern = rng.uniform(1, 2.2), rng.choice([1.0, rng.uniform(0.85, 1.4)])
        self._optimizing_s, self._parsing_s = spread(0.005, 0.3), spread(0.003, 0.06)
        self._unpacked = rng.uniform(1, 2.5)

    def latency_ms(self, config: Config) -> float:
        unpacked = self._unpacked if config["disable_prepacking"] and self._packed else 1.0
        unoptimized = 1.4 - 0.4 * LEVELS[str(config["graph_optimization"])]
        return self._call_ms * unpacked * unoptimized * (1.6 if config["intra_threads"] == 1 else 1.0)

    def loading(self, config: Config) -> Loading:
        kind, weights = str(config["format"]), self._weights_mb
        is_mapped, is_ort = kind == "external", kind.startswith("ort")
        packed = 0.0 if config["disable_prepacking"] else self._packed * weights
        optimizing = 0.0 if kind in BAKED_FORMATS else LEVELS[str(config["graph_optimization"])]
        seconds = self._optimizing_s * optimizing + self._parsing_s * (0.4 if is_ort else 1.0)
        seconds += 1e-3 * (weights * (0.05 if is_mapped else 1.0) + 0.8 * packed + self.latency_ms(config))

        held = self._read * weights + packed if is_mapped else weights + 0.2 * packed
        while_loading = held if is_mapped else weights * (2.4 if is_ort else 1.5)
        tensors = self._tensors_mb * (self._pattern if config.get("memory_pattern") else 1.0)
        if config["memory_arena"]:
            tensors *= self._arena ** (0.4 if config.get("arena_shrinkage") else 1.0)
        return Loading(seconds, PYTHON_MB + max(while_loading, held + tensors))

    def cost(self, config: Config, objective: Metric) -> float:
        seconds, memory_mb = self.loading(config)
        return {Metric.MEMORY: memory_mb, Metric.STARTUP: seconds, Metric.COLD_START: PYTHON_START_S + seconds}[
            objective
        ]

    def simulation(self, objective: Metric) -> Simulation:
        model = replace(MODEL, operators=frozenset({"MatMul"}))
        return Simulation(self.latency_ms, Criteria(objective, 0.02), loading=self.loading, model=model)
