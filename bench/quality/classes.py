"""How often two models pick the same class, over all positions and for each class."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from bench.core.accuracy import Guard
from bench.quality.stages import LAST_SHARE, StagedMean
from bench.quality.tensors import class_axis
from bench.scenario.values import Array

# A class that keeps less than this F1 is lost, however few positions it has.
LEAST_FOR_A_CLASS = 0.7
# A class is judged once the original has picked it this often, and at this share of the positions.
ENOUGH_PICKS, ENOUGH_SHARE = 30, 5e-4
# The classes that are too rare for that are judged together. Many of their picks are near ties, so they get more room.
LEAST_FOR_THE_RARE = 0.5
# A class with this many positions in one sample is a region, which stays if this share of it does.
REGION, KEPT_SHARE, ENOUGH_REGIONS = 16, 0.25, 10
# A score of at least this is a label. Any rounding moves one that is within the margin across it.
THRESHOLD, BORDERLINE, LEAST_LABEL_F1 = 0.5, 0.1, 0.9
# Beyond this many values an integer output holds no classes, and counting them would take memory without end.
MOST_CLASSES = 10_000
# More channels than this at each position are more likely an embedding than the scores of classes.
MOST_CLEAR_CLASSES = 200


def picked_classes(chunks: Array, are_scores: bool) -> Array | None:
    """`chunks` has an axis of chunks in front. None where it holds one number that is no probability.

    A single score divides two classes at 0.5, and a mask's logits at 0.
    """
    if chunks.dtype.kind != "f":
        return chunks
    axis = 1 + class_axis(chunks.shape[1:])
    if chunks.ndim > 1 and chunks.shape[axis] > 1:
        return np.asarray(chunks.argmax(axis))
    if not are_scores and chunks.ndim < 5:
        return None
    return np.asarray(chunks > (THRESHOLD if are_scores else 0.0), np.int8)


class ClassCounts:
    """For each class: how often each side has it, and how often both have it in the same place."""

    def __init__(self) -> None:
        self._wanted, self._got, self._both = Counter[object](), Counter[object](), Counter[object]()
        self._regions, self._kept_regions = 0, 0

    def add(self, wanted: Array, got: Array, both: Array) -> None:
        """Count the classes of one sample."""
        own_wanted, own_both = _counts(wanted), _counts(both)
        self._wanted += own_wanted
        self._got += _counts(got)
        self._both += own_both
        # The sample's largest class is its background.
        regions = [(name, count) for name, count in own_wanted.most_common()[1:] if count >= REGION]
        self._regions += len(regions)
        self._kept_regions += sum(own_both[name] >= KEPT_SHARE * count for name, count in regions)

    def __len__(self) -> int:
        return len(self._wanted)

    def guards(self, output: str, enough: int, least: float) -> Iterator[Guard]:
        enough_picks = max(enough, ENOUGH_SHARE * self._wanted.total())
        common = [name for name, count in self._wanted.items() if count >= enough_picks]
        if common:
            worst = min(common, key=lambda name: self._f1([name]))
            yield Guard(what=f"the F1 of class {worst} of '{output}'", value=self._f1([worst]), least=least)
        rare = [name for name, count in self._wanted.items() if count < enough_picks]
        if sum(self._wanted[name] for name in rare) >= enough_picks:
            what = f"the F1 of the rare classes of '{output}'"
            yield Guard(what=what, value=self._f1(rare), least=min(least, LEAST_FOR_THE_RARE))
        # Large objects in some pictures would otherwise hide the loss of small ones in most.
        if self._regions >= ENOUGH_REGIONS:
            what = f"the share of the regions of '{output}' that stay"
            yield Guard(what=what, value=self._kept_regions / self._regions, least=least)

    def _f1(self, classes: Sequence[object]) -> float:
        picks = sum(self._wanted[name] + self._got[name] for name in classes)
        return 2 * sum(self._both[name] for name in classes) / picks


def _counts(classes: Array) -> Counter[object]:
    values, numbers = np.unique(classes, return_counts=True)
    return Counter(dict(zip(values.tolist(), numbers.tolist(), strict=True)))


class Labels:
    """The scores that are above one half, in an output where each stands alone, as a multi-label classifier's do."""

    def __init__(self, output: str) -> None:
        self._output, self._both, self._clear_misses = output, 0, 0

    def add(self, want: Array, got: Array) -> None:
        """Both have an axis of chunks in front."""
        if want.ndim > 1 and np.allclose(want.sum(1 + class_axis(want.shape[1:])), 1, atol=0.01):
            return
        lower, higher = np.minimum(want, got), np.maximum(want, got)
        self._both += int(np.sum(lower > THRESHOLD))
        self._clear_misses += int(np.sum((lower <= THRESHOLD) & (higher > THRESHOLD + BORDERLINE)))

    def guards(self) -> Iterator[Guard]:
        if self._both + self._clear_misses >= ENOUGH_PICKS:
            f1 = 2 * self._both / (2 * self._both + self._clear_misses)
            what = f"the F1 of the scores above {THRESHOLD} in '{self._output}'"
            yield Guard(what=what, value=f1, least=LEAST_LABEL_F1)


class ClearPicks:
    """The classes that the original picks by a clear margin, in an output that has scores for each pixel or token.

    A small class has too few positions to move a cosine. Noise that the gate allows does not overturn such a margin.
    """

    def __init__(self, output: str, margin: float) -> None:
        self._output, self._margin, self._classes = output, margin, ClassCounts()

    def add(self, want: Array, got: Array) -> None:
        """Both have an axis of chunks in front."""
        axis = 1 + class_axis(want.shape[1:])
        if want.ndim < 4 or not 2 <= want.shape[axis] <= MOST_CLEAR_CLASSES:
            return
        second, first = np.moveaxis(np.partition(want, -2, axis), axis, 0)[-2:]
        is_clear = first - second > self._margin
        wanted, picked = want.argmax(axis)[is_clear], got.argmax(axis)[is_clear]
        self._classes.add(wanted, picked, wanted[wanted == picked])

    def guards(self) -> Iterator[Guard]:
        return self._classes.guards(self._output, ENOUGH_PICKS, LEAST_FOR_A_CLASS)


class Agreement:
    """How often both sides agree in one output. Sequences of different lengths are compared by edit distance."""

    def __init__(self, output: str) -> None:
        self.output, self.misses, self._classes = output, StagedMean(), ClassCounts()

    def add(self, want: Array, got: Array) -> None:
        """Both are classes, with an axis of chunks in front."""
        if want.shape != got.shape:
            edits = Levenshtein.distance(want.ravel().tolist(), got.ravel().tolist())
            self.misses.add(np.arange(max(want.size, got.size)) < edits)
            return
        differs = want != got
        self.misses.add(differs)
        if last := int(LAST_SHARE * len(differs)):
            self.misses.add(differs[-last:], "the last quarter of the streams")
        if len(self._classes) < MOST_CLASSES:
            self._classes.add(want, got, want[~differs])

    def guards(self, least_agreement: float) -> Iterator[Guard]:
        if len(self._classes) < MOST_CLASSES:
            least = min(LEAST_FOR_A_CLASS, round(2 * least_agreement - 1, 3))
            yield from self._classes.guards(self.output, ENOUGH_PICKS, least)
