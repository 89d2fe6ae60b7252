"""Greedy decoding in one of four ways: `decoding.py WAY FOLDER`.

For each line with a prompt's tokens, it prints the new tokens and the time of each after the first, in ms.
"""

import json
import os
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

NEW_TOKENS = 32
Note = Callable[[int], None]
Decode = Callable[[Any, Note], None]


def deployed(folder: Path) -> Decode:
    """The function that bench times, as its deploy folder holds it."""
    module = runpy.run_path(str(folder / "session.py"))
    sessions = module["create_sessions"]()

    def decode(prompt: Any, note: Note) -> None:
        for tokens in module["generate"](sessions, {"input_ids": prompt}, NEW_TOKENS):
            note(int(tokens[0]))

    return decode


def plain(folder: Path) -> Decode:
    import onnxruntime as ort

    session = ort.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    pasts = [name for name in names if name.startswith("past")]
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]

    def decode(prompt: Any, note: Note) -> None:
        tokens, cache = prompt, [np.zeros((1, 3, 0, 64), np.float32)] * len(pasts)
        for _ in range(NEW_TOKENS):
            seen, total = cache[0].shape[2], cache[0].shape[2] + tokens.size
            feed = {"input_ids": tokens, "attention_mask": np.ones((1, total), np.int64)}
            feed |= {"position_ids": np.arange(seen, total)[None]} | dict(zip(pasts, cache, strict=True))
            logits, *cache = session.run(outputs, {name: feed[name] for name in names})
            tokens = logits[:, -1:].argmax(-1)
            note(tokens.item())

    return decode


def optimum(folder: Path) -> Decode:
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM

    torch.set_num_threads(1)  # Or its idle threads would slow ORT's.
    model = ORTModelForCausalLM.from_pretrained(folder)

    def decode(prompt: Any, note: Note) -> None:
        def never_stop(tokens: Any, scores: Any) -> Any:
            note(int(tokens[0, -1]))
            return torch.zeros(1, dtype=torch.bool)

        ids = torch.from_numpy(prompt)
        settings = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": -1}
        model.generate(ids, attention_mask=torch.ones_like(ids), stopping_criteria=[never_stop], **settings)

    return decode


def genai(folder: Path) -> Decode:
    import onnxruntime_genai as og

    config = og.Config(str(folder))
    # Its default is half of the CPUs.
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": os.cpu_count()}}}}))
    model = og.Model(config)

    def decode(prompt: Any, note: Note) -> None:
        settings, length = og.GeneratorParams(model), prompt.size + NEW_TOKENS
        settings.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator = og.Generator(model, settings)
        generator.append_tokens(prompt.astype(np.int32))
        for _ in range(NEW_TOKENS):
            generator.generate_next_token()
            note(int(generator.get_next_tokens()[0]))

    return decode


def serve(decode: Decode) -> None:
    made: list[tuple[int, float]] = []
    for line in sys.stdin:
        made.clear()
        decode(np.array([json.loads(line)]), lambda token: made.append((token, time.perf_counter())))
        each_ms = 1e3 * (made[-1][1] - made[0][1]) / (len(made) - 1)
        print(json.dumps([[token for token, _ in made], each_ms]), flush=True)


serve(globals()[sys.argv[1]](Path(sys.argv[2])))
