"""Models that carry a state through long recordings, in which bursts of speech lie over noise that grows."""

import numpy as np

from benchmarks.damage import conversions, graphs
from benchmarks.damage.judges.judge import Arrays
from benchmarks.damage.judges.stateful import DECISION_AGREEMENT, STREAM_ERROR
from benchmarks.damage.kind import COSINE, Kind

CHUNKS, BANDS, WIDTH = 3200, 32, 64
CHUNK = f"float[1, {BANDS}] chunk"


def _recordings() -> list[Arrays]:
    """A chunk holds the log energy of each band. The noise is steady for the first half."""
    rng, recordings = np.random.default_rng(0), []
    noise = 1 + 1.5 * np.clip(np.linspace(-1, 1, CHUNKS), 0, None)[:, None]
    for _ in range(4):
        speaking = np.repeat(rng.random(CHUNKS // 20) < 0.4, 20)[:, None]
        bands = noise + speaking * rng.uniform(0.5, 1.5, (CHUNKS, BANDS)) + rng.normal(0, 0.3, (CHUNKS, BANDS))
        recordings.append({"chunk": bands[:, None].astype(np.float32)})
    return recordings


def voice_activity() -> Kind:
    """It hears speech where the energy is above its slow average, which is the state."""
    body = """
        energy = MatMul(chunk, filters) excess = Sub(energy, floor)
        nudge = Mul(excess, rate) next_floor = Add(floor, nudge)
        evidence = MatMul(excess, votes) logit = Sub(evidence, threshold) speech = Sigmoid(logit)"""
    rng, state = np.random.default_rng(1), f"float[1, {WIDTH}]"
    model = graphs.parse(
        f"{CHUNK}, {state} floor",
        f"float[1, 1] speech, {state} next_floor",
        body,
        filters=rng.dirichlet(np.full(BANDS, 0.3), WIDTH).T,
        votes=8 * rng.dirichlet(np.full(WIDTH, 5.0))[:, None],
        rate=0.01,
        threshold=1.0,
    )
    good = {"int8_weights": conversions.weight_only(model, 8), "fp16": conversions.fp16(model)}
    damaged = {
        "state_clipped_late": graphs.clipped(model, "next_floor", 1.7),
        "state_in_8_bits": graphs.one_scale(model, "next_floor", 0, 8),
        "state_leaks": graphs.scaled(model, "next_floor", 0.996),
        "lowered_scores": graphs.scaled(model, "speech", 0.5),
    }
    stream = {"stream": {"state": {"floor": "next_floor"}}}
    return Kind(model, _recordings(), DECISION_AGREEMENT, [{"max_error": 0.1}, COSINE], good, damaged, stream)


def enhancer() -> Kind:
    """It subtracts the mean of all chunks so far, as cumulative normalization does. The state is a sum and a count."""
    body = """
        features = MatMul(chunk, analysis) next_total = Add(total, features) next_count = Add(count, one)
        mean = Div(total, next_count) centred = Sub(features, mean) enhanced = MatMul(centred, synthesis)"""
    rng, state = np.random.default_rng(2), f"float[1, {WIDTH}]"
    model = graphs.parse(
        f"{CHUNK}, {state} total, float[1, 1] count",
        f"float[1, {BANDS}] enhanced, {state} next_total, float[1, 1] next_count",
        body,
        analysis=graphs.dense(rng, BANDS, WIDTH),
        synthesis=graphs.dense(rng, WIDTH, BANDS),
        one=1.0,
    )
    good = {"int8_weights": conversions.weight_only(model, 8), "newer_opset": conversions.newer_opset(model)}
    damaged = {
        # In fp16, 2,048 plus 1 is 2,048.
        "count_in_fp16": graphs.through_fp16(model, "next_count"),
        "sum_drifts": graphs.scaled(model, "next_total", 1.0002),
        "sum_saturates": graphs.clipped(model, "next_total", 2000),
    }
    stream = {"stream": {"state": {"total": "next_total", "count": "next_count"}}}
    return Kind(model, _recordings(), STREAM_ERROR, [COSINE], good, damaged, stream)
