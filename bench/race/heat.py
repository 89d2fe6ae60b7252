"""A heat is one fresh process of each candidate, timed side by side. This is how each Metric is taken from it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from bench.core.metric import TOKEN_TIMES, Metric, Sampling
from bench.execution.sample import Block, Floats, Sample
from bench.execution.schedule import LONG_BLOCK_S
from bench.machine.disturbance import too_busy

Figures = dict[Metric, float]

# Some systems count CPU time in ticks, so that a short block can show none.
TINY = 1e-9
# For normal noise, the standard error of a median is this many median deviations over the root of the count.
MEDIAN_ERROR = 1.86


def latencies(blocks: Sequence[Block], shape: int | None = None, metric: Metric = Metric.LATENCY_P50) -> Floats:
    """One time for each request: the whole of it, or one of TOKEN_TIMES."""

    def of(block: Block) -> Floats:
        if metric is Metric.TIME_PER_TOKEN:
            return np.asarray(block.tokens.sum(axis=1) / max(1, block.tokens.shape[1]))
        return block.latency_ms - block.tokens.sum(axis=1) if metric in TOKEN_TIMES else block.latency_ms

    return np.concatenate([np.empty(0), *(of(b) if shape is None else of(b)[b.shape == shape] for b in blocks)])


def _median_ms(metric: Metric, sample: Sample, blocks: Sequence[Block]) -> float | None:
    """The median of a mix would ignore every shape but one, so each shape's median counts by its weight."""
    workload = sample.candidate.workload
    if metric in TOKEN_TIMES and not workload.generation:
        return None
    calls = [(latencies(blocks, shape, metric), weight) for shape, weight in enumerate(workload.weights)]
    medians = [(np.median(own), weight) for own, weight in calls if own.size]
    return float(sum(median * weight for median, weight in medians) / sum(weight for _, weight in medians))


def _tokens_per_s(sample: Sample, blocks: Sequence[Block]) -> float | None:
    own, items = sample.candidate.workload.generation, sample.candidate.workload.items
    return own.new_tokens * max(1, items) * _per_s(sample, blocks) if own else None


def _real_time_factor(sample: Sample, blocks: Sequence[Block]) -> float | None:
    """The time that the busiest caller spends on its streams, over the time that their chunks cover."""
    load = sample.candidate.workload.load
    if not (load.streams and load.rate):
        return None
    return load.rate * sample.candidate.busiest_share * sum(b.busy_s for b in blocks) / len(latencies(blocks))


def _per_s(sample: Sample, blocks: Sequence[Block]) -> float:
    return sum(block.per_s * block.wall_s for block in blocks) / sum(block.wall_s for block in blocks)


def _tail(metric: Metric) -> Callable[[Sample, Sequence[Block]], float]:
    return lambda _, blocks: float(np.quantile(latencies(blocks), metric.quantile or 0))


SAMPLERS: dict[Metric, Callable[[Sample, Sequence[Block]], float | None]] = {
    **{metric: partial(_median_ms, metric) for metric in (Metric.LATENCY_P50, *TOKEN_TIMES)},
    **{metric: _tail(metric) for metric in Metric if metric.is_tail},
    Metric.THROUGHPUT: _per_s,
    Metric.ITEM_THROUGHPUT: lambda sample, blocks: sample.candidate.workload.items * _per_s(sample, blocks),
    Metric.CPU_TIME: lambda _, blocks: max(TINY, 1e3 * sum(b.cpu_s for b in blocks) / len(latencies(blocks))),
    Metric.MEMORY: lambda sample, _: sample.peak_memory_mb + (sample.peak_device_memory_mb or 0.0),
    Metric.DEVICE_MEMORY: lambda sample, _: sample.peak_device_memory_mb,
    Metric.STARTUP: lambda sample, _: sample.startup_ms,
    Metric.TOKEN_THROUGHPUT: _tokens_per_s,
    Metric.REAL_TIME_FACTOR: _real_time_factor,
}


def own_figures(sample: Sample) -> Figures:
    """All that one process gives, however few calls it rests on."""
    blocks = {m: sample.long_blocks if m.sampling is Sampling.LONG_BLOCKS else sample.blocks for m in Metric}
    return {metric: value for metric, own in blocks.items() if own and (value := SAMPLERS[metric](sample, own))}


def paired_figures(samples: Mapping[str, Sample]) -> dict[str, Figures]:
    """Of the processes of one heat, such that the ratio of two figures is the best estimate that the heat gives.

    The machine's speed changes within a heat, so two medians of all calls can come from different speeds. Each
    process therefore takes its distance from the others from the rounds, and only their common level from all calls.
    """
    figures = {name: own_figures(sample) for name, sample in samples.items()}
    shared = [metric for metric in Metric if len(samples) > 1 and all(metric in own for own in figures.values())]
    for metric in (metric for metric in shared if metric.sampling is Sampling.SHORT_BLOCKS):
        rounds = np.array([log_rounds(sample, metric) for sample in samples.values()])
        distances = np.median(rounds - np.median(rounds, axis=0), axis=1)
        level = np.median(np.log([own[metric] for own in figures.values()]) - distances)
        for own, distance in zip(figures.values(), distances, strict=True):
            own[metric] = math.exp(level + distance)
    return figures


def log_rounds(sample: Sample, metric: Metric) -> Floats:
    """The log of its figure in each round. Empty for a metric that one block cannot give."""
    blocks = [block for block in sample.blocks if block.round is not None]
    too_short = metric.sampling is Sampling.LONG_BLOCKS and not blocks[0].long
    if too_short or metric.is_tail or metric.sampling is Sampling.ONCE:
        return np.empty(0)
    return np.log([SAMPLERS[metric](sample, [block]) or TINY for block in blocks])


def is_reported(metric: Metric, samples: Sequence[Sample]) -> bool:
    """A queue that keeps growing has no latency, and a tail needs its calls."""
    if metric.includes_queue and any(sample.overloaded for sample in samples):
        return False
    calls = sum(len(block.latency_ms) for sample in samples for block in sample.long_blocks)
    return not metric.is_tail or calls >= metric.least_calls


@dataclass(frozen=True)
class HeatSize:
    rounds: int
    long_s: float = LONG_BLOCK_S
    """One more block after the rounds, where theirs are too short for tails, throughput and CPU time. 0 is none."""
    block_s: float | None = None
    """Of the rounds, in place of the Timing's."""
    times_startup: bool = True
    """If not, the sessions are made at the same time, and have no start-up time."""


@dataclass(frozen=True)
class Heat:
    samples: dict[str, Sample]
    foreign_cores: float = 0.0
    """The CPUs' busy time that was not bench's own, over the time that passed."""
    cpus: int = 1
    """Those on which its workers could run."""
    throttled: str | None = None
    """What held the CPUs back."""
    stopped_early: bool = False
    seconds: float = 0.0

    @property
    def disturbed(self) -> bool:
        return bool(self.throttled) or too_busy(self.foreign_cores, self.cpus)

    @cached_property
    def figures(self) -> dict[str, Figures]:
        return paired_figures(self.samples)

    @property
    def rounds(self) -> int:
        return sum(block.round is not None for block in next(iter(self.samples.values())).blocks)

    def errors(self, metric: Metric) -> dict[str, float]:
        """The standard error of the log of each figure, from its rounds. Empty where they cannot tell."""
        rounds = np.array([log_rounds(sample, metric) for sample in self.samples.values()])
        if min(rounds.shape) < 2:
            return {}
        residuals = rounds - rounds.mean(axis=0)
        spreads = residuals.std(axis=1, ddof=1)
        if metric.sampling is Sampling.SHORT_BLOCKS and self.rounds > 4:
            # The figure is a median of the rounds, which a stall hardly moves.
            deviations = np.abs(residuals - np.median(residuals, axis=1, keepdims=True))
            spreads = np.minimum(spreads, MEDIAN_ERROR * np.median(deviations, axis=1))
        scale = math.sqrt(len(rounds) / (len(rounds) - 1) / self.rounds)
        return {name: float(scale * spread) for name, spread in zip(self.samples, spreads, strict=True)}

    def reported(self, name: str) -> dict[str, float]:
        """Its row of the evidence, by the keys of `metrics`."""
        own = [self.samples[name]]
        return {metric.key: value for metric, value in self.figures[name].items() if is_reported(metric, own)}

    def of(self, names: Mapping[str, str]) -> Self:
        """With only these candidates, each under its new name."""
        return replace(self, samples={new: self.samples[old] for old, new in names.items() if old in self.samples})
