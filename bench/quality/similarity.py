"""How alike one part of an output is on two sides, at the part's own scale.

The similarity of a and b is 1 - |a - b|^2 / (|a|^2 + |b|^2). It equals their cosine where they are equally long, and
unlike the cosine it falls when one is scaled. A quiet sample is judged as if it had the part's typical size, so that
noise in silence, or in a picture with no objects, is not taken for a loss.
"""

from collections.abc import Iterator

import numpy as np

from bench.core.accuracy import Guard
from bench.quality.parts import Part
from bench.scenario.values import Array

# A slice is one channel, row or position, over all samples. Below this similarity it is lost, and not only noisy.
LEAST_FOR_A_SLICE = 0.5
# Fewer values than this say too little of a slice, or of how a channel varies.
ENOUGH_VALUES = 16
# A class whose scores add up to less than about two sure ones can lose them by chance.
LEAST_SCORE_ENERGY = 4.0
# Scores mean something however little they vary, so they count as varying by at least this share of their size.
LEAST_SCORE_VARIATION = 0.2
# The sums that are kept for each slice.
COUNT, ERROR, WANTED, GOT, WANTED_SQUARES, GOT_SQUARES = range(6)


class Similarity:
    """Running sums, whose size does not depend on the number of samples."""

    def __init__(self, output: str, part: Part) -> None:
        self._output, self._part, self.name = output, part, part.name(output)
        self.worst, self._loss, self._rows = 1.0, 0.0, 0
        self._whole = np.zeros((6, 1))
        self._slices: dict[int, Array] = {}
        """The sums of the slices along each axis."""

    def add(self, want: Array, got: Array) -> None:
        """Both are finite, and have an axis of chunks in front. A request that is no stream has one chunk."""
        a, b = self._part.of(want), self._part.of(got)
        if not a.size:
            return
        terms = [np.broadcast_to(1.0, a.shape), (a - b) ** 2, a, b, a * a, b * b]
        own_axes = tuple(range(1, a.ndim))
        sums = np.array([term.sum(own_axes) for term in terms])
        energy = np.maximum(sums[WANTED_SQUARES] + sums[GOT_SQUARES], 2 * sums[COUNT] * self._part.typical**2)
        loss = sums[ERROR] / np.maximum(energy, np.finfo(float).tiny)
        self.worst = min(self.worst, 1 - float(loss.max()))
        self._loss, self._rows = self._loss + float(loss.sum()), self._rows + len(loss)
        self._whole += sums.sum(axis=1, keepdims=True)
        for axis in own_axes:
            if a.shape[axis] > 1:
                others = tuple(other for other in range(a.ndim) if other != axis)
                self._add_slices(axis - 1, np.array([term.sum(others) for term in terms]))

    def _add_slices(self, axis: int, sums: Array) -> None:
        longer, shorter = sorted([sums, self._slices.get(axis, np.zeros((6, 0)))], key=lambda own: -own.shape[1])
        longer[:, : shorter.shape[1]] += shorter
        self._slices[axis] = longer

    @property
    def mean(self) -> float:
        return 1 - self._loss / max(1, self._rows)

    def variation(self, least: float) -> Iterator[Guard]:
        """The similarity with each channel's mean taken off, since a large constant hides what the input changes."""
        sums = self._slices.get(self._part.axis if self._part.axis is not None else -1, self._whole)
        if sums[COUNT].min() < ENOUGH_VALUES:
            return
        wanted = float(np.sum(sums[WANTED_SQUARES] - sums[WANTED] ** 2 / sums[COUNT]))
        got = float(np.sum(sums[GOT_SQUARES] - sums[GOT] ** 2 / sums[COUNT]))
        energy = wanted + got
        if self._part.is_scores:
            energy = max(energy, 2 * float(sums[COUNT].sum()) * (LEAST_SCORE_VARIATION * self._part.typical) ** 2)
        # What varies by less than float32 resolves is a constant.
        if wanted > 1e-12 * sums[WANTED_SQUARES].sum():
            value = max(0.0, 1 - float(sums[ERROR].sum()) / energy)
            yield Guard(what=f"the similarity of {self.name} around its mean", value=value, least=least)

    def slices(self) -> Iterator[Guard]:
        """The worst slice along each axis, since one lost class or position among many hardly moves the whole."""
        part = self._part
        for axis, sums in self._slices.items():
            floor = sums[COUNT] * self._whole[WANTED_SQUARES] / self._whole[COUNT]
            if part.is_scores and axis == part.axis:
                floor = np.full_like(floor, LEAST_SCORE_ENERGY)
            elif part.is_scores:
                floor = np.maximum(floor, LEAST_SCORE_ENERGY)
            energy = np.maximum(sums[WANTED_SQUARES] + sums[GOT_SQUARES], np.maximum(floor, np.finfo(float).tiny))
            loss = np.where(sums[COUNT] >= ENOUGH_VALUES, sums[ERROR] / energy, 0.0)
            worst = int(loss.argmax())
            index = part.channels[worst] if part.channels and axis == part.axis else worst
            what = f"the similarity of '{self._output}' at index {index} of axis {axis}"
            yield Guard(what=what, value=1 - float(loss[worst]), least=LEAST_FOR_A_SLICE)
