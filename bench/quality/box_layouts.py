"""Tell from a detector's outputs where it keeps its boxes, scores and classes.

All outputs that have a row for each box are joined into one table, and a Layout says what its columns hold.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bench.quality.tensors import Tensors, finite
from bench.scenario.values import Array

# The orders of a row after NMS, as the first column of the box, the score's column and the class's. They are those of
# YOLOv10 and RT-DETR, the same with the last two swapped, Paddle, YOLOv7, and OpenVINO's and Caffe's SSD.
ROW_ORDERS = ((0, 4, 5), (0, 5, 4), (2, 1, 0), (1, 6, 5), (1, 5, 6), (3, 2, 1))
SCORE_NAME, LABEL_NAME, BOX_NAME = r"score|logit|conf|prob|cls|class", r"label|class|cls", r"box|det|loc"
# Without `min_detections`, fewer rows than these may as well be a table of any other numbers.
MANY_ANCHORS, MANY_RANKED = 50, 10


class Source(NamedTuple):
    """An output that has a row for each box."""

    name: str
    width: int
    is_transposed: bool = False
    """Whether its boxes run along the last axis."""

    def table(self, outputs: Tensors) -> Array:
        array = outputs[self.name]
        return (array.swapaxes(-1, -2) if self.is_transposed else array).reshape(-1, self.width)

    def rows_shape(self, outputs: Tensors) -> tuple[int, ...]:
        shape = outputs[self.name].shape
        return (*shape[:-2], shape[-1]) if self.is_transposed else shape[:-1]


@dataclass(frozen=True)
class Layout:
    sources: tuple[Source, ...]
    """The outputs that make up the table. The first holds the boxes."""
    box: int
    """The first of their four columns."""
    scores: range
    label: int | None = None
    """The column of the class, in rows that have one score."""
    objectness: int | None = None
    """A column by which the class scores are multiplied, as in YOLOv5."""
    activation: str | None = None
    """`sigmoid` or `softmax`, where the scores are logits."""
    background: int | None = None
    """Among the scores, the class that stands for no object."""
    has_corners: bool = True
    """Whether a box is two corners, and not its centre and its size."""
    is_final: bool = False
    """Whether the model has chosen its rows, by NMS or by rank, so that a row has no fixed place."""
    is_certain: bool = False
    """Whether the outputs could hardly be anything but a detector's."""

    def table(self, outputs: Tensors) -> Array:
        return np.hstack([finite(source.table(outputs)) for source in self.sources])

    @property
    def other_columns(self) -> list[int]:
        """The columns beside the box, the scores and the class, such as keypoints or a mask."""
        known = {*range(self.box, self.box + 4), *self.scores, self.label, self.objectness}
        return [column for column in range(sum(source.width for source in self.sources)) if column not in known]

    def rows_per_picture(self, outputs: Tensors) -> int:
        sizes = [size for size in self.sources[0].rows_shape(outputs) if size != 1]
        return max(1, sizes[-1]) if sizes else 1


def find_layout(examples: Sequence[Tensors]) -> Layout | None:
    """Find the Layout of the original's outputs for some samples, or None where bench can read no boxes in them."""
    for boxes in _box_sources(examples):
        sources = (boxes, *_sources_beside(boxes, examples))
        tables = [Layout(sources, 0, range(0)).table(example) for example in examples]
        # Rows that only fill a fixed size have one value throughout.
        rows = np.vstack([table[np.ptp(table[:, : boxes.width], axis=1) > 0] for table in tables])
        if not len(rows):
            continue
        layout = _of_one_output(sources, rows) if boxes.width > 5 else _of_several_outputs(sources, rows)
        if layout and (layout := _with_box_format(layout, rows)):
            return _with_certainty(layout, tables, rows)
    return None


def _box_sources(examples: Sequence[Tensors]) -> list[Source]:
    """The outputs that could hold boxes: those that are named so first, and then the narrowest."""
    found = []
    for name, array in examples[0].items():
        for axis in (-1, -2) if array.ndim > 2 else (-1,):
            sizes = {own[name].shape[axis] if name in own and own[name].ndim > 1 else 0 for own in examples}
            if array.dtype.kind in "fiu" and len(sizes) == 1 and min(sizes) >= 4:
                found.append(Source(name, min(sizes), is_transposed=axis == -2))
    return sorted(found, key=lambda source: (not re.search(BOX_NAME, source.name, re.IGNORECASE), source.width))


def _sources_beside(boxes: Source, examples: Sequence[Tensors]) -> Iterator[Source]:
    """The other outputs that have a row for each box."""
    for name, array in examples[0].items():
        if name == boxes.name or array.dtype.kind == "U" or not all(name in own for own in examples):
            continue
        for is_transposed in (False, True) if array.ndim > 2 else (False,):
            widths = {_width(own[name], is_transposed, boxes.rows_shape(own)) for own in examples} - {0}
            if len(widths) == 1 and (width := widths.pop()):
                yield Source(name, width, is_transposed)
                break


def _width(array: Array, is_transposed: bool, rows_shape: tuple[int, ...]) -> int | None:
    """The numbers that it has for each box. 0 where there is no box, and None where it has no row for each."""
    shape = (array.swapaxes(-1, -2) if is_transposed else array).shape
    own, rows = [size for size in shape if size != 1], [size for size in rows_shape if size != 1]
    if own[: len(rows)] != rows:
        return None
    return int(np.prod(own[len(rows) :])) if array.size else 0


def _of_one_output(sources: tuple[Source, ...], rows: Array) -> Layout | None:
    width = sources[0].width
    is_whole = [bool((column == column.round()).all()) for column in rows[:, :7].T]
    is_score = [_are_scores(column) for column in rows.T]
    for box, score, label in ROW_ORDERS:
        if max(box + 3, score, label) < width and is_whole[label] and is_score[score] and not is_whole[score]:
            return Layout(sources, box, range(score, score + 1), label, is_final=True)
    # Mask coefficients or keypoints may follow the scores.
    end = next((column for column in range(4, width) if not is_score[column]), width)
    if end == 4:
        return None
    if end > 5 and _is_objectness(rows[:, 4], rows[:, 5:end]):
        return Layout(sources, 0, range(5, end), objectness=4)
    return Layout(sources, 0, range(4, end))


def _is_objectness(first: Array, others: Array) -> bool:
    """Class scores that assume an object are high on the background too, where the objectness is not."""
    return bool(np.median(others.max(axis=1)) > 0.05 and 4 * np.median(first) < np.median(others))


def _of_several_outputs(sources: tuple[Source, ...], rows: Array) -> Layout | None:
    """Find the Layout where the first source has four columns, or five with the score."""
    starts = np.cumsum([0, *(source.width for source in sources)]).tolist()
    columns = {source.name: range(start, start + source.width) for source, start in zip(sources, starts, strict=False)}
    columns[sources[0].name] = range(4, sources[0].width)
    whole = [name for name, own in columns.items() if len(own) == 1 and (rows[:, own] == rows[:, own].round()).all()]
    numbers = [name for name, own in columns.items() if own and name not in whole]
    singles = [name for name in numbers if len(columns[name]) == 1 and _are_scores(rows[:, columns[name]])]
    several = [name for name in numbers if len(columns[name]) > 1]
    if singles and (whole or not _named(several, SCORE_NAME)):
        labels = _named(whole, LABEL_NAME) or whole
        label = columns[labels[0]][0] if labels else None
        return Layout(sources, 0, columns[(_named(singles, SCORE_NAME) or singles)[0]], label, is_final=bool(labels))
    if not numbers:
        return None
    scores = columns[(_named(several, SCORE_NAME) or several or numbers)[0]]
    layout = Layout(sources, 0, scores, objectness=columns[singles[0]][0] if singles else None)
    return _with_activation(layout, rows[:, scores])


def _named(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.search(pattern, name, re.IGNORECASE)]


def _are_scores(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1.001)


def _with_activation(layout: Layout, scores: Array) -> Layout:
    """SSD's first class and DETR's last stand for no object, and win most rows of a softmax."""
    winners, last = scores.argmax(axis=1), scores.shape[1] - 1
    background = next((end for end in (last, 0) if last and np.mean(winners == end) > 0.5), None)
    if _are_scores(scores):
        is_softmax = np.allclose(scores.sum(axis=1), 1, atol=0.05)
        return replace(layout, background=background if is_softmax else None)
    # Under a sigmoid, the class that wins most rows would still have a low score in them.
    if background is not None and np.median(scores[:, background]) > 0:
        return replace(layout, activation="softmax", background=background)
    return replace(layout, activation="sigmoid")


def _with_box_format(layout: Layout, rows: Array) -> Layout | None:
    boxes = rows[:, layout.box : layout.box + 4]
    if np.mean((boxes[:, 2:] >= boxes[:, :2]).all(axis=1)) > 0.98:
        return layout
    if np.mean((boxes[:, 2:] >= 0).all(axis=1)) > 0.98:
        return replace(layout, has_corners=False)
    return None


def _with_certainty(layout: Layout, tables: Sequence[Array], rows: Array) -> Layout:
    counts = {len(table) for table in tables}
    is_ranked = all((np.diff(table[:, layout.scores].max(axis=1)) <= 0).all() for table in tables)
    is_chosen = len(counts) > 1 or (is_ranked and max(counts) >= MANY_RANKED)
    is_in_pixels = np.median(np.abs(rows[:, layout.box : layout.box + 4]).max(axis=1)) > 2 and not layout.activation
    looks_like_boxes = bool(is_in_pixels or re.search("box", layout.sources[0].name, re.IGNORECASE))
    if layout.is_final:
        return replace(layout, is_certain=is_chosen or (looks_like_boxes and min(counts) >= MANY_RANKED))
    # Rows with one score and no class have been through NMS if there are few of them.
    if len(layout.scores) == 1 and is_chosen and min(counts) < MANY_ANCHORS:
        return replace(layout, is_final=True, is_certain=looks_like_boxes)
    return replace(layout, is_certain=looks_like_boxes and min(counts) >= MANY_ANCHORS)
