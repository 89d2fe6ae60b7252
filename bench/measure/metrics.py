"""From Samples to figures: one value for each process, ratios within a heat, and intervals over processes."""

import math
from collections.abc import Sequence

import numpy as np

from bench.core.objective import QUANTILES, TAIL_CALLS, Objective
from bench.core.result import Interval, Metrics
from bench.measure.sample import Block, Floats, Heat, Sample
from bench.measure.stats import log_interval, quantile_interval

# Some systems count CPU time in ticks, so that a short block can show none.
TINY = 1e-9


def value(sample: Sample, objective: Objective) -> float:
    """One process's figure, however few calls it rests on."""
    if objective is Objective.MEMORY:
        return sample.peak_memory_mb
    if objective is Objective.STARTUP:
        return sample.startup_ms
    if objective is Objective.LATENCY_P50:
        return _over(sample.blocks, objective, sample)
    return _over(sample.long_blocks, objective, sample)


def splits_by_round(objective: Objective, long: bool) -> bool:
    return objective is Objective.LATENCY_P50 or (long and objective in (Objective.THROUGHPUT, Objective.CPU_TIME))


def log_ratios(new: Sample, old: Sample, objective: Objective) -> list[float]:
    """For each round, the log of new cost over old. An objective that rounds cannot split gives one."""
    sign = -1 if objective.higher_is_better else 1
    rounds = [[block for block in sample.blocks if block.round is not None] for sample in (new, old)]
    if not splits_by_round(objective, rounds[0][0].long):
        return [sign * math.log(value(new, objective) / value(old, objective))]
    pairs = zip(*rounds, strict=True)
    return [sign * math.log(_over([a], objective, new) / _over([b], objective, old)) for a, b in pairs]


def log_ratio(new: Sample, old: Sample, objective: Objective) -> float:
    """The one number that a pair of processes gives. Below 0, `new` is better."""
    ratios = log_ratios(new, old, objective)
    # A stall in one round says nothing of the median, but it is part of a total such as throughput.
    return float(np.median(ratios) if objective is Objective.LATENCY_P50 else np.mean(ratios))


def improvement(heats: Sequence[Heat], new: str, old: str, objective: Objective, comparisons: int = 1) -> Interval:
    return log_interval([-log_ratio(heat.samples[new], heat.samples[old], objective) for heat in heats], comparisons)


def estimates(sample: Sample) -> dict[str, float]:
    """The figures that one process can give, by their keys in `metrics`."""
    return {objective.metric: value(sample, objective) for objective in Objective if _known([sample], objective)}


def summarize(samples: Sequence[Sample]) -> Metrics:
    intervals: dict[str, Interval] = {}
    for objective in (objective for objective in Objective if _known(samples, objective)):
        if objective in TAIL_CALLS:
            calls = [_latencies(sample.long_blocks) for sample in samples]
            intervals[objective.metric] = quantile_interval(calls, QUANTILES[objective])
        else:
            intervals[objective.metric] = log_interval([math.log(value(sample, objective)) for sample in samples])
    device_mb = [sample.peak_device_memory_mb for sample in samples if sample.peak_device_memory_mb]
    if len(device_mb) > 1:
        intervals["peak_device_memory_mb"] = log_interval([math.log(size) for size in device_mb])
    return Metrics(**intervals)


def per_shape(samples: Sequence[Sample]) -> dict[str, Metrics]:
    shapes = samples[0].entrant.workload.shapes
    if len(shapes) == 1 or overloaded(samples):
        return {}
    found = {}
    for index, shape in enumerate(shapes):
        medians = [math.log(np.median(_latencies(sample.blocks, index))) for sample in samples]
        calls = [_latencies(sample.long_blocks, index) for sample in samples]
        tails = {
            objective.metric: quantile_interval(calls, QUANTILES[objective])
            for objective, needed in TAIL_CALLS.items()
            if sum(map(len, calls)) >= needed
        }
        found[shape.label] = Metrics(latency_p50_ms=log_interval(medians), **tails)
    return found


def overloaded(samples: Sequence[Sample]) -> bool:
    return any(sample.overloaded for sample in samples)


def _known(samples: Sequence[Sample], objective: Objective) -> bool:
    if objective.is_latency and overloaded(samples):
        return False
    if objective in (Objective.LATENCY_P50, Objective.MEMORY, Objective.STARTUP):
        return True
    calls = sum(len(block.latency_ms) for sample in samples for block in sample.long_blocks)
    return calls >= TAIL_CALLS.get(objective, 1)


def _latencies(blocks: Sequence[Block], shape: int | None = None) -> Floats:
    parts = [block.latency_ms if shape is None else block.latency_ms[block.shape == shape] for block in blocks]
    return np.concatenate([np.empty(0), *parts])


def _over(blocks: Sequence[Block], objective: Objective, sample: Sample) -> float:
    if objective is Objective.THROUGHPUT:
        return float(np.average([block.per_s for block in blocks], weights=[block.wall_s for block in blocks]))
    if objective is Objective.CPU_TIME:
        return max(TINY, 1e3 * sum(block.cpu_s for block in blocks) / len(_latencies(blocks)))
    if objective in TAIL_CALLS:
        return float(np.quantile(_latencies(blocks), QUANTILES[objective]))
    # The median of a mix would ignore every shape but one, so each shape's median counts by its weight.
    calls = [(_latencies(blocks, shape), weight) for shape, weight in enumerate(sample.entrant.workload.weights)]
    medians = [(np.median(own), weight) for own, weight in calls if own.size]
    return float(sum(median * weight for median, weight in medians) / sum(weight for _, weight in medians))
