"""A mean over positions in which a bad stage cannot hide behind good ones.

A decoder's prompt and its cached steps can take different paths through the model, and error builds up towards the end
of a generation or a stream.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bench.scenario.values import Array

# A stage is clearly worse than the whole when it is this many standard errors above it.
CLEARLY = 3.0
LAST_SHARE = 0.25


class Mean(NamedTuple):
    loss: float
    beside: float
    """The mean of the values that were given beside the losses, over the same positions."""
    stage: str | None


class StagedMean:
    def __init__(self) -> None:
        self._sums = defaultdict[str | None, Array](lambda: np.zeros(4))

    def add(self, losses: Array, stage: str | None = None, beside: Array | float = 0.0) -> None:
        """Positions count in the whole where `stage` is None. Stages may overlap, and may hold further positions."""
        losses = np.asarray(losses, np.float64)
        self._sums[stage] += [losses.size, losses.sum(), np.sum(losses * losses), np.sum(beside)]

    def worst(self) -> Mean | None:
        """The mean of the whole, or of a stage that is clearly worse than it and than the stages before it."""
        count, total, squares, beside = self._sums[None]
        if not count:
            return None
        worst = Mean(total / count, beside / count, None)
        whole_variance = squares / count - worst.loss**2
        for stage, (count, total, squares, beside) in self._sums.items():
            if not count:
                continue
            own = Mean(total / count, beside / count, stage)
            variance = max(whole_variance, squares / count - own.loss**2, 0.0)
            if own.loss > worst.loss + CLEARLY * math.sqrt(variance / count):
                worst = own
        return worst
