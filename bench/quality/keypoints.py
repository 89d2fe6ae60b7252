"""Whether the points that come with a detection, such as joints or a face's landmarks, stay where they were.

They are given in the picture's pixels, beside which a point can cross its whole box and hardly move a cosine.
"""

from collections.abc import Iterator

import numpy as np

from bench.core.accuracy import Guard
from bench.scenario.values import Array

# A column holds a coordinate if it lies in the box, or this share of the box's size outside it, in most detections.
OUTSIDE, MOST = 0.25, 0.8
# As in the percentage of correct keypoints: a point stays if it moves by less than this share of its box's longer side.
NEAR, LEAST_NEAR = 0.1, 0.9
ENOUGH_DETECTIONS = 10


class Keypoints:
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
        if self._detections >= ENOUGH_DETECTIONS and is_coordinate.any():
            share = float(self._near[is_coordinate].mean()) / self._detections
            yield Guard(what="the share of the keypoints that stay in place", value=share, least=LEAST_NEAR)
