"""Compare outputs whose length depends on the values, such as keypoints or speech, by what their rows hold."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import scipy  # It imports each of its slow parts on first use.

from bench.core.accuracy import Guard
from bench.quality.tensors import Tensors, finite
from bench.scenario.values import Array

# The share of rows that must have a partner, and the similarity below which two rows are no partners.
LEAST_MATCHED, LEAST_ALIKE = 0.9, 0.75
# Matching takes the cube of their number, so long outputs are matched in stretches of this many rows.
STRETCH = 2000
# A row of single numbers that is this long is a waveform. A shift of one sample changes all its values, and not what it
# sounds like, so its rows are the magnitudes of overlapping spectra.
WAVEFORM, FRAME = 4096, 512
AS_SPECTRA = " (as spectra)"


class RowMatcher:
    def __init__(self, axes: Mapping[str, int]) -> None:
        """`axes` are those whose sizes are known to depend on the values, by output. Others show by differing."""
        self._axes = axes
        self._counts = defaultdict[str, Array](lambda: np.zeros(2))
        """The number of rows that have a partner, and of all rows, by the first output of each group."""

    def aligned(self, want: Tensors, got: Tensors) -> tuple[Tensors, Tensors]:
        """The outputs of varying length, with only the rows that have a partner, in the same order on both sides."""
        groups = defaultdict[tuple[int, int], dict[str, int]](dict)
        for name in want:
            if (axis := self._varying_axis(name, want[name].shape, got[name].shape)) is not None:
                groups[want[name].shape[axis], got[name].shape[axis]][name] = axis
        before: Tensors = {}
        after: Tensors = {}
        for axes in groups.values():
            # Tokens and labels on their own are compared in order, by their edit distance.
            if any(want[name].dtype.kind == "f" for name in axes):
                matched = self._matched(axes, want, got)
                before |= matched[0]
                after |= matched[1]
        return before, after

    def _varying_axis(self, name: str, want: tuple[int, ...], got: tuple[int, ...]) -> int | None:
        if len(want) != len(got):
            return None
        differing = [axis for axis, (a, b) in enumerate(zip(want, got, strict=True)) if a != b]
        if differing:
            return differing[0] if len(differing) == 1 else None
        return self._axes.get(name)

    def _matched(self, axes: dict[str, int], want: Tensors, got: Tensors) -> tuple[Tensors, Tensors]:
        first = next(iter(axes))
        if len(axes) == 1 and want[first].size == want[first].shape[axes[first]] >= WAVEFORM:
            name = first + AS_SPECTRA
            axes, want, got = {name: 0}, {name: _spectra(want[first])}, {name: _spectra(got[first])}
        tables = [{name: _table(side[name], axis) for name, axis in axes.items()} for side in (want, got)]
        scales = {name: np.sqrt(np.sum(own**2) / max(1, len(own))) or 1.0 for name, own in tables[0].items()}
        before, after = (np.hstack([own / scales[name] for name, own in side.items()]) for side in tables)
        rows, partners = _partners(before, after)
        self._counts[first] += [2 * len(rows), len(before) + len(after)]
        return (
            {name: want[name].take(rows, axis) for name, axis in axes.items()},
            {name: got[name].take(partners, axis) for name, axis in axes.items()},
        )

    def guards(self) -> Iterator[Guard]:
        for name, (matched, rows) in self._counts.items():
            what = f"the share of the rows of '{name}' that both sides have"
            yield Guard(what=what, value=matched / rows if rows else 1.0, least=LEAST_MATCHED)


def _table(array: Array, axis: int) -> Array:
    """Text has no distance, and so no columns."""
    rows = np.moveaxis(array, axis, 0)
    if array.dtype.kind == "U":
        return np.zeros((len(rows), 0))
    return finite(rows).reshape(len(rows), int(np.prod(rows.shape[1:])))


def _spectra(waveform: Array) -> Array:
    padded = np.pad(finite(waveform).ravel(), FRAME // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, FRAME)[:: FRAME // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(FRAME)))


def _partners(before: Array, after: Array) -> tuple[Array, Array]:
    """The pairs of rows with the least distance in all, without those that are too far apart."""
    typical, stretches = np.sum(before**2) / max(1, len(before)), 1 + max(len(before), len(after)) // STRETCH
    pairs = []
    for own, other in zip(*(np.array_split(np.arange(len(side)), stretches) for side in (before, after)), strict=True):
        a, b = before[own], after[other]
        energy = np.maximum((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1), max(typical, 1e-300))
        loss = np.minimum(scipy.spatial.distance.cdist(a, b, "sqeuclidean") / energy, 1 - LEAST_ALIKE)
        rows, partners = scipy.optimize.linear_sum_assignment(loss)
        is_near = loss[rows, partners] < 1 - LEAST_ALIKE
        pairs.append(np.stack([own[rows[is_near]], other[partners[is_near]]]))
    rows, partners = np.hstack(pairs)
    return rows, partners
