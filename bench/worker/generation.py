"""Greedy decoding. deploy/session.py gets copies of these functions, so they use only their arguments and imports."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime as ort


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
    steps, shown, found = decoder_steps(sessions, calls, generation, feed, count), {0, 1, count // 2, count}, []
    logits = []
    for step in range(count + 1):
        token = text[:, [(start + step - 1) % text.shape[1]]] if step else None
        own = steps.send(token)[:, -1 if generation["encoder"] else 0 :].astype(np.float32)
        end = start + step
        found.append(_predictions(own, text[:, end - own.shape[1] + 1 : end + 1], step))
        if step in shown:
            logits.append(own[:, -1].copy())
    joined = {name: np.concatenate([each[name] for each in found], axis=-1) for name in found[0]}
    return {"logits": np.stack(logits, axis=1), **joined}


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
    cache, in_place, fixed = generation["cache"], generation["in_place"], dict(feed)
    tokens = feed["decoder_input_ids" if generation["encoder"] else "input_ids"]
    if generation["encoder"]:
        encoder = sessions[generation["encoder"]]
        binding, _ = bound_inputs(encoder, feed)
        binding.bind_output(encoder.get_outputs()[0].name, *device_of(calls[generation["encoder"]]))
        encoder.run_with_iobinding(binding)
        encoded = binding.get_outputs()
        fixed |= {"encoder_hidden_states": encoded[0], "encoder_attention_mask": feed.get("attention_mask")}
    (batch, length), seen, name = tokens.shape, 0, generation["first"]
    for past, own in cache.items():
        shape = [batch, own["heads"], (length + room) * in_place, own["size"]]
        empty = ort.OrtValue.ortvalue_from_shape_and_type
        fixed[past] = (
            empty(shape, np.dtype(own["dtype"]).type, *device_of(calls[name])) if in_place else np.zeros(shape)
        )
    binding, types = bound_inputs(sessions[name], fixed)
    made = [*cache]
    while True:
        positions = np.arange(seen, seen + tokens.shape[1])
        small = {
            "input_ids": tokens,
            "attention_mask": np.ones((batch, seen + len(positions)), bool),
            "position_ids": np.broadcast_to(positions, tokens.shape),
            "cache_position": positions,
            "use_cache_branch": np.array([seen > 0]),
        }
        for key in small.keys() & types.keys():
            binding.bind_cpu_input(key, small[key].astype(types[key], order="C"))
        binding.bind_output("logits")
        device = device_of(calls[name])
        for past in made:
            if in_place:
                binding.bind_ortvalue_output(cache[past]["output"], fixed[past])
            else:
                binding.bind_output(cache[past]["output"], *device)
        sessions[name].run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        tokens = yield logits.numpy()
        fed_back = {} if in_place else dict(zip(made, presents))
        if seen:
            for past, present in fed_back.items():
                binding.bind_ortvalue_input(past, present)
        else:
            name, made = generation["step"], [past for past, own in cache.items() if own["grows"]]
            binding, types = bound_inputs(sessions[name], fixed | fed_back)
        made, seen = [] if in_place and seen else made, seen + len(positions)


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
