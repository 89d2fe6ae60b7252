"""The same objects, in each of the layouts in which detectors return them."""

import numpy as np
import pytest

from bench.core.errors import BenchError
from tests.quality.judging import miss, score

CLASSES, ROWS = 5, 80


def scenes(seed=0):
    """For each picture, a row for each object: its corners, its score and its class. No two overlap."""
    rng, found = np.random.default_rng(seed), []
    for count in rng.integers(2, 6, 30):
        cells = rng.choice(36, count, replace=False)
        corner = 100.0 * np.c_[cells % 6, cells // 6] + rng.uniform(0, 20, (count, 2))
        boxes = np.c_[corner, corner + rng.uniform(40, 75, (count, 2))]
        found.append(np.c_[boxes, np.sort(rng.uniform(0.6, 0.95, count))[::-1], rng.integers(CLASSES, size=count)])
    return found


def anchors(objects):
    """Centres and sizes, and class scores. Each object is found twice, and the other rows are background."""
    rng = np.random.default_rng(1)
    boxes = np.c_[rng.uniform(0, 640, (ROWS, 2)), rng.uniform(10, 100, (ROWS, 2))]
    scores = rng.uniform(0, 0.01, (ROWS, CLASSES))
    for *box, confidence, label in objects:
        cell = int(box[0] // 100 + 6 * (box[1] // 100))
        for row, share in ((2 * cell, 1), (2 * cell + 1, 0.8)):
            boxes[row] = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]]
            scores[row, int(label)] = share * confidence
    return boxes, scores


def yolov8(objects):
    return {"output0": np.hstack(anchors(objects)).T[None]}


def yolov8_with_masks(objects):
    coefficients = np.random.default_rng(2).normal(size=(1, 8, ROWS))
    return {"output0": np.concatenate([yolov8(objects)["output0"], coefficients], 1), "protos": coefficients[..., :16]}


def yolov5(objects):
    boxes, scores = anchors(objects)
    return {"output": np.c_[boxes, scores.max(1), scores / scores.max(1, keepdims=True)][None]}


def detr(objects):
    boxes, scores = anchors(objects)
    return {"logits": np.log(np.c_[scores, 1 - scores.sum(1)])[None] + 5, "pred_boxes": boxes[None] / 640}


def ssd(objects):
    boxes, scores = anchors(objects)
    corners = np.c_[boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]
    return {"scores": np.c_[1 - scores.sum(1), scores][None], "boxes": corners[None] / 640}


def after_nms(objects):
    return {"boxes": objects[:, :4], "labels": objects[:, 5].astype(np.int64), "scores": objects[:, 4]}


def top_k(objects):
    return {"output0": np.pad(objects, ((0, 20 - len(objects)), (0, 0)))[None]}


def tensorflow(objects):
    rows = top_k(objects)["output0"]
    columns = {
        "detection_boxes": rows[..., :4] / 640,
        "detection_classes": rows[..., 5],
        "detection_scores": rows[..., 4],
    }
    return columns | {"num_detections": np.array([len(objects)], np.float32)}


def yolov7(objects):
    return {"output": np.c_[np.zeros(len(objects)), objects[:, [0, 1, 2, 3, 5, 4]]]}


def paddle(objects):
    return {"multiclass_nms3_0.tmp_0": objects[:, [5, 4, 0, 1, 2, 3]]}


LAYOUTS = [yolov8, yolov8_with_masks, yolov5, detr, ssd, after_nms, top_k, tensorflow, yolov7, paddle]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_f1_is_that_of_the_objects(layout):
    original = scenes()
    total = sum(map(len, original))
    # Ten pictures lose an object, and in five others one changes its class.
    changed = [own[1:] if number < 10 else own.copy() for number, own in enumerate(original)]
    for own in changed[10:15]:
        own[0, 5] = (own[0, 5] + 1) % CLASSES
    found = score([*map(layout, original)], [*map(layout, changed)], min_detections=0.95)
    assert found.detections == pytest.approx(2 * (total - 15) / (2 * total - 10))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("limits", [{"min_detections": 0.95}, {"min_cosine": 0.99}])
def test_rounding_passes_and_what_a_user_would_see_does_not(layout, limits):
    rng, original = np.random.default_rng(0), scenes()

    def missed(change):
        return miss([*map(layout, original)], [layout(change(own)) for own in original], **limits)

    assert missed(lambda own: own + np.c_[rng.uniform(0, 1, (len(own), 4)), own[:, 4:] * [0.01, 0]]) is None
    assert missed(lambda own: own + np.array([12, 0, 12, 0, 0, 0]))
    assert missed(lambda own: own * [1, 1, 1, 1, 0.25, 1])
    assert missed(lambda own: own[own[:, 5] != 2])


@pytest.mark.parametrize("layout", [after_nms, top_k, tensorflow, yolov7])
def test_rows_that_cross_the_threshold_either_way_are_no_loss(layout):
    def with_borderline(pictures):
        extra = np.array([[700, 700, 750, 760, 0.26, 1]])
        return [layout(np.r_[own, extra] if number in pictures else own) for number, own in enumerate(scenes())]

    assert miss(with_borderline(range(8)), with_borderline(range(6, 12)), min_cosine=0.99) is None


def test_outputs_with_no_boxes_get_a_message():
    samples = [{"y": np.random.default_rng(0).normal(size=(1, 3, 20, 20))}]
    with pytest.raises(BenchError, match=r"needs decoded boxes.*'y' \[1, 3, 20, 20\]"):
        score(samples, samples, min_detections=0.95)
