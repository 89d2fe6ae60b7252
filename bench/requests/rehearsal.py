"""Ask the original model for what its requests depend on. `bench.requests.rehearsal_server` runs it, on the CPU."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure, gist
from bench.core.outputs import read_arrays
from bench.core.progress import Progress
from bench.core.request import SessionCall
from bench.core.workload import Workload
from bench.requests.stream_states import Course
from bench.scenario.decoder_config import UNKNOWN_LANGUAGE
from bench.scenario.model import Model
from bench.targets.connection import BUILD_TIMEOUT_S
from bench.targets.local_worker import LocalWorker

# A worker holds the old state, the new one, and what the model computes from them.
MOST_STATE_SHARE = 1 / 8
Json = dict[str, Any]


@contextmanager
def _original(models: Mapping[str, Model]) -> Iterator[LocalWorker]:
    paths = {name: str(model.path) for name, model in models.items()}
    libraries = [library for model in models.values() for library in model.custom_ops]
    with LocalWorker(sys.executable, serve="bench.requests.rehearsal_server") as process:
        process.ask("load", Json, BUILD_TIMEOUT_S, models=paths, custom_ops=libraries)
        yield process


def detect_languages(models: Mapping[str, Model], workload: Workload, languages: list[int], progress: Progress) -> None:
    """Write the language token that Whisper finds likeliest into the start tokens of each request that lacks one."""
    if "decoder_input_ids" not in workload.input_names:
        return
    place = workload.input_names.index("decoder_input_ids")
    files = dict.fromkeys([*workload.feeds, *workload.scored_feeds])
    undecided = [file for file in files if UNKNOWN_LANGUAGE in read_arrays(file)[place]]
    if undecided:
        progress.stage("Detecting the language with the original model")
    for file, tokens in _tokens_for(undecided, models, workload, "likeliest", among=languages):
        arrays = read_arrays(file)
        arrays[place][:, 1] = tokens
        np.savez(file, *arrays)


def write_continuations(
    models: Mapping[str, Model], workload: Workload, end_tokens: Sequence[int], progress: Progress
) -> None:
    """The samples of an encoder-decoder come with no true text, so they are scored along the original's own."""
    progress.stage("Generating reference texts with the original model")
    for file, tokens in _tokens_for(workload.scored_feeds, models, workload, "continuation"):
        ends = np.flatnonzero(np.isin(tokens, end_tokens))
        np.savez(file, *read_arrays(file)[:-1], np.array([tokens[: min(ends, default=len(tokens)) + 1]], np.int64))


def _tokens_for(
    files: Sequence[str], models: Mapping[str, Model], workload: Workload, op: str, **arguments: object
) -> Iterator[tuple[str, list[int]]]:
    if not files:
        return
    try:
        with _original(models) as original:
            for file in files:
                request = workload.request(file).model_dump()
                yield file, original.ask(op, Json, BUILD_TIMEOUT_S, request=request, **arguments)["tokens"]
    except WorkerFailure as failure:
        raise BenchError("trial_call_failed", f"The first inference failed: {failure.cause.rstrip('.')}.") from None


def follow_stream(
    model: Model, room_mb: float, call: SessionCall, state: Mapping[str, str], count: int, kept: list[int]
) -> Course | None:
    """Trace a stream's state. Return None where the model does not run at all: its first real call then says why."""
    most_bytes = 1e6 * room_mb * MOST_STATE_SHARE
    with TemporaryDirectory(dir=Path(call.feed).parent) as scratch:
        files = {number: str(Path(scratch, f"{number}.npz")) for number in kept}
        message = {"call": call.model_dump(), "state": dict(state), "count": count, "kept": files}
        try:
            with _original({call.session: model}) as original:
                reply = original.ask("follow", Json, BUILD_TIMEOUT_S, **message, most_bytes=most_bytes)
        except WorkerFailure:
            return None
        shapes = [{name: tuple(shape) for name, shape in each.items()} for each in reply["shapes"]]
        if reply["failure"]:
            return Course(shapes, {}, gist(reply["failure"]).rstrip(".")) if shapes[1:] else None
        return Course(shapes, {n: dict(zip(state, read_arrays(file), strict=True)) for n, file in files.items()})
