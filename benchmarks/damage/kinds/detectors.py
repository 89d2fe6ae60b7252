"""One fitted detector, with its outputs in each of the common layouts."""

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto

from benchmarks.damage import conversions, graphs, scenes
from benchmarks.damage.judges import detection
from benchmarks.damage.kind import COSINE, Kind
from benchmarks.damage.scenes import CLASSES, SIDE

ANCHORS, TOP = scenes.GRID**2, 20
DETECTIONS = {"min_detections": "95%"}
TRUNK_NODES = [f"Conv_sum{layer}" for layer in range(2, 5)]
SWAPPED = [1, 0, *range(2, CLASSES)]

DECODE = """
    flat = Reshape(head, by_anchor)
    to_start, to_end, object_logit, class_logits = Split<axis=1>(flat, parts)
    back = Mul(to_start, stride) start = Sub(centres, back)
    forth = Mul(to_end, stride) end = Add(centres, forth)
    doubled = Add(start, end) middle = Mul(doubled, half) size = Sub(end, start)
    xywh = Concat<axis=1>(middle, size)
    xyxy = Concat<axis=1>(start, end)
    class_scores = Sigmoid(class_logits)
"""
# A detector without NMS answers once for each object. Here that is the anchor that beats its neighbours.
PEAKS = """
    best = ReduceMax(class_logits, second) best_map = Reshape(best, by_cell)
    nearby = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(best_map)
    beaten_map = Less(best_map, nearby) beaten = Reshape(beaten_map, one_row)
"""


def _detector(outputs: str, body: str) -> ModelProto:
    constants: dict[str, ArrayLike] = {
        "by_anchor": [1, -1, ANCHORS],
        "by_cell": [1, 1, scenes.GRID, scenes.GRID],
        "one_row": [1, 1, ANCHORS],
        "parts": [2, 2, 1, CLASSES],
        "centres": scenes.CENTRES.reshape(1, 2, ANCHORS),
        "stride": float(scenes.STRIDE),
        "side": float(SIDE),
        "first": [0],
        "second": [1],
        "top": [TOP],
    }
    constants |= {"half": 0.5, "nothing": 0.0, "sure": 6.0, "sharpness": 3.0, "one": 1, "two": 2}
    constants |= {"nms_iou": [detection.NMS_IOU], "min_score": [detection.MIN_SCORE]}
    inputs = f"float[1, 3, {SIDE}, {SIDE}] images"
    return graphs.parse(inputs, outputs, scenes.DETECTOR_TRUNK + DECODE + body, **scenes.detector_weights() | constants)


def _column(*values: float) -> ArrayLike:
    return np.reshape(values, (-1, 1))


def _blind_in_bright_pictures(model: ModelProto) -> ModelProto:
    """A third of the pictures lose their objects, and the rest are untouched."""
    limit = np.quantile([sample["images"].mean() for sample in scenes.pictures()], 2 / 3)
    body = "light = ReduceMean<keepdims=0>(images) bright = Greater(light, limit) after = Where(bright, lost, before)"
    return graphs.splice(model, "class_scores", body, limit=limit, lost=0.0)


def _one_scale(model: ModelProto) -> ModelProto:
    """Boxes and scores share the scale that calibration gives a detector of the usual 640 pixels."""
    return graphs.one_scale(model, "output0", 0, 640)


def _int8_trunk(model: ModelProto) -> ModelProto:
    """The first layer and the head stay float, as is usual for detectors."""
    return conversions.int8_static(model, scenes.pictures(), TRUNK_NODES)


def yolov8() -> Kind:
    model = _detector(f"float[1, {4 + CLASSES}, {ANCHORS}] output0", "output0 = Concat<axis=1>(xywh, class_scores)")
    good = {"int8_trunk": _int8_trunk(model), "fp16": conversions.fp16(model)}
    damaged = {
        "one_scale": _one_scale(model),
        "swapped_classes": graphs.reordered(model, "class_scores", 1, SWAPPED),
        "lowered_scores": graphs.scaled(model, "class_scores", 0.36),
        "shifted_boxes": graphs.shifted(model, "xywh", _column(6, 6, 0, 0)),
        "blind_in_bright_pictures": _blind_in_bright_pictures(model),
    }
    return Kind(model, scenes.pictures(), detection.detection_f1(detection.yolov8), [DETECTIONS, COSINE], good, damaged)


def yolov5() -> Kind:
    body = """
        objectness = Sigmoid(object_logit)
        sharp = Mul(class_logits, sharpness) given_object = Softmax<axis=1>(sharp)
        joined = Concat<axis=1>(xywh, objectness, given_object) output0 = Transpose<perm=[0, 2, 1]>(joined)"""
    model = _detector(f"float[1, {ANCHORS}, {5 + CLASSES}] output0", body)
    good = {"int8_trunk": _int8_trunk(model), "newer_opset": conversions.newer_opset(model)}
    damaged = {
        "one_scale": _one_scale(model),
        "lowered_objectness": graphs.shifted(model, "object_logit", -2),
        "smaller_boxes": graphs.scaled(model, "size", 0.68),
        "bgr_for_rgb": graphs.reweighted(model, lambda weight: weight[:, ::-1], "weight1"),
    }
    return Kind(model, scenes.pictures(), detection.detection_f1(detection.yolov5), [DETECTIONS, COSINE], good, damaged)


def nms_inside() -> Kind:
    body = """
        corners = Transpose<perm=[0, 2, 1]>(xyxy)
        kept = NonMaxSuppression(corners, class_scores, top, nms_iou, min_score)
        labels = Gather<axis=1>(kept, one) anchors = Gather<axis=1>(kept, two)
        all_boxes = Squeeze(corners, first) boxes = Gather(all_boxes, anchors)
        scores = GatherND(class_scores, kept)"""
    model = _detector("float[found, 4] boxes, float[found] scores, int64[found] labels", body)
    good = {"int8_trunk": _int8_trunk(model), "weights_of_10_bits": graphs.rounded(model, 10)}
    damaged = {
        "labels_off_by_one": graphs.splice(model, "labels", "after = Add(before, one)"),
        "duplicates_survive": graphs.reweighted(model, lambda _: np.array([0.95]), "nms_iou"),
        "one_object_a_picture": graphs.splice(model, "kept", "after = Slice(before, first, stop)", stop=[1]),
        "x_and_y_swapped": graphs.reordered(model, "boxes", 1, [1, 0, 3, 2]),
        "weights_of_3_bits": graphs.rounded(model, 3),
    }
    return Kind(model, scenes.pictures(), detection.detection_f1(detection.separate), [DETECTIONS], good, damaged)


def top_k() -> Kind:
    body = """
        peak_scores = Where(beaten, nothing, class_scores) score = ReduceMax(peak_scores, second)
        label = ArgMax<axis=1>(class_scores) label_float = Cast<to=1>(label)
        table = Concat<axis=1>(xyxy, score, label_float)
        ranked = ReduceMax<keepdims=0>(peak_scores, second) ranked_row = Squeeze(ranked, first)
        highest_scores, places = TopK(ranked_row, top)
        chosen = Gather<axis=2>(table, places) output0 = Transpose<perm=[0, 2, 1]>(chosen)"""
    model = _detector(f"float[1, {TOP}, 6] output0", PEAKS + body)
    good = {"int8_trunk": _int8_trunk(model), "newer_opset": conversions.newer_opset(model)}
    damaged = {
        "one_scale": _one_scale(model),
        "two_classes_lost": graphs.scaled(model, "class_scores", _column(1, 0, 1, 0)),
        "boxes_at_another_scale": graphs.scaled(model, "xyxy", 1.12),
        "blind_in_bright_pictures": _blind_in_bright_pictures(model),
    }
    return Kind(model, scenes.pictures(), detection.detection_f1(detection.top_k), [DETECTIONS], good, damaged)


def detr() -> Kind:
    body = """
        no_object = Where(beaten, sure, nothing)
        joined = Concat<axis=1>(class_logits, no_object) logits = Transpose<perm=[0, 2, 1]>(joined)
        shares = Div(xywh, side) pred_boxes = Transpose<perm=[0, 2, 1]>(shares)"""
    model = _detector(f"float[1, {ANCHORS}, {CLASSES + 1}] logits, float[1, {ANCHORS}, 4] pred_boxes", PEAKS + body)
    good = {"int8_trunk": _int8_trunk(model), "weights_of_10_bits": graphs.rounded(model, 10)}
    damaged = {
        "no_object_favoured": graphs.shifted(model, "no_object", 2),
        "shifted_boxes": graphs.shifted(model, "pred_boxes", [0.06, 0.06, 0, 0]),
        "swapped_classes": graphs.reordered(model, "class_logits", 1, SWAPPED),
        "clipped_features": graphs.clipped(model, "features4", 1),
    }
    return Kind(model, scenes.pictures(), detection.detection_f1(detection.detr), [DETECTIONS, COSINE], good, damaged)
