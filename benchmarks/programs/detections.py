"""A judge of DETR's detections that shares no code with bench.

`detections.py ORIGINAL OTHER PHOTOS` runs two models on a folder of photos, and prints one JSON object: the objects
that each finds, the F1 of the other's against the original's, and how many times as fast the other is. OTHER is an ONNX
file or a `session.py`.
"""

import json
import os
import runpy
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from PIL import Image

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# DETR's own demo shows the objects above this probability.
MIN_SCORE = 0.7
MIN_IOU = 0.5
TURNS = 30


class Detection(NamedTuple):
    score: float
    label: int
    corners: NDArray[Any]


def open_session(path: str) -> Any:
    if path.endswith(".py"):
        return runpy.run_path(path)["create_session"]()
    return ort.InferenceSession(path, providers=["CPUExecutionProvider"])


def preprocess(photo: Path, side: int) -> dict[str, NDArray[Any]]:
    pixels = np.asarray(Image.open(photo).convert("RGB").resize((side, side), Image.Resampling.BILINEAR)) / 255
    return {"pixel_values": ((pixels - MEAN) / STD).transpose(2, 0, 1)[None].astype(np.float32)}


def detect(session: Any, feed: dict[str, NDArray[Any]]) -> list[Detection]:
    """The objects in one photo, the surest first. The last class stands for no object."""
    logits, boxes = (output[0] for output in session.run(["logits", "pred_boxes"], feed))
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    scores = (odds / odds.sum(-1, keepdims=True))[:, :-1]
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    found = [Detection(row.max(), row.argmax(), box) for row, box in zip(scores, corners, strict=True)]
    return sorted((each for each in found if each.score >= MIN_SCORE), key=lambda each: -each.score)


def iou(one: NDArray[Any], other: NDArray[Any]) -> float:
    shared = np.prod(np.maximum(0, np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])))
    return float(shared / (np.prod(one[2:] - one[:2]) + np.prod(other[2:] - other[:2]) - shared))


def count_matches(expected: list[Detection], found: list[Detection]) -> int:
    """Each detection takes the unmatched object of its class that it overlaps most."""
    unmatched = list(expected)
    for detection in found:
        overlaps = [iou(detection.corners, each.corners) * (each.label == detection.label) for each in unmatched]
        if max(overlaps, default=0) >= MIN_IOU:
            del unmatched[int(np.argmax(overlaps))]
    return len(expected) - len(unmatched)


def speed_ratio(original: Any, other: Any, feed: dict[str, NDArray[Any]]) -> float:
    """The median over pairs of short turns, since a shared host drifts by more than the gain."""
    return statistics.median(turn_s(original, feed) / turn_s(other, feed) for _ in range(TURNS))


def turn_s(session: Any, feed: dict[str, NDArray[Any]]) -> float:
    """The first call is left out, since the other session's threads still spin."""
    session.run(None, feed)
    began = time.perf_counter()
    for _ in range(2):
        session.run(None, feed)
    return time.perf_counter() - began


def main(original_path: str, other_path: str, photos: str) -> None:
    original, other = open_session(original_path), open_session(other_path)
    side = original.get_inputs()[0].shape[-1]
    feeds = [preprocess(photo, side) for photo in sorted(Path(photos).iterdir())]
    expected, found = ([detect(session, feed) for feed in feeds] for session in (original, other))
    matched = sum(map(count_matches, expected, found))
    counts = {"expected": sum(map(len, expected)), "found": sum(map(len, found)), "matched": matched}
    f1 = 2 * matched / (counts["expected"] + counts["found"])
    print(json.dumps(counts | {"f1": f1, "speed_ratio": speed_ratio(original, other, feeds[0])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
