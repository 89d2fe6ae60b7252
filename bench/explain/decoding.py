"""What a generation writes, and how much of the machine's memory bandwidth its decoding uses."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.result import Decoding, Measured
from bench.data.texts import open_tokenizer
from bench.execution.candidate import Candidate
from bench.execution.launcher import Launcher
from bench.execution.replicas import Replicas
from bench.graph.weights import bytes_read
from bench.prepare.model import PreparedModel
from bench.scenario.model import parse_model
from bench.variants.stages import file_of

# The end of the prompt that is shown, in tokens.
SHOWN_PROMPT = 24
# More than any processor's caches hold, so that a larger read would be no slower.
MOST_READ_BYTES = 2_000_000_000


def describe_decoding(
    launcher: Launcher, shown: Measured, original: Candidate, prepared: PreparedModel, tokenizer: Path | None
) -> Decoding:
    """Raises WorkerFailure."""
    workload, plan = prepared.workload, shown.plan
    own, per_token = workload.generation, shown.metrics.of(Metric.TIME_PER_TOKEN)
    assert own
    # A timed prompt fits the context with all its new tokens.
    feed, read_mb, speed = workload.feeds[0], _read_mb(shown, prepared), None
    with launcher.launch(Candidate(shown.name, plan, workload).alone()) as replicas:
        tokens = _generated(replicas, feed)
        if per_token and plan.launch.device.kind == "cpu":
            size, threads = (
                min(MOST_READ_BYTES, int(1e6 * read_mb)),
                len(plan.launch.replicas[0].cpus or launcher.machine.allowed),
            )
            speed = replicas.ask_all("bandwidth", size=max(size, threads), threads=threads)[0]["bytes_per_s"] / 1e9
    decode, original_text = _decoder(tokenizer), None
    if plan.lossy:
        with launcher.launch(original.alone()) as replicas:
            original_text = decode(_generated(replicas, feed))
    with np.load(feed) as archive:
        prompt = dict(zip(workload.input_names, archive.values(), strict=False)).get("input_ids", np.empty((1, 0)))
    return Decoding(
        prompt=decode(prompt[0, -SHOWN_PROMPT:].tolist()),
        text=decode(tokens),
        original_text=original_text,
        cache_mb_per_token=own.bytes_per_token / 1e6,
        state_mb=own.state_bytes / 1e6,
        read_mb_per_token=read_mb,
        bandwidth_gb_per_s=speed,
        bandwidth_share=read_mb / per_token.value / speed if speed and per_token else None,
    )


def _generated(replicas: Replicas, feed: str) -> list[int]:
    replicas.await_ready()
    replicas.load()
    replicas.first_call()
    return replicas.generated(feed)


def _decoder(tokenizer: Path | None) -> Callable[[Sequence[int]], str]:
    """Without the library or the file, tokens are shown as their numbers."""
    with suppress(BenchError):
        if tokenizer:
            return partial(open_tokenizer(tokenizer).decode, skip_special_tokens=False)
    return lambda tokens: " ".join(map(str, tokens))


def _read_mb(shown: Measured, prepared: PreparedModel) -> float:
    """For each step: the weights, and the cache as it is halfway through the average request."""
    workload, own = prepared.workload, prepared.workload.generation
    assert own
    files = [file_of(stage) for stage in shown.plan.parts[own.step].variant if stage.kind != "format"]
    lengths = [
        next((note.shape[1] for note in shape.inputs if note.name == "input_ids" and not own.encoder), 0)
        for shape in workload.shapes
    ]
    tokens = np.average(lengths, weights=workload.weights) + own.new_tokens / 2
    cache_bytes = (tokens * own.bytes_per_token + own.state_bytes) * max(1.0, workload.items)
    graph = parse_model(files[-1] if files else prepared.models[own.step].path).graph
    return float(bytes_read(graph) + cache_bytes) / 1e6
