"""Whether a detector still finds the same objects: its detections against the original's, by class and overlap."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from bench.core.accuracy import Guard
from bench.quality.box_layouts import Layout
from bench.quality.classes import LEAST_FOR_A_CLASS, ClassCounts
from bench.quality.tensors import Tensors
from bench.scenario.values import Array

# The score from which a box is a detection, as in YOLO's and most other tools' defaults.
CONFIDENT = 0.25
# The intersection over union from which two boxes of one class are one object, in NMS and between the two sides.
SAME_OBJECT = 0.5
# Of one picture, before NMS.
MOST_BOXES = 1000
# Any rounding moves a detection that is this near the threshold across it.
BORDERLINE = 0.1
# Without `min_detections`: the least F1 of the detections that are not borderline, and the least ratio of the numbers
# of all, where more are lost or gained than this many standard deviations of chance.
LEAST_CLEAR_F1, LEAST_COUNT, BY_CHANCE = 0.9, 0.8, 2.5
LEAST_MEAN_OVERLAP = 0.8
ENOUGH_OBJECTS = 10
# A column holds a coordinate if it lies in the box, or this share of the box's size outside it, in most detections.
OUTSIDE, MOST = 0.25, 0.8
# As in the percentage of correct keypoints: a point stays if it moves by less than this share of its box's longer side.
NEAR, LEAST_NEAR = 0.1, 0.9


class Found(NamedTuple):
    """The detections of one request, the most confident of each picture first."""

    rows: Array
    pictures: Array
    classes: Array
    scores: Array
    boxes: Array
    """Each box as its two corners."""

    def only(self, chosen: Array) -> "Found":
        return Found(*(column[chosen] for column in self))


def detect(layout: Layout, outputs: Tensors) -> Found:
    table = layout.table(outputs)
    scores = _class_scores(layout, table)
    boxes, rows = table[:, layout.box : layout.box + 4], np.arange(len(table))
    if not layout.has_corners:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    classes = scores.argmax(axis=1) if layout.label is None else table[:, layout.label].round().astype(int)
    found = Found(rows, rows // layout.rows_per_picture(outputs), classes, scores.max(axis=1), boxes)
    found = found.only(found.scores >= CONFIDENT)
    found = found.only(np.lexsort([-found.scores, found.pictures]))
    if layout.is_final:
        return found
    kept = [_suppress(found, np.flatnonzero(found.pictures == picture)) for picture in np.unique(found.pictures)]
    return found.only(np.array([index for own in kept for index in own], int))


def _class_scores(layout: Layout, table: Array) -> Array:
    scores = table[:, layout.scores]
    if layout.activation == "softmax":
        scores = softmax(scores, axis=1)
    if layout.activation == "sigmoid":
        scores = expit(scores)
    if layout.objectness is not None:
        scores = scores * table[:, [layout.objectness]]
    if layout.background is not None:
        scores[:, layout.background] = 0
    return np.asarray(scores)


def _suppress(found: Found, order: Array) -> list[int]:
    """Non-maximum suppression within each class, of one picture's detections."""
    kept, left = [], order[:MOST_BOXES]
    while len(left):
        kept.append(int(left[0]))
        left = left[1:][_overlaps(found.only(left[1:]), found, left[0]) < SAME_OBJECT]
    return kept


def _overlaps(these: Found, others: Found, index: int) -> Array:
    """The intersection over union of each of these with one of the others. It is 0 for another class or picture."""
    boxes, box = these.boxes, others.boxes[index]
    common = np.clip(np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2]), 0, None).prod(axis=1)
    union = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod() - common
    # A box with no area still matches itself.
    overlap = np.where((boxes == box).all(axis=1), 1.0, common / np.maximum(union, 1e-300))
    return np.where((these.classes == others.classes[index]) & (these.pictures == others.pictures[index]), overlap, 0)


def lowest_score(layout: Layout, examples: Sequence[Tensors]) -> float:
    """The threshold that detections must pass. A model with NMS inside may have a higher one of its own."""
    scores = np.concatenate([_class_scores(layout, layout.table(example)).ravel() for example in examples])
    if not layout.is_final or not np.any(scores > 0):
        return CONFIDENT
    # Among few detections, even the lowest may be far above the threshold.
    return float(np.clip(scores[scores > 0].min(), CONFIDENT, 0.5))


def rows_of(layout: Layout, outputs: Tensors, rows: Array) -> Tensors:
    """Take these rows of each output that has one for each box."""
    found = {source.name: source.table(outputs)[rows] for source in layout.sources}
    # Some detectors round their boxes to whole pixels, which are still measures and not labels.
    boxes = layout.sources[0].name
    return found | {boxes: found[boxes].astype(np.float64)}


class Keypoints:
    """Whether joints or landmarks stay in place. In pixels, a point can cross its box and hardly move a cosine."""

    def __init__(self, columns: int) -> None:
        """`columns` is the number of values that a detection has beside its box, scores and class."""
        self._detections, self._inside, self._near = 0, np.zeros((2, columns)), np.zeros(columns)

    def add(self, boxes: Array, want: Array, got: Array) -> None:
        """Each has a row for each object that both sides find. The boxes are the original's, as corners."""
        starts, ends = boxes[:, :2, None], boxes[:, 2:, None]
        sizes, values = ends - starts, want[:, None]
        self._detections += len(boxes)
        self._inside += np.sum((values >= starts - OUTSIDE * sizes) & (values <= ends + OUTSIDE * sizes), axis=0)
        self._near += np.sum(np.abs(want - got) <= NEAR * sizes.max(axis=1), axis=0)

    def guards(self) -> Iterator[Guard]:
        is_coordinate = self._inside.max(axis=0) >= MOST * self._detections
        if self._detections >= ENOUGH_OBJECTS and is_coordinate.any():
            share = float(self._near[is_coordinate].mean()) / self._detections
            yield Guard(what="the share of the keypoints that stay in place", value=share, least=LEAST_NEAR)


class Detections:
    def __init__(self, layout: Layout, threshold: float) -> None:
        self._layout, self._clear = layout, threshold + BORDERLINE
        self._wanted, self._got, self._matched, self._clear_misses, self._overlap = 0, 0, 0, 0, 0.0
        self._classes, self._other_columns = ClassCounts(), layout.other_columns
        self._keypoints = Keypoints(len(self._other_columns))

    def add(self, want: Tensors, got: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the rows of the objects that both sides find."""
        before, after = detect(self._layout, want), detect(self._layout, got)
        partners = self._match(before, after)
        is_found, is_expected = partners >= 0, np.isin(np.arange(len(after.rows)), partners)
        counts_before = is_found | (before.scores >= self._clear)
        counts_after = is_expected | (after.scores >= self._clear)
        self._wanted += len(before.rows)
        self._got += len(after.rows)
        self._matched += int(is_found.sum())
        self._clear_misses += int(counts_before.sum() + counts_after.sum() - 2 * is_found.sum())
        self._classes.add(before.classes[counts_before], after.classes[counts_after], before.classes[is_found])
        rows = before.rows[is_found], after.rows[partners[is_found]]
        if self._other_columns:
            others = (self._layout.table(side)[own] for side, own in zip((want, got), rows, strict=True))
            self._keypoints.add(before.boxes[is_found], *(table[:, self._other_columns] for table in others))
        return rows_of(self._layout, want, rows[0]), rows_of(self._layout, got, rows[1])

    def _match(self, before: Found, after: Found) -> Array:
        """For each detection of the original, the other side's that overlaps it most and is still free, or -1."""
        partners, is_free = np.full(len(before.rows), -1), np.ones(len(after.rows), bool)
        for index in range(len(partners)):
            overlaps = np.where(is_free, _overlaps(after, before, index), 0)
            if overlaps.max(initial=0) >= SAME_OBJECT:
                partners[index] = overlaps.argmax()
                is_free[partners[index]] = False
                self._overlap += float(overlaps.max())
        return partners

    @property
    def f1(self) -> float | None:
        """The F1 of the detections, or None where neither side finds anything."""
        return 2 * self._matched / (self._wanted + self._got) if self._wanted + self._got else None

    def guards(self, min_detections: float | None) -> Iterator[Guard]:
        least_for_a_class = min(LEAST_FOR_A_CLASS, round(2 * (min_detections or 1) - 1, 3))
        yield from self._classes.guards(self._layout.sources[0].name, ENOUGH_OBJECTS, least_for_a_class)
        yield from self._keypoints.guards()
        if self._matched:
            mean = self._overlap / self._matched
            yield Guard(what="the mean overlap of the boxes", value=mean, least=LEAST_MEAN_OVERLAP)
        if min_detections is not None:
            return
        if self._clear_misses:
            clear_f1 = 2 * self._matched / (2 * self._matched + self._clear_misses)
            yield Guard(what="the F1 of the clear detections", value=clear_f1, least=LEAST_CLEAR_F1)
        fewer, more = sorted([self._wanted, self._got])
        if more - fewer > BY_CHANCE * math.sqrt(fewer + more - 2 * self._matched):
            what = f"the ratio of the {self._got:,} detections and the original's {self._wanted:,}"
            yield Guard(what=what, value=fewer / more, least=LEAST_COUNT)
