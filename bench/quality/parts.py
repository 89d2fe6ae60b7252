"""Split an output into parts that each have one scale, such as boxes and scores, from what the original returns."""

from dataclasses import dataclass, replace

import numpy as np

from bench.core.errors import first_few
from bench.quality.tensors import class_axis, finite
from bench.scenario.values import Array

# A channel's scale is the size that it has in a lively sample. Many samples are empty, and a few may be outliers.
LIVELY = 0.9
# Channels part where the next smaller one is this many times smaller, or where most are this far below the largest.
GAP, SPAN = 4.0, 10.0
# With fewer values of each channel than this, one can be small by chance, so both ratios must be as large as this.
ENOUGH_VALUES, CLEAR_GAP = 4, 100.0
# On a longer axis than this, less than a tenth of the channels are a part only if they lie side by side. Scattered
# ones are features that seldom fire.
SHORT_AXIS = 32
# A channel below this share of the largest, or of 1, holds nothing but rounding error.
DEAD = 1e-5
# Nobody acts on a score that never reaches this.
QUIET_SCORE = 0.1


@dataclass(frozen=True)
class Part:
    typical: float = 0.0
    """The root mean square of its values in a lively sample."""
    is_scores: bool = False
    """Whether all its values lie between 0 and 1."""
    axis: int | None = None
    """The axis of its channels, if the output has one of a fixed size."""
    size: int = 0
    channels: tuple[int, ...] = ()
    """Empty where the part is the whole output."""
    span: float = 0.0

    def fits(self, shape: tuple[int, ...]) -> bool:
        return self.axis is None or (self.axis < len(shape) and shape[self.axis] == self.size)

    def of(self, rows: Array) -> Array:
        """`rows` has an axis of samples or chunks in front of the output's own."""
        if self.axis is None or not self.channels:
            return rows
        return rows.take(self.channels, self.axis + 1)

    @property
    def where(self) -> str:
        channels = self.channels
        if len(channels) == 1:
            return f"channel {channels[0]}"
        if _is_run(channels):
            return f"channels {channels[0]} to {channels[-1]}"
        return f"channels {first_few(map(str, channels))}"

    def name(self, output: str) -> str:
        return f"{self.where} of '{output}'" if self.channels else f"'{output}'"


def fitting(parts: list[Part], shape: tuple[int, ...]) -> list[Part]:
    """An axis that had one size in all examples can have another in a later sample."""
    return [part for part in parts if part.fits(shape)] or [Part()]


@dataclass
class _Axis:
    """What the examples held along one axis, for each channel."""

    sizes: list[Array]
    """The root mean square in each example."""
    lowest: Array
    highest: Array
    values: int


class PartFinder:
    """Give it some examples of one output, and then ask for the parts."""

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._axes: dict[int, _Axis] = {}
        """The axes that have had one size so far."""
        self._sizes: list[float] = []
        self._lowest, self._highest = np.inf, -np.inf

    def add(self, example: Array) -> None:
        if not example.size:
            return
        values, is_first = finite(example), not self._sizes
        squares = values * values
        self._sizes.append(float(np.sqrt(squares.mean())))
        self._lowest, self._highest = min(self._lowest, values.min()), max(self._highest, values.max())
        if is_first:
            self._shape = example.shape
        for axis in range(values.ndim) if is_first else [*self._axes]:
            if values.ndim != len(self._shape) or values.shape[axis] != self._shape[axis]:
                del self._axes[axis]
                continue
            others = tuple(other for other in range(values.ndim) if other != axis)
            lowest, highest = values.min(others), values.max(others)
            seen = self._axes.setdefault(axis, _Axis([], lowest, highest, 0))
            seen.sizes.append(np.sqrt(squares.mean(others)).astype(np.float32))
            seen.lowest, seen.highest = np.minimum(seen.lowest, lowest), np.maximum(seen.highest, highest)
            seen.values += values.size // values.shape[axis]

    def parts(self) -> list[Part]:
        """The parts along every axis on which scales differ, or else the whole output."""
        found = [part for axis in self._axes for part in self._parts_along(axis)]
        if found or not self._sizes:
            return found or [Part()]
        is_scores = bool(_are_scores(np.array(self._lowest), np.array(self._highest)))
        whole = Part(float(np.quantile(self._sizes, LIVELY)), is_scores, span=float(self._highest - self._lowest))
        axis = class_axis(self._shape)
        return [replace(whole, axis=axis, size=self._shape[axis]) if axis in self._axes else whole]

    def _parts_along(self, axis: int) -> list[Part]:
        seen = self._axes[axis]
        sizes, is_score = np.stack(seen.sizes).astype(np.float64), _are_scores(seen.lowest, seen.highest)
        bands = _bands(np.quantile(sizes, LIVELY, axis=0), seen.values >= ENOUGH_VALUES)
        bands = _with_scores_joined(bands, is_score, seen.highest)
        if len(bands) < 2:
            return []
        return [
            Part(
                typical=float(np.quantile(np.sqrt((sizes[:, band] ** 2).mean(axis=1)), LIVELY)),
                is_scores=bool(is_score[band].all()),
                axis=axis,
                size=len(is_score),
                channels=tuple(np.sort(band).tolist()),
                span=float(seen.highest[band].max() - seen.lowest[band].min()),
            )
            for band in bands
        ]


def _are_scores(lowest: Array, highest: Array) -> Array:
    return np.asarray((lowest >= -1e-6) & (highest <= 1.001))


def _bands(scales: Array, has_enough_values: bool) -> list[Array]:
    """Groups of channels, the largest first. Dead channels go with the last."""
    gap, span = (GAP, SPAN) if has_enough_values else (CLEAR_GAP, CLEAR_GAP)
    order = np.argsort(-scales, kind="stable")
    alive = int(np.sum(scales > DEAD * min(1.0, scales.max())))
    falling, cuts = scales[order[:alive]], [0]
    gaps = 1 + np.flatnonzero(falling[:-1] >= gap * falling[1:])
    gaps = np.array([cut for cut in gaps if _can_be_a_part(order[cut:alive], len(scales))], int)
    while alive:
        far_below = int(np.searchsorted(-falling, -falling[cuts[-1]] / span))
        next_cuts = gaps[gaps > cuts[-1]][:1].tolist()
        if far_below <= alive / 2:
            next_cuts.append(far_below)
        if not next_cuts:
            break
        cuts.append(min(next_cuts))
    return np.split(order, cuts[1:])


def _can_be_a_part(channels: Array, size: int) -> bool:
    if size <= SHORT_AXIS or len(channels) >= size / 10:
        return True
    ordered = tuple(np.sort(channels).tolist())
    return _is_run(ordered) and (len(ordered) > 1 or ordered[0] in (0, size - 1))


def _is_run(channels: tuple[int, ...]) -> bool:
    return channels[-1] - channels[0] == len(channels) - 1


def _with_scores_joined(bands: list[Array], is_score: Array, highest: Array) -> list[Array]:
    """The scores of many classes span orders of magnitude, but have one meaning. So they make two parts at most.

    The first can be boxes in shares of the picture, or a background class. Where no score after it is ever high
    enough to act on, they are all one part. The rare class of two is left apart, since people rank by it.
    """
    scores = [band for band in bands if is_score[band].all()]
    others = [band for band in bands if not is_score[band].all()]
    if len(scores) < 2 or sum(map(len, scores)) < 3:
        return bands
    first, rest = scores[0], np.concatenate(scores[1:])
    if highest[rest].max() < QUIET_SCORE <= highest[first].max():
        return [*others, np.concatenate([first, rest])]
    return [*others, first, rest]
