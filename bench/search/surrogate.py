"""Predict from the trials so far what an untried change to the leader gains."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from bench.core.config import SHARED, Config, Value
from bench.core.result import Trial, TrialState
from bench.race.ranking import rank, ranked
from bench.search.layouts import Layout, layout_of

# Predictions are changes of log cost, so that below 0 is a gain.
UNTRIED_OPTION, UNTRIED_HELPFUL_OPTION, FAILURE = -0.06, -0.5, 1.0
# A missed constraint counts for more than a loss of the same size.
MISS_WEIGHT = 2.0
# Of the Gaussian process over layouts: how far their log costs spread, and how far two screenings of one differ.
LAYOUT_SPREAD, LAYOUT_NOISE = 0.4, 0.04
# Layouts this many doublings apart say little of each other.
REACH = 3.0
OPTIMISM = 1.0
# How far apart two layouts are for having an affinity, for having a NUMA policy, and for pinning threads to cores.
PLACEMENT_DISTANCES = (1.0, 0.6, 0.3)


class Surrogate:
    def __init__(
        self,
        trials: Sequence[Trial],
        leader: Trial,
        helpful: Collection[str],
        cores: int,
        of_one_model: Mapping[str, tuple[str, float]] | None = None,
    ) -> None:
        """`helpful` are the options known to help what is wanted.

        `of_one_model` gives, for such an option, its name for all models and its model's share of the time.
        """
        self._of_one_model = of_one_model or {}
        self._centre, self._helpful, self._cores = self._filled(leader.config), helpful, cores
        self._better = [trial.config for trial in ranked(trials) if rank(trial) < rank(leader)]
        self._regrets: dict[tuple[str, Value], float] = {}
        """An option value's regret is how near a trial with it has come to the best of its time."""
        by_layout: dict[Layout, float] = {}
        best = math.inf
        for trial in trials:
            cost = _cost(trial)
            regret = FAILURE
            if cost is not None:
                regret = cost - best if by_layout else 0.0
            for item in trial.config.items():
                self._regrets[item] = min(regret, self._regrets.get(item, math.inf))
            if cost is not None:
                best, layout = min(best, cost), layout_of(trial.config)
                by_layout[layout] = min(cost, by_layout.get(layout, math.inf))
        self._tried = np.array([self._features(layout) for layout in by_layout])
        self._costs = np.minimum(np.array(list(by_layout.values())) - best, FAILURE)
        own = _kernel(self._tried, self._tried) + LAYOUT_NOISE**2 * np.eye(len(by_layout))
        self._inverse = np.linalg.inv(own)

    def predict(self, config: Config) -> float:
        """Return an optimistic estimate of the change in log cost."""
        if layout_of(config) != layout_of(self._centre):
            return self._predict_layout(layout_of(config))
        # An option that a change brings into effect, or takes out of it, is no part of the change.
        return sum(self._regret(*item) for item in self._changed(config))

    def gained(self, config: Config) -> bool:
        """Whether this change was tried, and did better than the leader."""
        changed = self._changed(config)
        return bool(changed) and any({*changed} <= {*self._filled(better).items()} for better in self._better)

    def _changed(self, config: Config) -> list[tuple[str, Value]]:
        return [item for item in self._filled(config).items() if self._centre.get(*item) != item[1]]

    def _filled(self, config: Config) -> Config:
        return {**dict.fromkeys(self._of_one_model, SHARED), **config}

    def _regret(self, name: str, value: Value) -> float:
        if (name, value) not in self._regrets and name in self._of_one_model:
            plain, share = self._of_one_model[name]
            return share * self._regret(plain, value)
        return self._regrets.get((name, value), UNTRIED_HELPFUL_OPTION if name in self._helpful else UNTRIED_OPTION)

    def _predict_layout(self, layout: Layout) -> float:
        near = _kernel(np.array([self._features(layout)]), self._tried)[0]
        weights, usual = near @ self._inverse, self._costs.mean()
        deviation = math.sqrt(max(0.0, LAYOUT_SPREAD**2 - weights @ near))
        return float(usual + weights @ (self._costs - usual) - OPTIMISM * deviation)

    def _features(self, layout: Layout) -> list[float]:
        sizes = [math.log2(layout.intra_threads or self._cores), math.log2(layout.replicas)]
        placement = [layout.affinity != "none", layout.numa != "none", layout.affinity == "cores"]
        return [*sizes, *np.where(placement, PLACEMENT_DISTANCES, 0.0)]


def _kernel(these: NDArray[np.float64], those: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the Matérn 3/2 covariance of two sets of layouts."""
    apart = math.sqrt(3) * np.linalg.norm(these[:, None] - those[None], axis=-1) / REACH
    return np.asarray(LAYOUT_SPREAD**2 * (1 + apart) * np.exp(-apart))


def _cost(trial: Trial) -> float | None:
    if trial.state not in (TrialState.COMPLETE, TrialState.PRUNED):
        return None
    return math.log(trial.ratio or 1.0) + MISS_WEIGHT * math.log1p(max(0.0, trial.violation))
