"""What a generation writes, and how much of the machine's memory bandwidth its decoding uses."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from bench.core.candidate import Candidate
from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.outputs import read_feed
from bench.core.plan import Plan
from bench.core.result import Decoding, Measured
from bench.core.task import GENERATED
from bench.core.variant import file_of
from bench.core.workload import Workload
from bench.requests.samples.model_files import ModelFiles
from bench.scenario.decoders import DecoderLoop
from bench.scenario.model import Model, parse_model
from bench.scenario.tokenizer import open_tokenizer
from bench.scenario.weights import bytes_read
from bench.targets.launcher import Launcher
from bench.worker.protocol import Bandwidth

# The end of the prompt that is shown, in tokens.
SHOWN_PROMPT = 24
# More than any processor's caches hold, so that a larger read would be no slower.
MOST_READ_BYTES = 2_000_000_000


def describe_decoding(
    launcher: Launcher,
    workload: Workload,
    loop: DecoderLoop,
    shown: Measured,
    original: Candidate,
    files: ModelFiles,
    models: Mapping[str, Model],
) -> Decoding:
    """Raises WorkerFailure."""
    plan, per_token = shown.plan, shown.metrics.of(Metric.TIME_PER_TOKEN)
    # A timed prompt fits the context with all its new tokens.
    request = workload.request(workload.feeds[0])
    request = request.replace(settings=request.settings | {"with_predictions": False, "with_tokens": True})
    read_mb, speed = _read_mb(workload, loop, plan, models), None
    with launcher.started(Candidate(shown.name, plan, workload).alone()) as replicas:
        tokens = replicas.outputs_of(request)[GENERATED][0].tolist()
        if per_token and plan.launch.device.kind == "cpu":
            threads = len(plan.launch.replicas[0].cpus or launcher.machine.allowed)
            size = max(threads, min(MOST_READ_BYTES, int(1e6 * read_mb)))
            speed = replicas.ask("bandwidth", Bandwidth, size=size, threads=threads)["bytes_per_s"] / 1e9
    named = files.source.scenario.tokenizer
    decode, original_text = _decoder(files.fetch(named) if named else None), None
    if plan.lossy:
        with launcher.started(original.alone()) as replicas:
            original_text = decode(replicas.outputs_of(request)[GENERATED][0].tolist())
    prompt = read_feed(request.calls[0]).get("input_ids", np.empty((1, 0)))
    return Decoding(
        prompt=decode(prompt[0, -SHOWN_PROMPT:].tolist()),
        text=decode(tokens),
        original_text=original_text,
        cache_mb_per_token=loop.bytes_per_token / 1e6,
        state_mb=loop.state_bytes / 1e6,
        read_mb_per_token=read_mb,
        bandwidth_gb_per_s=speed,
        bandwidth_share=read_mb / per_token.value / speed if speed and per_token else None,
    )


def _decoder(tokenizer: Path | None) -> Callable[[Sequence[int]], str]:
    """Without the library or the file, tokens are shown as their numbers."""
    with suppress(BenchError):
        if tokenizer:
            return partial(open_tokenizer(tokenizer).decode, skip_special_tokens=False)
    return lambda tokens: " ".join(map(str, tokens))


def _read_mb(workload: Workload, loop: DecoderLoop, plan: Plan, models: Mapping[str, Model]) -> float:
    """For each step: the weights, and the cache as it is halfway through the average request."""
    files = [file_of(stage) for stage in plan.sessions[loop.step].variant if stage.kind != "format"]
    lengths = [
        next((note.shape[1] for note in shape.inputs if note.name == "input_ids" and not loop.encoder), 0)
        for shape in workload.shapes
    ]
    tokens = np.average(lengths, weights=workload.weights) + loop.new_tokens / 2
    cache_bytes = (tokens * loop.bytes_per_token + loop.state_bytes) * max(1.0, workload.items)
    graph = parse_model(files[-1] if files else models[loop.step].path).graph
    return float(bytes_read(graph) + cache_bytes) / 1e6
