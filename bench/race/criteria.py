"""What a user asks of a race."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from bench.core.metric import Metric


@dataclass(frozen=True)
class Criteria:
    objective: Metric
    threshold: float
    limits: Mapping[Metric, float] = field(default_factory=dict)
    comparisons: int = 1
    """How many races or verdicts share one chance of an error."""

    @property
    def wanted(self) -> list[Metric]:
        return list(dict.fromkeys([self.objective, *self.limits]))

    @property
    def calls(self) -> int:
        """That each candidate must make in long blocks, for the tails."""
        return max(metric.least_calls if metric.is_tail else 0 for metric in self.wanted)

    def for_race(self, number: int) -> Self:
        """Of a search that races again and again, from 1. The shares 1/2, 1/6, 1/12, ... add up to less than 1."""
        return replace(self, comparisons=self.comparisons * number * (number + 1))
