"""The commented scenario that `bench init` writes."""

import json
import re

import numpy as np

from bench.scenario.model import Model
from bench.scenario.schema import Input, Scenario
from bench.scenario.shapes import size_inputs
from bench.scenario.state import has_state
from bench.scenario.values import generate, length_for

CHOICES = """
# data: samples/              # real samples in place of generated ones: images, audio, a table, text or arrays

objective: latency_p50        # or latency_p95, latency_p99, throughput, cpu_time, memory, startup
# constraints: {latency_p99: 25ms, memory: 500MB}
# load: {rate: 20}            # Poisson arrivals per second, or {clients: 4}

# baseline: {intra_threads: 4}   # what you deploy today; the default is ORT's defaults on the CPU
# search:                        # a value fixes an option, a list limits it
#   provider: [cpu, openvino]
#   intra_threads: [0, 1, 2]
"""


GENERATION = """
generate:
  {}prompt_tokens: 128        # or a list, such as [32, 512]
  new_tokens: 32

# data: prompts.txt           # real prompts, one on each line, or a table, or audio
# accuracy: {{max_perplexity_rise: 2%, min_top1: 85%}}   # allows quantized weights

objective: time_per_token     # or time_to_first_token, tokens_per_s, latency_p50, memory
# constraints: {{time_to_first_token: 500ms}}
"""
STREAM = """
# This model has a state. With these keys it is fed back, and a chunk arrives at every interval:
# stream: {every: 32ms}
# load: {streams: 10}"""


def generation_text(name: str, location: str, scenario: Scenario, takes_tokens: bool, budget: str) -> str:
    body = GENERATION.format("" if takes_tokens else "# ")
    return "\n".join([*_head(name, location, scenario), body, f"budget: {budget}", ""])


def _head(name: str, location: str, scenario: Scenario) -> list[str]:
    revision = [f"revision: {quoted(scenario.revision)}"] if scenario.revision else []
    return ["version: 1", f"name: {quoted(name)}", f"model: {quoted(location)}", *revision]


def scenario_text(name: str, location: str, scenario: Scenario, model: Model, budget: str) -> str:
    inputs = [entry for entry in model.inputs if entry.kind != "optional"]
    given = {name: spec.shape for name, spec in scenario.inputs.items() if spec.shape is not None}
    sizes = size_inputs(inputs, scenario.dims, given)
    guessed = "  # a guess: set the size that you use"

    lines = _head(name, location, scenario)
    named = {dim for entry in inputs if entry.name not in given for dim in entry.dims or ()}
    lines += ["", "dims:"] if named & sizes.dims.keys() else []
    for dim, size in sizes.dims.items():
        if dim in named:
            lines.append(f"  {quoted(dim)}: {size}{guessed if f'--dim {dim}=N' in sizes.guesses else ''}")

    lines += ["", "inputs:  # each takes shape, and one of value, range and file"]
    for entry in inputs:
        spec, shape = scenario.inputs.get(entry.name, Input()), sizes.shapes[entry.name]
        array, words = generate(entry, shape, spec, length_for(entry, sizes.shapes), np.random.default_rng(0))
        fields = [f"shape: {list(shape)}"] if entry.name in given or None in (entry.dims or ()) else []
        if spec.value:
            fields.append(f"value: {json.dumps(spec.value if len(spec.value) > 1 else spec.value[0])}")
        note = f"{array.dtype.name} {list(shape)}, {' '.join(words.split())}"
        warning = "; the shape is a guess" if f"--shape {entry.name}=..." in sizes.guesses else ""
        lines.append(f"  {quoted(entry.name)}: {{{', '.join(fields)}}}  # {note}{warning}")
    if has_state(model):
        lines.append(STREAM)
    return "\n".join([*lines, CHOICES, f"budget: {budget}", ""])


def quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./-]*(://[\w./-]+)?", text) and text.lower() not in ("true", "false", "null")
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())
