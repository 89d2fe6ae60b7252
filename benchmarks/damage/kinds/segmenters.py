"""One fitted segmenter, with logits for each class or with a mask of the foreground."""

import numpy as np
from onnx import ModelProto

from benchmarks.damage import conversions, graphs, scenes
from benchmarks.damage.judges.single_call import MEAN_IOU
from benchmarks.damage.kind import COSINE, Kind
from benchmarks.damage.scenes import SIDE, SPOT_CLASS


def _segmenter(output: str, channels: int, body: str) -> ModelProto:
    inputs, outputs = f"float[1, 3, {SIDE}, {SIDE}] images", f"float[1, {channels}, {SIDE}, {SIDE}] {output}"
    weights = scenes.segmenter_weights()
    return graphs.parse(inputs, outputs, scenes.SEGMENTER_TRUNK + body, **weights, background=[0], whole=1.0)


def segmenter() -> Kind:
    model = _segmenter("logits", SPOT_CLASS + 1, "logits = Identity(head)")
    good = {"int8": conversions.int8_static(model, scenes.pictures()), "fp16": conversions.fp16(model)}
    only_spots = (np.arange(SPOT_CLASS + 1) == SPOT_CLASS).reshape(-1, 1, 1)
    # The spots' logit is held just below the best of the others, so the few pixels of that class alone change.
    outvoted = """
        others = Where(only_spots, never, before) rival = ReduceMax(others, channels) limit = Sub(rival, gap)
        held = Min(before, limit) after = Where(only_spots, held, before)"""
    damaged = {
        "small_class_lost": graphs.splice(
            model, "head", outvoted, only_spots=only_spots, never=-1e4, channels=[1], gap=0.5
        ),
        "swapped_classes": graphs.reordered(model, "head", 1, [0, 2, 1, *range(3, SPOT_CLASS + 1)]),
        "shifted_by_two_pixels": graphs.reordered(model, "head", 3, np.maximum(np.arange(SIDE) - 2, 0)),
        "weights_of_2_bits": graphs.rounded(model, 2),
    }
    return Kind(model, scenes.pictures(), MEAN_IOU, [COSINE], good, damaged)


def mask() -> Kind:
    body = "shares = Softmax<axis=1>(head) behind = Gather<axis=1>(shares, background) mask = Sub(whole, behind)"
    model = _segmenter("mask", 1, body)
    good = {"int8": conversions.int8_static(model, scenes.pictures()), "newer_opset": conversions.newer_opset(model)}
    grown = "after = MaxPool<kernel_shape=[7, 7], pads=[3, 3, 3, 3]>(before)"
    damaged = {
        "faded_below_one_half": graphs.scaled(model, "mask", 0.48),
        "grown_by_three_pixels": graphs.splice(model, "mask", grown),
        "lower_third_lost": graphs.scaled(model, "mask", np.arange(SIDE)[:, None] < SIDE * 2 // 3),
    }
    return Kind(model, scenes.pictures(), MEAN_IOU, [COSINE, {"max_error": 0.25}], good, damaged)
