"""Decoders whose cache holds convolution or recurrent states, and those whose head leaves positions out."""

import runpy

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import bench
from bench.core.errors import BenchError
from bench.core.plan import Call
from bench.deploy.helpers import helpers_for, imports_for
from bench.worker import generation as loop
from tests.conftest import DEFAULTS
from tests.generation import decoders
from tests.generation.test_generation import ONE, SHORT, arrays, prepared

NAMES = {
    "onnxruntime-genai": ("past.0.conv", "past.0.recurrent"),
    "transformers.js": ("past_conv.0", "past_ssm.0"),
    "transformers.js, with linear attention": ("past_conv.0.key", "past_recurrent.0"),
    "transformers.js, beside the keys": ("past_key_values.0.conv_state", "past_key_values.0.shift_state"),
    "Optimum": ("cache_params.past.conv.0", "cache_params.past.ssm.0"),
}
CALLS = {"model": Call().model_dump()}


def logits_of(folder, tokens):
    """Of every position, from one call with an empty cache."""
    session, batch = ort.InferenceSession(folder / "model.onnx"), len(tokens)
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "num_logits_to_keep": np.array(0)}
    feed["position_ids"] = np.tile(np.arange(tokens.shape[1]), (3, batch, 1))
    sizes = {"batch_size": batch, "past_sequence_length": 0, "open": 1}
    for each in (each for each in session.get_inputs() if "past" in each.name):
        feed[each.name] = np.zeros([sizes.get(dim, dim) for dim in each.shape], np.float32)
    return session.run(["logits"], {each.name: feed[each.name] for each in session.get_inputs()})[0]


def plain_loop(folder, tokens, count):
    for _ in range(count):
        tokens = np.concatenate([tokens, logits_of(folder, tokens)[:, -1:].argmax(-1)], axis=1)
    return tokens[:, -count:]


def opened(folder, scenario, tmp_path, **generate):
    workload = prepared(scenario(model=folder, generate=SHORT | generate), tmp_path)[1].workload
    sessions = {"model": ort.InferenceSession(folder / "model.onnx")}
    return sessions, workload.generation, arrays(workload, workload.feeds[0])


@pytest.mark.parametrize(
    ("exporter", "attends"), [*((name, False) for name in NAMES), ("onnxruntime-genai", True), ("Optimum", True)]
)
def test_states_start_as_zeros_and_are_fed_back(exporter, attends, scenario, tmp_path):
    folder = decoders.stateful(tmp_path / "export", *NAMES[exporter], attends, sections=exporter == "onnxruntime-genai")
    sessions, generation, feed = opened(folder, scenario, tmp_path, batch=2)
    code, deployed = "greedy_tokens", {}
    helpers = "\n".join(helpers_for(code))
    exec("\n".join(["import onnxruntime as ort", *imports_for(helpers), helpers]), deployed)
    tokens = np.stack([*deployed[code](sessions, CALLS, generation.model_dump(), feed, 8)], axis=1)
    np.testing.assert_array_equal(tokens, plain_loop(folder, feed["input_ids"], 8))
    assert len(set(tokens[0])) > 2
    assert generation.in_place is attends
    assert generation.state_bytes == 3 * decoders.WIDTH * 4
    assert generation.bytes_per_token == (2 * decoders.WIDTH * 4 if attends else 0)


@pytest.mark.parametrize(("head", "attends"), [("whole", True), ("last", True), ("flat", False), ("asked", False)])
def test_every_token_of_a_text_is_scored_whatever_the_head_keeps(head, attends, scenario, tmp_path):
    folder = decoders.stateful(tmp_path / "export", attends=attends, head=head)
    sessions, generation, feed = opened(folder, scenario, tmp_path)
    found = loop.forced_outputs(sessions, CALLS, generation.model_dump(), feed)

    text = np.concatenate([feed["input_ids"], feed["continuation"]], axis=1)
    logits = logits_of(decoders.stateful(tmp_path / "whole", attends=attends), text)[0]
    losses = np.log(np.exp(logits).sum(-1))[:-1] - logits[np.arange(text.size - 1), text[0, 1:]]
    np.testing.assert_allclose(found["token_loss"][0], [*losses, np.nan], rtol=1e-3, atol=1e-4)
    assert found["top_token"][0].tolist() == logits.argmax(-1).tolist()
    assert found["token_step"].tolist() == [0] * 6 + [*range(1, 8)]
    # What is timed asks for the last logits alone.
    assert feed.get("num_logits_to_keep") == (1 if head == "asked" else None)


def test_a_pruned_head_is_stepped_through_only_the_end_of_a_long_prompt(scenario, tmp_path):
    folder = decoders.stateful(tmp_path / "export", head="last")
    sessions, generation, feed = opened(folder, scenario, tmp_path, prompt_tokens=400)
    found = loop.forced_outputs(sessions, CALLS, generation.model_dump(), feed)
    logits = logits_of(decoders.stateful(tmp_path / "whole"), feed["input_ids"])
    np.testing.assert_allclose(found["top_logit"][0, found["token_step"] == 0], logits[0, -257:].max(-1), atol=1e-3)


def test_a_state_whose_size_is_nowhere_given_is_named(scenario, tmp_path):
    path = decoders.stateful(tmp_path / "export") / "model.onnx"
    model = onnx.load(path)
    model.graph.output[2].type.tensor_type.shape.dim[2].dim_param = "open"
    onnx.save(model, path)
    with pytest.raises(BenchError, match=r"sizes of the state 'past_ssm\.0'"):
        prepared(scenario(model=path, generate=SHORT), tmp_path)


@pytest.mark.slow
def test_a_run_of_a_decoder_without_attention_deploys_its_loop(scenario, tmp_path):
    folder = decoders.stateful(tmp_path / "export", head="asked")
    path = scenario(model=folder, generate=SHORT, search=DEFAULTS | {"intra_threads": 1}, **ONE)
    run = bench.run(path, out=tmp_path / "out")
    deployed = runpy.run_path(run.run_dir / "deploy" / "session.py")
    feed = arrays(run.workload, run.workload.feeds[0])
    tokens = np.stack([*deployed["generate"](deployed["create_sessions"](), feed, 5)], axis=1)
    np.testing.assert_array_equal(tokens, plain_loop(folder, feed["input_ids"], 5))
    assert "The cache is a state of 0.768 kB, which does not grow." in (run.run_dir / "report.html").read_text()
