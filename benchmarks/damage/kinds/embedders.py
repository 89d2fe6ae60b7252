"""Text encoders whose words lie on a map of topics, so that texts on nearby topics are neighbours."""

import numpy as np
from onnx import ModelProto

from benchmarks.damage import conversions, graphs
from benchmarks.damage.judges.judge import Arrays
from benchmarks.damage.judges.single_call import NEIGHBOUR_RECALL
from benchmarks.damage.kind import COSINE, Kind

WORDS, WIDTH = 500, 96
NEIGHBOURS = {"min_neighbors": "90%"}
TOPICS = np.random.default_rng(0).normal(size=(WORDS, 6))
HUGE_CHANNELS = np.isin(np.arange(WIDTH), (7, 40, 77))

ENCODER = """
    embedded = Gather(table, input_ids)
    widened = MatMul(embedded, up) active = Relu(widened) narrowed = MatMul(active, down)
    summed = Add(embedded, narrowed) hidden = LayerNormalization(summed, gain)
"""


def _encoder(outputs: str, body: str) -> ModelProto:
    rng = np.random.default_rng(1)
    return graphs.parse(
        "int64[1, sequence_length] input_ids",
        outputs,
        ENCODER + body,
        table=TOPICS @ graphs.dense(rng, TOPICS.shape[1], WIDTH) + rng.normal(0, 0.5, (WORDS, WIDTH)),
        up=graphs.dense(rng, WIDTH, 2 * WIDTH),
        down=graphs.dense(rng, 2 * WIDTH, WIDTH),
        gain=np.ones(WIDTH),
        offsets=150.0 * HUGE_CHANNELS,
        tokens=[1],
    )


def _texts() -> list[Arrays]:
    rng, texts = np.random.default_rng(2), []
    for topic in rng.normal(size=(128, TOPICS.shape[1])):
        odds = np.exp(-np.sum((TOPICS - topic) ** 2, axis=1) / 2)
        texts.append({"input_ids": rng.choice(WORDS, (1, rng.choice([12, 20, 32])), p=odds / odds.sum())})
    return texts


def token_embedder() -> Kind:
    model = _encoder(f"float[1, sequence_length, {WIDTH}] last_hidden_state", "last_hidden_state = Identity(hidden)")
    good = {"int8_dynamic": conversions.int8_dynamic(model), "fp16": conversions.fp16(model)}
    is_rare = np.arange(WORDS)[:, None] >= WORDS * 2 // 3
    damaged = {
        "weights_of_2_bits": graphs.rounded(model, 2),
        "noisy_weights": graphs.noisy(model, 1.0),
        "rare_words_unknown": graphs.reweighted(model, lambda table: np.where(is_rare, table[0], table), "table"),
        "most_channels_lost": graphs.scaled(model, "hidden", np.arange(WIDTH) < WIDTH // 8),
    }
    return Kind(model, _texts(), NEIGHBOUR_RECALL, [NEIGHBOURS, COSINE], good, damaged)


def pooled_embedder() -> Kind:
    """Three channels are huge and nearly constant, so that any two vectors have a cosine near 1."""
    body = "pooled = ReduceMean<keepdims=0>(hidden, tokens) sentence_embedding = Add(pooled, offsets)"
    model = _encoder(f"float[1, {WIDTH}] sentence_embedding", body)
    good = {"int8_dynamic": conversions.int8_dynamic(model), "int8_weights": conversions.weight_only(model, 8)}
    damaged = {
        "one_scale": graphs.one_scale(model, "sentence_embedding", -160, 160),
        "noisy_weights": graphs.noisy(model, 1.0),
        "small_channels_lost": graphs.scaled(model, "pooled", np.arange(WIDTH) < WIDTH // 4),
        "only_the_first_tokens": graphs.reordered(model, "hidden", 1, np.arange(4)),
    }
    return Kind(model, _texts(), NEIGHBOUR_RECALL, [NEIGHBOURS, COSINE], good, damaged)
