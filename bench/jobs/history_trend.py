"""Steps and creep in a series of figures.

A change-point search alone cuts a slow slope into false steps. So its points are only candidates: they are fitted
together with a slope, and those that do not stand out from the spread between the runs are dropped.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from bench.core.interval import Interval

Floats = NDArray[np.float64]

# The chance of a false step anywhere in a series whose noise is normal. Bad days take the rest of 5%.
FALSE_STEP = 0.01
# Below this many runs there is no slope, and every position may be a step.
FEW = 8
MOST_CANDIDATES = 60
# While the runs leave under this many degrees of freedom, days are also taken to differ by this much.
FEW_DEGREES, DAILY_ERROR = 3, 0.05
# The newest run alone is a change, with nothing to explain it, only where it is this far off.
FAR_OFF = math.log(2)
# A level of up to this many runs that is too short to be a step is named, and left out of the figures.
LONGEST_NAMED_SPELL = 2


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
    outliers: tuple[int, ...] = ()
    """The runs, alone or in pairs, that are far from their neighbours. They are in no level."""


class Fit(NamedTuple):
    sizes: Floats
    """The log of each step, and then of the slope if there is one."""
    errors: Floats
    freedom: float
    level: Floats


def find_trend(
    values: Floats, errors: Floats, threshold: float, explained: Collection[int] = (), is_steady: bool = False
) -> Trend:
    """Fit steps and a slope to `values`. `errors` are the standard errors of their logs.

    At the `explained` runs the model, ORT or the scenario changed. A series `is_steady` where days add nothing to the
    errors, as for memory, or for releases that were raced together.
    """
    if len(values) < 2:
        return Trend((), None, values)
    # In a short series a slope and a step can stand in for each other. So it is fitted both ways.
    ways = (False, True) if len(values) >= FEW else (False,)
    fitted = [
        _Series(np.log(values), float(np.median(errors)), threshold, {*explained}, is_steady, way) for way in ways
    ]
    series = min(fitted, key=_Series.information)
    if len(series.spells) < min(series.lengths()):
        series.outliers |= series.spells
    fit = series.fit()
    margins = stdtrit(fit.freedom, 0.975) * fit.errors
    ends = np.exp([fit.sizes, fit.sizes - margins, fit.sizes + margins]).T.tolist()
    ratios = [Interval(value=value, low=low, high=high) for value, low, high in ends]
    steps = zip(series.starts, ratios, series.lengths()[1:], strict=False)
    shifts = tuple(Shift(start, ratio, provisional=length == 1) for start, ratio, length in steps)
    return Trend(shifts, ratios[-1] if series.is_sloped else None, np.exp(fit.level), tuple(sorted(series.outliers)))


class _Series:
    """A series with the steps, and perhaps the slope, that it needs."""

    def __init__(
        self, logs: Floats, error: float, threshold: float, explained: set[int], is_steady: bool, is_sloped: bool
    ) -> None:
        self._logs, self._least, self._explained, self._is_steady = logs, math.log1p(threshold), explained, is_steady
        # A run's own interval holds the drift within it, so a longer series can show that runs agree more closely.
        self._least_noise = max(error if is_steady or len(logs) < FEW else error / 4, self._least / 8)
        self.starts, self.is_sloped = _change_points(logs, self._least_noise), is_sloped
        self.outliers = set[int]()
        self.spells = set[int]()
        """The runs of levels that were too short to be a step. They count as spread while steps are looked for."""
        self._drop_weak_terms()
        while not is_steady and (self._set_a_lone_run_aside() or self._drop_a_spell_of_bad_days()):
            self._drop_weak_terms()

    def information(self) -> float:
        """Schwarz's criterion, where lower is better. A step and an outlier each cost a size and a position."""
        residuals, count = np.delete(self._logs - self.fit().level, [*self.outliers]), len(self._logs)
        terms = 2 * (len(self.starts) + len(self.outliers)) + self.is_sloped
        return count * math.log(float(np.mean(residuals**2)) + (self._least_noise / 4) ** 2) + terms * math.log(count)

    def lengths(self) -> list[int]:
        """Count the runs at each level."""
        edges = [0, *self.starts, len(self._logs)]
        return [len({*range(start, end)} - self.outliers) for start, end in pairwise(edges)]

    def _drop_weak_terms(self) -> None:
        while True:
            fit = self.fit()
            # Every position is a chance of a false step, unless something is known to have changed there.
            chances = [
                FALSE_STEP if at in self._explained else FALSE_STEP / (len(self._logs) - 1) for at in self.starts
            ]
            needed = stdtrit(fit.freedom, 1 - np.array([*chances, FALSE_STEP][: len(fit.sizes)]) / 2)
            strength = np.abs(fit.sizes) / fit.errors / needed
            is_weak = (strength < 1) | (np.abs(fit.sizes) <= self._least)
            if not is_weak.any():
                return
            # The slope goes last, or steps would stand in for it.
            if weak_steps := np.flatnonzero(is_weak[: len(self.starts)]).tolist():
                self.starts.pop(min(weak_steps, key=lambda step: strength[step]))
            else:
                self.is_sloped = False

    def _set_a_lone_run_aside(self) -> bool:
        """Take one level of a single run for a bad day, unless something explains it. Return whether there was one."""
        edges, sizes = [0, *self.starts, len(self._logs)], self.fit().sizes
        for number, length in reversed([*enumerate(self.lengths())] if self.starts else []):
            start, end = edges[number : number + 2]
            is_newest_and_far = end == len(self._logs) and abs(sizes[number - 1]) >= FAR_OFF
            is_explained = (start or end) in self._explained
            if length == 1 and is_newest_and_far and len(self.starts) == 1:
                return False
            if length == 1 and not (is_explained or is_newest_and_far):
                self.outliers.update(range(start, end))
                self.starts.remove(start or end)
                return True
        return False

    def _drop_a_spell_of_bad_days(self) -> bool:
        """Where there are bad days, a few in a row are no change. Return whether a step was dropped for that."""
        fit, lengths, count = self.fit(), self.lengths(), len(self._logs)
        worst = max((abs(self._logs[index] - fit.level[index]) for index in self.outliers), default=0.0)
        if self.outliers:
            longest_spell = math.log(FALSE_STEP / count) / math.log((len(self.outliers) + 1) / (count + 2))
        else:  # A short series may have bad days that have only come in pairs so far.
            longest_spell = 3 if count <= FEW else 0
        for number, start in enumerate(self.starts):
            is_short = min(lengths[number : number + 2]) < longest_spell
            if is_short and abs(fit.sizes[number]) < max(FAR_OFF, 2 * worst) and start not in self._explained:
                edges = [0, *self.starts, count]
                shorter = number + (lengths[number + 1] <= lengths[number])
                if lengths[shorter] <= LONGEST_NAMED_SPELL:
                    self.spells.update(range(*edges[shorter : shorter + 2]))
                self.starts.remove(start)
                return True
        return False

    def fit(self) -> Fit:
        position = np.arange(len(self._logs))
        columns = [np.ones(len(position)), *(position >= start for start in self.starts)]
        if self.is_sloped:
            columns.append(position / position[-1])
        whole = np.column_stack(columns)
        design, logs = (np.delete(each, [*self.outliers], axis=0) for each in (whole, self._logs))
        inverse = np.linalg.pinv(design.T @ design)
        sizes = inverse @ design.T @ logs
        noise, freedom = self._noise(logs - design @ sizes, max(0, len(logs) - len(columns)))
        return Fit(sizes[1:], noise * np.sqrt(np.diag(inverse))[1:], freedom, whole @ sizes)

    def _noise(self, residuals: Floats, freedom: int) -> tuple[float, float]:
        """Return the spread between the runs, and its degrees of freedom."""
        squares = float(residuals @ residuals)
        if self._is_steady:
            return self._least_noise, max(freedom, 2 * FEW)
        if freedom < FEW_DEGREES:
            squares, freedom = squares + 2 * DAILY_ERROR**2, freedom + 2
        noise = math.sqrt(squares / freedom)
        if len(residuals) >= 3 * FEW:
            # A machine's slow days come in spells, and then a long stretch is less evidence than its length says.
            lag = min(0.8, max(0.0, float(residuals[1:] @ residuals[:-1]) / (squares or 1.0)))
            noise *= math.sqrt((1 + lag) / (1 - lag))
        return max(noise, self._least_noise), freedom


def _change_points(logs: Floats, least_noise: float) -> list[int]:
    if len(logs) < FEW:
        return list(range(1, len(logs)))
    import ruptures  # Slow to import.

    # From the middle of the differences between neighbours, which steps and a slope hardly touch.
    noise = max(least_noise, 1.05 * float(np.median(np.abs(np.diff(logs)))))
    search = ruptures.KernelCPD(kernel="linear", min_size=1).fit(((logs - logs.mean()) / noise).reshape(-1, 1))
    penalty = 2 * math.log(len(logs)) + 2
    while len(ends := search.predict(pen=penalty)) > MOST_CANDIDATES:
        penalty *= 2
    return [int(end) for end in ends[:-1]]
