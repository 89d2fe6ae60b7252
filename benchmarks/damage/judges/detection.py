"""The F1 of a variant's detections against the original's, for each layout of a detector's outputs.

A decoder turns one picture's outputs into rows of left, top, right, bottom, score and class.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from benchmarks.damage.judges.judge import Arrays, Judge, run_all

Rows = NDArray[Any]
# The first two are Ultralytics' defaults, and the last is that of PASCAL VOC.
MIN_SCORE, NMS_IOU, MATCH_IOU = 0.25, 0.45, 0.5


def _iou(one: Rows, other: Rows) -> float:
    shared = np.prod(np.maximum(0, np.minimum(one[2:4], other[2:4]) - np.maximum(one[:2], other[:2])))
    union = np.prod(one[2:4] - one[:2]) + np.prod(other[2:4] - other[:2]) - shared
    return float(shared / union) if union > 0 and one[5] == other[5] else 0.0


def _confident(rows: Rows) -> Rows:
    kept = rows[rows[:, 4] >= MIN_SCORE]
    return np.asarray(kept[np.argsort(-kept[:, 4], kind="stable")])


def _from_centres(boxes: Rows, scores: Rows) -> Rows:
    centre, half = boxes[:, :2], boxes[:, 2:] / 2
    return _confident(np.column_stack([centre - half, centre + half, scores.max(1), scores.argmax(1)]))


def _suppressed(rows: Rows) -> Rows:
    kept: list[Rows] = []
    for row in rows:
        if all(_iou(row, better) <= NMS_IOU for better in kept):
            kept.append(row)
    return np.reshape(kept, (-1, 6))


def yolov8(outputs: Arrays) -> Rows:
    anchors = outputs["output0"][0].T
    return _suppressed(_from_centres(anchors[:, :4], anchors[:, 4:]))


def yolov5(outputs: Arrays) -> Rows:
    anchors = outputs["output0"][0]
    return _suppressed(_from_centres(anchors[:, :4], anchors[:, 4:5] * anchors[:, 5:]))


def separate(outputs: Arrays) -> Rows:
    return _confident(np.column_stack([outputs["boxes"], outputs["scores"], outputs["labels"]]))


def top_k(outputs: Arrays) -> Rows:
    return _confident(outputs["output0"][0])


def detr(outputs: Arrays) -> Rows:
    odds = np.exp(outputs["logits"][0].astype(float))
    return _from_centres(outputs["pred_boxes"][0], (odds / odds.sum(1, keepdims=True))[:, :-1])


def _count_matches(expected: Rows, found: Rows) -> int:
    unmatched = list(expected)
    for row in found:
        overlaps = [_iou(row, each) for each in unmatched]
        if max(overlaps, default=0) >= MATCH_IOU:
            del unmatched[int(np.argmax(overlaps))]
    return len(expected) - len(unmatched)


def f1(expected: list[Rows], found: list[Rows]) -> float:
    return 2 * sum(map(_count_matches, expected, found)) / sum(map(len, expected + found))


def detection_f1(decode: Callable[[Arrays], Rows]) -> Judge:
    def measure(original: ModelProto, variant: ModelProto, samples: list[Arrays]) -> float:
        expected, found = (list(map(decode, run_all(model, samples))) for model in (original, variant))
        return f1(expected, found)

    return Judge("detection F1", measure, good=0.97, damaged=0.85)
