"""Language models with one layer of attention and a KV cache. Their texts are drawn from the models themselves."""

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto

from benchmarks.damage import conversions, graphs
from benchmarks.damage.judges.judge import Arrays, runner
from benchmarks.damage.judges.stateful import NEW_TOKENS, PROMPT_TOKENS, TOKEN_AGREEMENT, Decoding
from benchmarks.damage.kind import COSINE, Kind

WORDS, CONTEXT, HEADS, HEAD_SIZE = 96, 256, 4, 16
WIDTH = HEADS * HEAD_SIZE
GENERATE = {"generate": {"prompt_tokens": PROMPT_TOKENS, "new_tokens": NEW_TOKENS}}
TOKENS = {"max_perplexity_rise": "2%", "min_top1": "90%"}
LOGITS = f"float[batch_size, sequence_length, {WORDS}]"

PROJECTION = """
    {0}_flat = MatMul(x, {0}_weight) {0}_split = Reshape({0}_flat, by_head)
    {0} = Transpose<perm=[0, 2, 1, 3]>({0}_split)
"""
LAYER = f"""
    positions = Identity(position_ids)
    embedded = Gather(table, input_ids) placed = Gather(places, positions) x = Add(embedded, placed)
    {"".join(map(PROJECTION.format, ("query", "key", "value")))}
    past_keys = Identity("past_key_values.0.key") past_values = Identity("past_key_values.0.value")
    keys = Concat<axis=2>(past_keys, key) values = Concat<axis=2>(past_values, value)
    "present.0.key" = Identity(keys) "present.0.value" = Identity(values)
    keys_shape = Shape(keys) total = Gather(keys_shape, two) key_positions = Range(zero, total, one)
    query_positions = Unsqueeze(position_ids, query_axes) unseen = Greater(key_positions, query_positions)
    turned = Transpose<perm=[0, 1, 3, 2]>(keys) affinity = MatMul(query, turned)
    masked = Where(unseen, never, affinity) attention = Softmax(masked) by_heads = MatMul(attention, values)
    by_tokens = Transpose<perm=[0, 2, 1, 3]>(by_heads) attended = Reshape(by_tokens, by_token)
    summed = Add(x, attended) hidden = LayerNormalization(summed, gain)
"""


def _decoder(head: str, more_inputs: str = "") -> ModelProto:
    rng = np.random.default_rng(0)
    weights: dict[str, ArrayLike] = {
        "table": rng.normal(0, 1, (WORDS, WIDTH)),
        "places": rng.normal(0, 0.7, (CONTEXT, WIDTH)),
        "query_weight": 0.4 * graphs.dense(rng, WIDTH, WIDTH),
        "key_weight": graphs.dense(rng, WIDTH, WIDTH),
        "value_weight": 1.5 * graphs.dense(rng, WIDTH, WIDTH),
        "gain": np.ones(WIDTH),
    }
    weights["head"] = weights["cached_head"] = 3 * graphs.dense(rng, WIDTH, WORDS)
    weights |= {"by_head": [0, 0, HEADS, HEAD_SIZE], "by_token": [0, 0, WIDTH], "query_axes": [1, 3]}
    weights |= {"zero": 0, "one": 1, "two": 2, "never": -1e4}
    inputs = [f"int64[batch_size, sequence_length] {name}" for name in ("input_ids", "position_ids")]
    outputs = [f"{LOGITS} logits"]
    for part in ("key", "value"):
        inputs.append(f'float[batch_size, {HEADS}, past_sequence_length, {HEAD_SIZE}] "past_key_values.0.{part}"')
        outputs.append(f'float[batch_size, {HEADS}, total_sequence_length, {HEAD_SIZE}] "present.0.{part}"')
    return graphs.parse(", ".join(inputs) + more_inputs, ", ".join(outputs), LAYER + head, **weights)


def _texts(model: ModelProto) -> list[Arrays]:
    rng, run, texts = np.random.default_rng(1), runner(model), []
    for first in range(64):
        decoding, tokens = Decoding(run, model), [first]
        while len(tokens) < PROMPT_TOKENS + NEW_TOKENS:
            # The largest logit after Gumbel noise is a draw from the softmax.
            tokens.append(int(np.argmax(decoding.next_logits(tokens[-1:]) + rng.gumbel(size=WORDS))))
        texts.append({"input_ids": np.array([tokens])})
    return texts


def decoder() -> Kind:
    model = _decoder("logits = MatMul(hidden, head)")
    good = {"int8_weights": conversions.weight_only(model, 8), "fp16": conversions.fp16(model)}
    coarse = "steps = Div(before, step) whole = Round(steps) after = Mul(whole, step)"
    last = PROMPT_TOKENS + NEW_TOKENS * 2 // 3
    damaged = {
        "weights_of_3_bits": graphs.rounded(model, 3),
        "keys_cached_in_few_bits": graphs.splice(model, "present.0.key", coarse, step=2.5),
        "cached_heads_mixed_up": graphs.reordered(model, "past_values", 1, [1, 0, 2, 3]),
        "late_positions_clamped": graphs.splice(model, "positions", "after = Min(before, last)", last=last),
    }
    return Kind(model, _texts(model), TOKEN_AGREEMENT, [TOKENS, COSINE], good, damaged, GENERATE)


def merged_decoder() -> Kind:
    """As in Optimum's merged decoders, the prompt and the cached steps take different branches."""
    head = f"""
        logits = If<
            then_branch = cached () => ({LOGITS} step_logits) {{ step_logits = MatMul(hidden, cached_head) }},
            else_branch = prompt () => ({LOGITS} prompt_logits) {{ prompt_logits = MatMul(hidden, head) }}
        >(use_cache_branch)"""
    model = _decoder(head, ", bool[1] use_cache_branch")
    good = {"weights_of_10_bits": graphs.rounded(model, 10), "int8_weights": conversions.weight_only(model, 8)}
    restarted = "after = Where(use_cache_branch, zero, before)"
    damaged = {
        "cached_branch_of_3_bits": graphs.rounded(model, 3, "cached_head"),
        "cached_steps_at_position_zero": graphs.splice(model, "positions", restarted),
        "cached_values_lost": graphs.scaled(model, "past_values", 0),
    }
    gates = [TOKENS, {"max_perplexity_rise": "2%"}]
    return Kind(model, _texts(model), TOKEN_AGREEMENT, gates, good, damaged, GENERATE)
