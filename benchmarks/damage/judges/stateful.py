"""The metrics of decoders and streams, whose outputs feed their next call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from benchmarks.damage.judges.judge import Arrays, Judge, Runner, runner

PROMPT_TOKENS, NEW_TOKENS = 16, 64


class Decoding:
    """One sequence and its cache."""

    def __init__(self, run: Runner, model: ModelProto) -> None:
        self.run, self.length = run, 0
        self.cache: Arrays = {}
        for each in model.graph.input:
            if each.name.startswith("past_key_values"):
                _, heads, _, size = (dim.dim_value for dim in each.type.tensor_type.shape.dim)
                self.cache[each.name] = np.zeros((1, heads, 0, size), np.float32)

    def next_logits(self, tokens: list[int]) -> NDArray[Any]:
        start, self.length = self.length, self.length + len(tokens)
        feed = {
            "input_ids": np.array([tokens]),
            "position_ids": np.arange(start, self.length)[None],
            "use_cache_branch": np.array([start > 0]),
        }
        outputs = self.run(feed | self.cache)
        self.cache = {name: outputs[name.replace("past_key_values", "present")] for name in self.cache}
        return np.asarray(outputs["logits"][0, -1])


def _token_agreement(original: ModelProto, variant: ModelProto, samples: list[Arrays]) -> float:
    """Both decode with their own caches along the original's greedy text, so that one near tie counts only once."""
    run_original, run_variant, agreeing = runner(original), runner(variant), 0
    for sample in samples:
        leader, follower = Decoding(run_original, original), Decoding(run_variant, variant)
        tokens = sample["input_ids"][0, :PROMPT_TOKENS].tolist()
        for _ in range(NEW_TOKENS):
            expected, found = (int(each.next_logits(tokens).argmax()) for each in (leader, follower))
            agreeing += expected == found
            tokens = [expected]
    return agreeing / (len(samples) * NEW_TOKENS)


def _streamed(model: ModelProto, recordings: list[Arrays]) -> NDArray[Any]:
    """The first output for every chunk. Each further input is a state, which the output `next_NAME` feeds."""
    run, answers = runner(model), []
    shapes = {each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in model.graph.input[1:]}
    for recording in recordings:
        state: Arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        for chunk in recording["chunk"]:
            outputs = run({"chunk": chunk} | state)
            state = {name: outputs[f"next_{name}"] for name in state}
            answers.append(outputs[model.graph.output[0].name])
    return np.array(answers)


def _decision_agreement(original: ModelProto, variant: ModelProto, recordings: list[Arrays]) -> float:
    return float(np.mean((_streamed(original, recordings) > 0.5) == (_streamed(variant, recordings) > 0.5)))


def _stream_error(original: ModelProto, variant: ModelProto, recordings: list[Arrays]) -> float:
    expected, found = _streamed(original, recordings), _streamed(variant, recordings)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


TOKEN_AGREEMENT = Judge("token agreement", _token_agreement, good=0.97, damaged=0.85)
DECISION_AGREEMENT = Judge("equal decisions", _decision_agreement, good=0.99, damaged=0.90)
STREAM_ERROR = Judge("stream error", _stream_error, good=0.03, damaged=0.25)
