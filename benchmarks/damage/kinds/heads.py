"""Models that predict several things of different sizes from one row of features."""

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto

from benchmarks.damage import conversions, graphs
from benchmarks.damage.judges.judge import Arrays
from benchmarks.damage.judges.single_call import HEAD_ERROR
from benchmarks.damage.kind import COSINE, Kind

FEATURES, WIDTH = 32, 64
TRUNK = """
    summed = MatMul(features, trunk) hidden = Tanh(summed)
    first = MatMul(hidden, first_head) second = MatMul(hidden, second_head)
"""


def _two_heads(outputs: str, body: str, sizes: tuple[int, int], **constants: ArrayLike) -> ModelProto:
    rng = np.random.default_rng(0)
    return graphs.parse(
        f"float[1, {FEATURES}] features",
        outputs,
        TRUNK + body,
        trunk=graphs.dense(rng, FEATURES, WIDTH),
        first_head=1.6 * graphs.dense(rng, WIDTH, sizes[0]),
        second_head=1.6 * graphs.dense(rng, WIDTH, sizes[1]),
        **constants,
    )


def _rows() -> list[Arrays]:
    return [{"features": row} for row in np.random.default_rng(1).normal(size=(128, 1, FEATURES)).astype(np.float32)]


def second_head() -> Kind:
    """A class, and the landmarks that go with it."""
    body = "logits = Identity(first) spread = Mul(second, reach) landmarks = Add(spread, centre)"
    model = _two_heads("float[1, 5] logits, float[1, 10] landmarks", body, (5, 10), reach=6.0, centre=64.0)
    good = {"int8_weights": conversions.weight_only(model, 8), "fp16": conversions.fp16(model)}
    rarely = "extreme = ReduceMax(features) rare = Greater(extreme, limit) after = Where(rare, lost, before)"
    damaged = {
        "second_head_of_2_bits": graphs.rounded(model, 2, "second_head"),
        "two_landmarks_swapped": graphs.reordered(model, "landmarks", 1, [2, 3, 0, 1, *range(4, 10)]),
        "second_head_constant": graphs.scaled(model, "second", 0),
        "second_head_lost_in_rare_rows": graphs.splice(model, "landmarks", rarely, limit=2.9, lost=0.0),
    }
    return Kind(model, _rows(), HEAD_ERROR, [{"min_top1": "95%"}, COSINE], good, damaged)


def small_beside_large() -> Kind:
    """A price and a rate in one output."""
    body = "joined = Concat<axis=1>(first, second) spread = Mul(joined, spreads) predictions = Add(spread, means)"
    model = _two_heads("float[1, 2] predictions", body, (1, 1), spreads=[6e4, 0.01], means=[3e5, 0.05])
    good = {"int8_dynamic": conversions.int8_dynamic(model), "newer_opset": conversions.newer_opset(model)}
    damaged = {
        "int8_with_the_output": conversions.int8_static(model, _rows()),
        "rate_of_the_wrong_sign": graphs.scaled(model, "second", -1),
        "rate_biased": graphs.shifted(model, "second", 0.6),
    }
    return Kind(model, _rows(), HEAD_ERROR, [COSINE, {"max_error": 6000}], good, damaged)


def large_offset() -> Kind:
    """A forecast of the wind, and of the pressure in pascals, which varies by a few parts in ten thousand."""
    body = "wind = Identity(first) anomaly = Mul(second, reach) pressure = Add(anomaly, normal)"
    model = _two_heads("float[1, 8] wind, float[1, 8] pressure", body, (8, 8), reach=40.0, normal=101325.0)
    good = {"int8_weights": conversions.weight_only(model, 8), "int8_dynamic": conversions.int8_dynamic(model)}
    damaged = {
        "one_scale": graphs.one_scale(model, "pressure", 0, 101500),
        "signal_halved": graphs.scaled(model, "anomaly", 0.5),
        "noisy_pressure_head": graphs.noisy(model, 0.5, "second_head"),
    }
    return Kind(model, _rows(), HEAD_ERROR, [COSINE], good, damaged)
