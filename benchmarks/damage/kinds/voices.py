"""A voice that draws random numbers as VITS does, so that no two calls give the same waveform."""

import numpy as np

from benchmarks.damage import conversions, graphs
from benchmarks.damage.judges.single_call import WAVEFORM_ERROR
from benchmarks.damage.kind import COSINE, Kind

PHONEMES, LENGTH, WIDTH, FRAME = 40, 24, 32, 64
VOICE = """
    prior = Gather(table, input_ids) noise = RandomNormalLike(prior)
    variation = Mul(noise, noise_scale) latent = Add(prior, variation)
    summed = MatMul(latent, flow) amplitudes = Tanh(summed)
    frames = MatMul(amplitudes, harmonics) waveform = Reshape(frames, one_row)
"""


def voice() -> Kind:
    rng = np.random.default_rng(0)
    model = graphs.parse(
        f"int64[1, {LENGTH}] input_ids",
        f"float[1, {LENGTH * FRAME}] waveform",
        VOICE,
        table=rng.normal(size=(PHONEMES, WIDTH)),
        flow=graphs.dense(rng, WIDTH, WIDTH),
        harmonics=np.sin(np.outer(np.arange(1, WIDTH + 1), np.arange(FRAME)) * np.pi / FRAME) / 10,
        noise_scale=0.667,
        one_row=[1, -1],
    )
    samples = [{"input_ids": row} for row in rng.integers(PHONEMES, size=(64, 1, LENGTH))]
    good = {"int8_dynamic": conversions.int8_dynamic(model), "newer_opset": conversions.newer_opset(model)}
    damaged = {
        "weights_of_2_bits": graphs.rounded(model, 2),
        "clipped_waveform": graphs.clipped(model, "waveform", 0.15),
        "high_harmonics_lost": graphs.scaled(model, "amplitudes", np.arange(WIDTH) < WIDTH // 2),
        "noise_doubled": graphs.scaled(model, "variation", 2),
    }
    return Kind(model, samples, WAVEFORM_ERROR, [COSINE], good, damaged)
