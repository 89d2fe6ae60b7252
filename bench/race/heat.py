"""A heat is one fresh process of each candidate, timed side by side."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from bench.execution.sample import Sample
from bench.execution.timing import LONG_BLOCK_S
from bench.machine.disturbance import too_busy
from bench.race.figures import Figures, is_reported, paired_figures


@dataclass(frozen=True)
class HeatSize:
    rounds: int
    long_s: float = LONG_BLOCK_S
    """One more block after the rounds, where theirs are too short for tails, throughput and CPU time. 0 is none."""
    block_s: float | None = None
    """Of the rounds, in place of the Timing's."""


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

    def reported(self, name: str) -> dict[str, float]:
        """Its row of the evidence, by the keys of `metrics`."""
        return {
            metric.key: value
            for metric, value in self.figures[name].items()
            if is_reported(metric, [self.samples[name]])
        }

    def of(self, names: Mapping[str, str]) -> Self:
        """With only these candidates, each under its new name."""
        return replace(self, samples={new: self.samples[old] for old, new in names.items()})
