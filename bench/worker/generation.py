"""Greedy decoding. deploy/session.py gets copies of these functions, so they use only their arguments and imports."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from .caller import Loop

# These two are for scoring, which is not copied. An input of such a name asks for all logits with 0.
LOGITS_TO_KEEP = {"num_logits_to_keep", "logits_to_keep"}
# As many as a text that is scored has. Of a longer prompt, a pruned head is asked only for the last.
MOST_STEPPED_TOKENS = 256


class GenerationLoop(Loop):
    """The one call of a request gives the prompt."""

    def bind(self, request: dict[str, Any], feeds: list[dict[str, Any]]) -> Callable[[], Any]:
        return partial(self._generate, request["settings"], feeds[0])

    def outputs(self, request: dict[str, Any], feeds: list[dict[str, Any]]) -> dict[str, Any]:
        settings, arrays = request["settings"], {}
        given = self.caller.sessions, self.caller.calls, settings, feeds[0]
        if settings["with_predictions"]:
            arrays = forced_outputs(*given)
        if settings["with_tokens"]:
            arrays["generated"] = np.stack([*greedy_tokens(*given, settings["new_tokens"])], axis=1)
        return arrays

    def _generate(self, settings: dict[str, Any], feed: dict[str, Any]) -> Any:
        caller, tokens, moments = self.caller, [], []
        with caller.lock:
            for token in greedy_tokens(caller.sessions, caller.calls, settings, feed, settings["new_tokens"]):
                moments.append(time.perf_counter_ns())
                tokens.append(token)
        caller.token_ns.append(moments)
        return np.stack(tokens, axis=1)


def greedy_tokens(
    sessions: dict[str, Any], calls: dict[str, Any], generation: dict[str, Any], feed: dict[str, Any], count: int
) -> Any:
    """Yields `count` arrays, each with the next token of every sequence."""
    steps, tokens = decoder_steps(sessions, calls, generation, feed, count - 1), None
    for _ in range(count):
        tokens = steps.send(tokens)[:, -1:].argmax(-1)
        yield tokens[:, 0]


def forced_outputs(
    sessions: dict[str, Any], calls: dict[str, Any], generation: dict[str, Any], feed: dict[str, Any]
) -> dict[str, Any]:
    """What the model predicts along the prompt and its `continuation`. A near tie cannot send two Plans apart.

    A decoder makes at least as many steps as are timed. Where its text ends sooner, it is given that text again.
    """
    forced, prompt = feed["continuation"], feed["decoder_input_ids" if generation["encoder"] else "input_ids"]
    text, start = np.concatenate([prompt, forced], axis=1), prompt.shape[1]
    count = forced.shape[1] if generation["encoder"] else max(forced.shape[1], generation["new_tokens"] - 1)
    if not generation["encoder"]:
        feed = feed | {name: np.zeros_like(feed[name]) for name in feed.keys() & LOGITS_TO_KEEP}
    steps, shown, found = decoder_steps(sessions, calls, generation, feed, count), {0, 1, count // 2, count}, []
    logits = []
    for step in range(count + 1):
        token = text[:, [(start + step - 1) % text.shape[1]]] if step else None
        own = steps.send(token)[:, -1 if generation["encoder"] else 0 :].astype(np.float32)
        end = start + step
        if not (step or generation["encoder"]) and own.shape[1] < start:
            found += _along_the_prompt(sessions, calls, generation, feed, start - own.shape[1])
        found.append(_predictions(own, text[:, end - own.shape[1] + 1 : end + 1], step))
        if step in shown:
            logits.append(own[:, -1].copy())
    joined = {name: np.concatenate([each[name] for each in found], axis=-1) for name in found[0]}
    return {"logits": np.stack(logits, axis=1), **joined}


def _along_the_prompt(
    sessions: dict[str, Any], calls: dict[str, Any], generation: dict[str, Any], feed: dict[str, Any], count: int
) -> list[dict[str, Any]]:
    """The predictions at the first `count` positions, for a head that leaves them out. Each takes a call."""
    prompt = feed["input_ids"]
    first = max(0, count - max(MOST_STEPPED_TOKENS, generation["new_tokens"]))
    steps = decoder_steps(sessions, calls, generation, feed | {"input_ids": prompt[:, : first + 1]}, count - first - 1)
    found = []
    for position in range(first, count):
        logits = steps.send(prompt[:, [position]] if position > first else None)
        found.append(_predictions(logits[:, -1:].astype(np.float32), prompt[:, [position + 1]], 0))
    return found


def _predictions(logits: Any, truth: Any, step: int) -> dict[str, Any]:
    """`truth` has the next token of as many of the positions as have one."""
    top, known = logits.max(axis=-1), truth.shape[1]
    shifted, loss = logits[:, :known] - top[:, :known, None], np.full(top.shape, np.nan, np.float32)
    loss[:, :known] = np.log(np.exp(shifted).sum(axis=-1)) - np.take_along_axis(shifted, truth[..., None], -1)[..., 0]
    steps = np.full(top.shape[1], step)
    return {"top_token": logits.argmax(-1), "top_logit": top, "token_loss": loss, "token_step": steps}


def decoder_steps(
    sessions: dict[str, Any], calls: dict[str, Any], generation: dict[str, Any], feed: dict[str, Any], room: int
) -> Any:
    """Yields the logits of the prompt, and then of each token that it is sent, up to `room`. Each lasts until the next.

    The cache is bound where ORT put it, so that it is never copied.
    """
    cache, fixed = generation["cache"], dict(feed)
    tokens = feed["decoder_input_ids" if generation["encoder"] else "input_ids"]
    if generation["encoder"]:
        encoder = sessions[generation["encoder"]]
        binding, _ = bound_inputs(encoder, feed)
        binding.bind_output(encoder.get_outputs()[0].name, *device_of(calls[generation["encoder"]]))
        encoder.run_with_iobinding(binding)
        encoded = binding.get_outputs()
        fixed |= {"encoder_hidden_states": encoded[0], "encoder_attention_mask": feed.get("attention_mask")}
    (batch, length), seen, name = tokens.shape, 0, generation["first"]
    shared = [past for past, own in cache.items() if generation["in_place"] and "tokens" in own["shape"]]
    for past, own in cache.items():
        sizes = {"batch": batch, "tokens": length + room if past in shared else 0}
        shape, dtype = [sizes.get(axis, axis) for axis in own["shape"]], np.dtype(own["dtype"]).type
        if past in shared:
            fixed[past] = ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype, *device_of(calls[name]))
        else:
            fixed[past] = np.zeros(shape, dtype)
    binding, types = bound_inputs(sessions[name], fixed)
    made, unbound = [past for past in cache if past not in shared], shared
    while True:
        small = step_inputs(generation, tokens, seen)
        for key in small.keys() & types.keys():
            binding.bind_cpu_input(key, small[key].astype(types[key], order="C"))
        binding.bind_output("logits")
        for past in made:
            binding.bind_output(cache[past]["output"], *device_of(calls[name]))
        for past in unbound:
            binding.bind_ortvalue_output(cache[past]["output"], fixed[past])
        sessions[name].run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        is_first, seen = not seen, seen + tokens.shape[1]
        # A head that is pruned to the last position may have no axis for it.
        tokens = yield logits.numpy().reshape(batch, -1, logits.shape()[-1])
        if is_first:
            name = generation["step"]
            binding, types = bound_inputs(sessions[name], fixed | dict(zip(made, presents)))
            made, unbound = ([past for past in own if not cache[past]["is_constant"]] for own in (made, shared))
            continue
        unbound = []
        for past, present in zip(made, presents):
            binding.bind_ortvalue_input(past, present)


def step_inputs(generation: dict[str, Any], tokens: Any, seen: int) -> dict[str, Any]:
    """All that a decoder may take beside its cache, for tokens that follow `seen` others."""
    batch, count = tokens.shape
    positions = np.arange(seen, seen + count)
    return {
        "input_ids": tokens,
        "attention_mask": np.ones((batch, seen + count if generation["masks_past"] else count), bool),
        "position_ids": np.broadcast_to(positions, (*generation["position_axes"], batch, count)),
        "cache_position": positions,
        "use_cache_branch": np.array([seen > 0]),
    }


def bound_inputs(session: Any, values: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """A binding with those of the values that the session takes, and the numpy type of each of its inputs."""
    binding = session.io_binding()
    types = {each.name: each.type.replace("(float)", "(float32)")[len("tensor(") : -1] for each in session.get_inputs()}
    for name in values.keys() & types.keys():
        if isinstance(values[name], ort.OrtValue):
            binding.bind_ortvalue_input(name, values[name])
        else:
            binding.bind_cpu_input(name, np.asarray(values[name], types[name], order="C"))
    return binding, types


def device_of(call: dict[str, Any]) -> tuple[str, int]:
    return call["device_type"], call["device_id"]
