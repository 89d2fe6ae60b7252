"""The commented scenario that `bench init` writes."""

import json
import re

import numpy as np

from bench.scenario.model import Model
from bench.scenario.schema import Input, Scenario
from bench.scenario.shapes import size_inputs
from bench.scenario.values import generate, length_for

CHOICES = """
# data: samples/              # real samples in place of generated ones: one .npz each

objective: latency_p50        # or latency_p95, latency_p99, throughput, cpu_time, memory, startup
# constraints: {latency_p99: 25ms, memory: 500MB}
# load: {rate: 20}            # Poisson arrivals per second, or {clients: 4}

# baseline: {intra_threads: 4}   # what you deploy today; the default is ORT's defaults on the CPU
# search:                        # a value fixes an option, a list limits it
#   provider: [cpu, openvino]
#   intra_threads: [0, 1, 2]
"""


def scenario_text(name: str, location: str, scenario: Scenario, model: Model, budget: str) -> str:
    inputs = [entry for entry in model.inputs if entry.kind != "optional"]
    given = {name: spec.shape for name, spec in scenario.inputs.items() if spec.shape is not None}
    sizes = size_inputs(inputs, scenario.dims, given)
    guessed = "  # a guess: set the size that you use"

    lines = ["version: 1", f"name: {quoted(name)}", f"model: {quoted(location)}"]
    if scenario.revision:
        lines.append(f"revision: {quoted(scenario.revision)}")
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
        fields += [f"value: {json.dumps(spec.value if spec.value[1:] else spec.value[0])}"] if spec.value else []
        note = f"{array.dtype.name} {list(shape)}, {' '.join(words.split())}"
        warning = "; the shape is a guess" if f"--shape {entry.name}=..." in sizes.guesses else ""
        lines.append(f"  {quoted(entry.name)}: {{{', '.join(fields)}}}  # {note}{warning}")
    return "\n".join([*lines, CHOICES, f"budget: {budget}", ""])


def quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./-]*(://[\w./-]+)?", text) and text.lower() not in ("true", "false", "null")
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())
