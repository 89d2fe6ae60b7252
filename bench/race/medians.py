"""The median of all the calls that a candidate made in a race.

Medians of single rounds or processes cannot be averaged for that: where calls have two speeds, the average drifts
towards their mean. But while the machine's speed moves, two pooled medians can fall on different speeds of the machine.
So the drift that the candidates share is taken out of each round before the calls are pooled.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bench.core.block import Floats
from bench.core.metric import Metric
from bench.core.sample import Sample
from bench.race.heat import Heat
from bench.race.metrics import TINY, of_the_mix

# Rounds beyond these quantiles are stalls, which say nothing of what the candidates share.
USUAL_ROUNDS = (0.05, 0.95)
# However alike the candidates move, this share of each one's variance is taken to be its own.
LEAST_OWN_SHARE = 0.02


class Median(NamedTuple):
    value: float
    of_processes: Floats
    """The log of each process's own median, without the shared drift."""
    by_shape: list[float]


def pooled_medians(heats: Sequence[Heat], names: Sequence[str], metric: Metric) -> dict[str, Median]:
    logs = np.array([np.concatenate([heat.log_rounds(name, metric) for heat in heats]) for name in names])
    drift = shared_drift(logs)
    # The figures are those at the speed that the machine had for most calls.
    calls = [len(block.latency_ms) for heat in heats for block in heat.samples[names[0]].rounds]
    speeds = np.exp(drift - np.median(np.repeat(drift, calls)))
    by_heat = np.split(speeds, np.cumsum([heat.rounds for heat in heats])[:-1])
    return {name: _median([heat.samples[name] for heat in heats], by_heat, metric) for name in names}


def shared_drift(logs: Floats) -> Floats:
    """Estimate what all candidates have in common in each round. `logs` has a row for each candidate.

    This is the best linear predictor of one common factor. It listens to the steadiest candidates, and is 0 where
    they do not move together.
    """
    count, rounds = logs.shape
    if count < 2 or rounds < 3:
        return np.zeros(rounds)
    residuals = logs - np.median(logs, axis=1, keepdims=True)
    covariance = np.cov(np.clip(residuals, *np.quantile(residuals, USUAL_ROUNDS, axis=1, keepdims=True)))
    variances = np.diag(covariance)
    shared = (covariance.sum() - variances.sum()) / (count * (count - 1))
    if shared <= 0:
        return np.zeros(rounds)
    weights = 1 / np.maximum(variances - shared, LEAST_OWN_SHARE * shared)
    return np.asarray(weights @ residuals / (weights.sum() + 1 / shared))


def _median(samples: Sequence[Sample], speeds: Sequence[Floats], metric: Metric) -> Median:
    weights = samples[0].candidate.workload.weights
    processes = [_times_by_shape(sample, own, metric) for sample, own in zip(samples, speeds, strict=True)]
    pooled = _medians([np.concatenate(times) for times in zip(*processes, strict=True)])
    whole, *of_processes = (of_the_mix(own, weights) or TINY for own in (pooled, *map(_medians, processes)))
    return Median(whole, np.log(of_processes), [median or 0.0 for median in pooled])


def _medians(by_shape: Sequence[Floats]) -> list[float | None]:
    return [float(np.median(times)) if times.size else None for times in by_shape]


def _times_by_shape(sample: Sample, speeds: Floats, metric: Metric) -> list[Floats]:
    workload, blocks = sample.candidate.workload, sample.rounds
    times = np.concatenate([np.asarray(workload.times_ms(block, metric)) for block in blocks])
    times = times / np.repeat(speeds, [len(block.shape) for block in blocks])
    shapes = np.concatenate([block.shape for block in blocks])
    return [times[shapes == shape] for shape in range(len(workload.shapes))]
