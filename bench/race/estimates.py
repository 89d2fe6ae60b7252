"""Each candidate's cost from heats that hold different candidates, by weighted least squares.

A log cost is that of its candidate plus that of its heat, which takes up the machine's drift. These estimates choose
among candidates and bound what the losers could gain. No gain is claimed from them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from bench.core.block import Floats
from bench.core.metric import Metric
from bench.race.constants import ALPHA, HEAT_SPREAD, PRIOR_WEIGHT, PROCESS_SPREAD
from bench.race.heat import Heat

Observed = Mapping[str, tuple[float, float]]
"""For the candidates of one heat, the log of the cost and its variance."""


def variances(heat: Heat, metric: Metric) -> dict[str, float]:
    """Estimate the variance of the log of each figure, from its rounds and between processes."""
    errors = heat.errors(metric)
    if not errors:
        heat_variance = HEAT_SPREAD**2 if metric.load_affects else 0.0
        return dict.fromkeys(heat.samples, PROCESS_SPREAD**2 + heat_variance)
    # A few rounds often agree by chance, so no error counts as less than the heat's usual one.
    usual = float(np.median([*errors.values()]))
    return {name: PROCESS_SPREAD**2 + max(error, usual) ** 2 for name, error in errors.items()}


def observed(heat: Heat, metric: Metric) -> Observed:
    sign, logs = -1 if metric.higher_is_better else 1, heat.standing(metric)
    return {
        name: (sign * logs[name], variance)
        for name, variance in variances(heat, metric).items()
        if not heat.samples[name].overloaded
    }


@dataclass(frozen=True)
class Estimates:
    names: list[str]
    costs: Floats
    covariance: Floats
    freedom: float

    def cost(self, name: str) -> float:
        return float(self.costs[self.names.index(name)])

    def error(self, one: str, other: str) -> float:
        """Return the standard error of the difference between their log costs."""
        a, b, both = self.names.index(one), self.names.index(other), self.covariance
        return math.sqrt(max(0.0, both[a, a] + both[b, b] - 2 * both[a, b]))

    def margin(self, one: str, other: str) -> float:
        """Return half the width of the 95% interval of that difference."""
        return float(stdtrit(self.freedom, 1 - ALPHA / 2)) * self.error(one, other)


def estimate(heats: Sequence[Observed]) -> Estimates:
    names = list(dict.fromkeys(name for heat in heats for name in heat))
    rows = [(names.index(name), n, *both) for n, heat in enumerate(heats) for name, both in heat.items()]
    who, when, logs, stated = map(np.array, zip(*rows, strict=True))
    design = np.column_stack([np.eye(len(names))[who], np.eye(len(heats))[when]])

    def fit(variance: Floats) -> tuple[Floats, Floats]:
        covariance = np.linalg.pinv(design.T / variance @ design, hermitian=True)
        return covariance @ (design.T @ (logs / variance)), covariance

    effects, covariance = fit(stated)
    misfit = (logs - design @ effects) ** 2 / stated
    freedom = np.maximum(0.0, 1 - np.sum(design @ covariance * design, axis=1) / stated)
    # The stated variances are scaled to how far the heats disagree: over all candidates, and then for each.
    scale = (misfit.sum() + PRIOR_WEIGHT) / (freedom.sum() + PRIOR_WEIGHT)
    own = (np.bincount(who, misfit) + PRIOR_WEIGHT * scale) / (np.bincount(who, freedom) + PRIOR_WEIGHT)
    effects, covariance = fit(stated * own[who])
    return Estimates(names, effects[: len(names)], covariance, freedom.sum() + PRIOR_WEIGHT)
