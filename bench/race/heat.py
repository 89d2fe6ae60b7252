"""A heat is one fresh process of each candidate, timed side by side."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bench.core.block import Floats, count_requests
from bench.core.metric import Metric, Sampling
from bench.core.sample import Sample
from bench.race.metrics import TINY, figure_of
from bench.targets.disturbance import too_busy
from bench.targets.schedule import LONG_BLOCK_S

Figures = dict[Metric, float]

# For normal noise, the standard error of a median is this many median deviations over the root of the count.
MEDIAN_ERROR = 1.86


def own_figures(sample: Sample) -> Figures:
    """Return every figure that one process gives, however few calls it rests on."""
    blocks = {m: sample.long_blocks if m.sampling is Sampling.LONG_BLOCKS else sample.blocks for m in Metric}
    return {metric: value for metric, own in blocks.items() if own and (value := figure_of(metric, sample, own))}


def log_rounds(sample: Sample, metric: Metric) -> Floats:
    """The log of its figure in each round. Empty for a metric that one block cannot give."""
    too_short = metric.sampling is Sampling.LONG_BLOCKS and not sample.rounds[0].long
    if too_short or metric.is_tail or metric.sampling is Sampling.ONCE:
        return np.empty(0)
    return np.log([figure_of(metric, sample, [block]) or TINY for block in sample.rounds])


def is_reported(metric: Metric, samples: Sequence[Sample]) -> bool:
    """Whether the figure may be shown. A queue that keeps growing has no latency, and a tail needs its calls."""
    if metric.includes_queue and any(sample.overloaded for sample in samples):
        return False
    calls = sum(count_requests(sample.long_blocks) for sample in samples)
    return not metric.is_tail or calls >= metric.least_calls


@dataclass(frozen=True)
class HeatSize:
    rounds: int
    long_s: float = LONG_BLOCK_S
    """One more block after the rounds, where theirs are too short for tails, throughput and CPU time. 0 is none."""
    block_s: float | None = None
    """The length of the rounds' blocks, in place of the Timing's."""
    times_startup: bool = True
    """Whether start-up is timed. If not, the sessions are made at the same time."""


@dataclass(frozen=True)
class Heat:
    samples: dict[str, Sample]
    foreign_cores: float | None = 0.0
    """The CPUs' busy time that was not bench's own, over the time that passed. None where the Target cannot tell."""
    cpus: int = 1
    """The number of CPUs on which its workers could run."""
    throttled: str | None = None
    """What held the CPUs back."""
    stopped_early: bool = False
    seconds: float = 0.0

    @property
    def disturbed(self) -> bool:
        return bool(self.throttled) or too_busy(self.foreign_cores or 0.0, self.cpus)

    @cached_property
    def figures(self) -> dict[str, Figures]:
        return {name: own_figures(sample) for name, sample in self.samples.items()}

    @property
    def rounds(self) -> int:
        return len(next(iter(self.samples.values())).rounds)

    @cached_property
    def _log_rounds(self) -> dict[tuple[str, Metric], Floats]:
        return {}

    def log_rounds(self, name: str, metric: Metric) -> Floats:
        if (name, metric) not in self._log_rounds:
            self._log_rounds[name, metric] = log_rounds(self.samples[name], metric)
        return self._log_rounds[name, metric]

    def standing(self, metric: Metric) -> dict[str, float]:
        """Return a log for each candidate, whose differences rank them as well as one heat can. They are no figures.

        The machine's speed changes within a heat, so two medians of all calls can come from different speeds. Their
        distances are therefore taken round by round.
        """
        if metric.sampling is not Sampling.SHORT_BLOCKS:
            return {name: math.log(own[metric]) for name, own in self.figures.items() if metric in own}
        rounds = np.array([self.log_rounds(name, metric) for name in self.samples])
        return dict(zip(self.samples, np.median(rounds - np.median(rounds, axis=0), axis=1).tolist(), strict=True))

    def errors(self, metric: Metric) -> dict[str, float]:
        """The standard error of the log of each figure, from its rounds. Empty where they cannot tell."""
        rounds = np.array([self.log_rounds(name, metric) for name in self.samples])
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
        """Return a candidate's row of the evidence, by the keys of `metrics`."""
        own = [self.samples[name]]
        return {metric.key: value for metric, value in self.figures[name].items() if is_reported(metric, own)}

    def of(self, names: Mapping[str, str]) -> Self:
        """Return a copy with only these candidates, each under its new name."""
        return replace(self, samples={new: self.samples[old] for old, new in names.items() if old in self.samples})
