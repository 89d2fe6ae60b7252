"""How often two models pick the same class, over all positions and for each class."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from rapidfuzz.distance import Levenshtein

from bench.core.accuracy import Guard
from bench.core.errors import BenchError
from bench.quality.stages import LAST_SHARE, StagedMean
from bench.quality.tensors import class_axis
from bench.scenario.values import Array

# A class that keeps less than this F1 is lost, however few positions it has.
LEAST_FOR_A_CLASS = 0.7
# A class is judged once the original has picked it this often, and at this share of the positions.
ENOUGH_PICKS, ENOUGH_SHARE = 30, 5e-4
# Beyond this many values an integer output holds no classes, and counting them would take memory without end.
MOST_CLASSES = 10_000
# More channels than this at each position are more likely an embedding than the scores of classes.
MOST_CLEAR_CLASSES = 200


def picked_classes(chunks: Array, are_scores: bool) -> Array:
    """`chunks` has an axis of chunks in front. A single score divides two classes at 0.5, and a mask's logits at 0."""
    if chunks.dtype.kind != "f":
        return chunks
    axis = 1 + class_axis(chunks.shape[1:])
    if chunks.ndim > 1 and chunks.shape[axis] > 1:
        return np.asarray(chunks.argmax(axis))
    if not are_scores and chunks.ndim < 5:
        problem = "`min_top1` needs a first output with several classes, or one probability."
        raise BenchError("bad_scenario", f"{problem} Use `max_error`.")
    return np.asarray(chunks > (0.5 if are_scores else 0.0), np.int8)


class ClassCounts:
    """For each class: how often each side has it, and how often both have it in the same place."""

    def __init__(self) -> None:
        self._wanted, self._got, self._both = Counter[object](), Counter[object](), Counter[object]()

    def add(self, wanted: Array, got: Array, both: Array) -> None:
        for counts, classes in ((self._wanted, wanted), (self._got, got), (self._both, both)):
            values, numbers = np.unique(classes, return_counts=True)
            counts.update(dict(zip(values.tolist(), numbers.tolist(), strict=True)))

    def __len__(self) -> int:
        return len(self._wanted)

    def guards(self, output: str, enough: int, least: float) -> Iterator[Guard]:
        enough_picks = max(enough, ENOUGH_SHARE * self._wanted.total())
        scores = {
            name: 2 * self._both[name] / (count + self._got[name])
            for name, count in self._wanted.items()
            if count >= enough_picks
        }
        if scores:
            worst = min(scores, key=scores.__getitem__)
            yield Guard(what=f"the F1 of class {worst} of '{output}'", value=scores[worst], least=least)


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
    """Of one output. Sequences of different lengths are compared by their edit distance."""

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
