"""Ask the original model for what its requests depend on. `bench.builder.rehearsal` runs it, on the CPU."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.request import SessionCall
from bench.core.workload import Workload
from bench.data.state_changes import Course
from bench.execution.process import BUILD_TIMEOUT_S, WorkerFailure, WorkerProcess, gist
from bench.scenario.model import Model
from bench.scenario.start_tokens import UNKNOWN_LANGUAGE

# A worker holds the old state, the new one, and what the model computes from them.
MOST_STATE_SHARE = 1 / 8


@contextmanager
def _original(models: Mapping[str, Model]) -> Iterator[WorkerProcess]:
    paths = {name: str(model.path) for name, model in models.items()}
    libraries = [library for model in models.values() for library in model.custom_ops]
    with WorkerProcess(sys.executable, serve="bench.builder.rehearsal") as process:
        process.ask("load", BUILD_TIMEOUT_S, models=paths, custom_ops=libraries)
        yield process


def detect_languages(models: Mapping[str, Model], workload: Workload, languages: list[int], progress: Progress) -> None:
    """Write the language token that Whisper finds likeliest into the start tokens of each request that lacks one."""
    if "decoder_input_ids" not in workload.input_names:
        return
    place = workload.input_names.index("decoder_input_ids")
    files = dict.fromkeys([*workload.feeds, *workload.scored_feeds])
    undecided = [file for file in files if UNKNOWN_LANGUAGE in _arrays_in(file)[place]]
    if not undecided:
        return
    progress.stage("Detecting the language with the original model")
    try:
        with _original(models) as original:
            for file in undecided:
                arrays, request = _arrays_in(file), workload.request(file).model_dump()
                reply = original.ask("likeliest", BUILD_TIMEOUT_S, request=request, among=languages)
                arrays[place][:, 1] = reply["tokens"]
                np.savez(file, *arrays)
    except WorkerFailure as failure:
        raise BenchError("trial_call_failed", f"The first inference failed: {failure.cause.rstrip('.')}.") from None


def follow_stream(
    model: Model, room_mb: float, call: SessionCall, state: Mapping[str, str], count: int, kept: list[int]
) -> Course | None:
    """None where the model does not run at all. The first call on the user's own runtime then says why."""
    with TemporaryDirectory(dir=Path(call.feed).parent) as scratch:
        files = {number: str(Path(scratch, f"{number}.npz")) for number in kept}
        message = {"call": call.model_dump(), "state": dict(state), "count": count, "kept": files}
        try:
            with _original({call.session: model}) as original:
                reply = original.ask("follow", BUILD_TIMEOUT_S, **message, most_bytes=1e6 * room_mb * MOST_STATE_SHARE)
        except WorkerFailure:
            return None
        shapes = [{name: tuple(shape) for name, shape in each.items()} for each in reply["shapes"]]
        if reply["failure"]:
            return Course(shapes, {}, gist(reply["failure"]).rstrip(".")) if shapes[1:] else None
        return Course(shapes, {n: dict(zip(state, _arrays_in(file), strict=True)) for n, file in files.items()})


def _arrays_in(file: str) -> list[np.ndarray]:
    with np.load(file) as archive:
        return [*archive.values()]
