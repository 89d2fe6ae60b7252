"""Steps and creep in a series of figures.

A change-point search alone cuts a slow slope into false steps. So its points are only candidates: they are fitted
together with a slope, and those that the data does not need are dropped.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.core.interval import Interval

Floats = NDArray[np.float64]

# In standard errors. It is high because every position in the series is a chance of a false step.
CERTAIN = 4.0
# One run alone can be a bad day. It is a change only where it is far beyond that, or is the newest.
SPIKE = math.log(1.5)
# Below this many runs, their differences say too little of the noise, and each run's own interval is used.
FEW = 8
MOST_CANDIDATES = 60


@dataclass(frozen=True)
class Shift:
    index: int
    """This is the first run at the new level."""
    ratio: Interval
    provisional: bool
    """Whether only one run shows it."""


@dataclass(frozen=True)
class Trend:
    shifts: tuple[Shift, ...]
    creep: Interval | None
    """This is the gradual change from the first run to the last, without the shifts."""
    level: Floats
    """The fitted figure of each run."""


def find_trend(values: Floats, errors: Floats, threshold: float) -> Trend:
    """Fit steps and a slope to `values`. `errors` are the standard errors of their logs."""
    logs, least = np.log(values), math.log1p(threshold)
    if len(logs) < 2:
        return Trend((), None, values)
    noise = max(_noise(logs, errors), least / CERTAIN / 2)
    starts = _change_points(logs, noise)
    logs, starts = _without_outliers(logs, starts, noise)
    sloped = len(logs) >= FEW
    while True:
        sizes, spreads, level = _fit(logs, starts, sloped, noise)
        strength = np.where(np.abs(sizes) > least, np.abs(sizes) / spreads, 0.0)
        if (strength >= CERTAIN).all():
            break
        # The slope goes last, or steps would stand in for it.
        if starts and strength[: len(starts)].min() < CERTAIN:
            starts.pop(int((np.abs(sizes) / spreads)[: len(starts)].argmin()))
        else:
            sloped = False
    bounds = np.column_stack([sizes, sizes - 2 * spreads, sizes + 2 * spreads])
    ratios = [Interval(value=math.exp(log), low=math.exp(low), high=math.exp(high)) for log, low, high in bounds]
    ends = [*starts[1:], len(logs)]
    shifts = tuple(Shift(at, ratio, end - at == 1) for at, end, ratio in zip(starts, ends, ratios, strict=False))
    return Trend(shifts, ratios[-1] if sloped else None, np.exp(level))


def _noise(logs: Floats, errors: Floats) -> float:
    if len(logs) < FEW:
        return float(np.median(errors))
    # From the middle of the differences between neighbours, which steps and a slope hardly touch.
    differences = np.abs(np.diff(logs))
    rough = 1.4826 * float(np.median(differences))
    scatter = math.sqrt(float(np.mean(differences[differences <= 3.5 * rough] ** 2)) / 2)
    return scatter * (1 + 4 / len(logs))  # An estimate from few runs is often too low.


def _change_points(logs: Floats, noise: float) -> list[int]:
    import ruptures  # Slow to import.

    if len(logs) < 4:
        return list(range(1, len(logs)))
    search = ruptures.KernelCPD(kernel="linear", min_size=1).fit(((logs - logs.mean()) / noise).reshape(-1, 1))
    penalty = 2 * math.log(len(logs)) + 2
    while len(ends := search.predict(pen=penalty)) > MOST_CANDIDATES:
        penalty *= 2
    return [int(end) for end in ends[:-1]]


def _without_outliers(logs: Floats, starts: list[int], noise: float) -> tuple[Floats, list[int]]:
    """A lone run that leaves the level, which then returns, takes its neighbours' figure."""
    logs, kept = logs.copy(), set(starts)
    for index in (start for start in starts if start + 1 in starts):
        before, after = logs[index] - logs[index - 1], logs[index] - logs[index + 1]
        if before * after > 0 and min(abs(before), abs(after)) < max(SPIKE, CERTAIN * noise):
            logs[index] = logs[index + 1]
            kept.discard(index + 1)
    return logs, sorted(kept)


def _fit(logs: Floats, starts: list[int], sloped: bool, noise: float) -> tuple[Floats, Floats, Floats]:
    """Return the size of each step and then of the slope, their standard errors, and the fitted logs."""
    position = np.arange(len(logs))
    columns = [np.ones(len(logs)), *(position >= start for start in starts)]
    if sloped:
        columns.append(position / position[-1])
    design = np.column_stack(columns)
    inverse = np.linalg.pinv(design.T @ design)
    sizes = inverse @ design.T @ logs
    residuals = logs - design @ sizes
    if len(logs) >= 3 * FEW:
        # A machine's slow days come in runs, and then a long stretch is less evidence than its length says.
        lag = max(0.0, float(residuals[1:] @ residuals[:-1] / (residuals @ residuals or 1.0)))
        noise = max(noise, float(residuals.std()) * math.sqrt((1 + lag) / (1 - lag)))
    return sizes[1:], noise * np.sqrt(np.diag(inverse))[1:], design @ sizes
