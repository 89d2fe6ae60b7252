"""Ask the original model for what its requests depend on. `bench.requests.rehearsal_server` runs it, on the CPU."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure, gist
from bench.core.metric import figure
from bench.core.outputs import read_arrays
from bench.core.progress import Progress
from bench.core.request import SessionCall
from bench.core.text import counted
from bench.core.workload import Workload
from bench.requests.call import Models
from bench.scenario.decoder_config import UNKNOWN_LANGUAGE
from bench.scenario.model import Model
from bench.scenario.shapes import format_shape
from bench.scenario.values import Array
from bench.targets.connection import BUILD_TIMEOUT_S
from bench.targets.local_worker import LocalWorker

# A generated stream whose state grows is this long, unless the state would then have more elements than this.
LONG_STREAM, MOST_STATE_ELEMENTS = 500, 16_000_000
# A worker holds the old state, the new one, and what the model computes from them.
MOST_STATE_SHARE = 1 / 8
Json = dict[str, Any]


@dataclass(frozen=True)
class Course:
    """What the original model's state did in one stream. Chunks are numbered from 1."""

    shapes: list[dict[str, tuple[int, ...]]]
    """The shapes of the state that each chunk takes."""
    states: dict[int, dict[str, Array]]
    """The state itself, for some of the chunks."""
    failure: str | None = None
    """Why the last of those chunks could not be served."""

    @property
    def changes(self) -> bool:
        return any(each != self.shapes[0] for each in self.shapes)

    @property
    def growing(self) -> list[str]:
        """The states that are larger in the second half than ever before. A placeholder or a full window is not."""
        half = (len(self.shapes) + 1) // 2
        sizes = {name: [math.prod(each[name]) for each in self.shapes] for name in self.shapes[0]}
        return [name for name, own in sizes.items() if max(own[half:], default=0) > max(own[:half])]

    def long_stream(self) -> int:
        """The number of chunks in a stream that shows what the growth costs. It is the same on every machine."""
        count, half = len(self.shapes), len(self.shapes) // 2
        middle, last = (sum(map(math.prod, self.shapes[index].values())) for index in (half - 1, -1))
        further = (MOST_STATE_ELEMENTS - last) * (count - half) // max(1, last - middle)
        return max(count, min(LONG_STREAM, count + further))

    def growth(self) -> str:
        """Describe the growth, from the first state that was kept to the last."""
        first, last = min(self.states), max(self.states)
        name, *others = self.growing
        early, late = (format_shape(self.states[number][name].shape) for number in (first, last))
        before, after = (sum(array.nbytes for array in self.states[number].values()) for number in (first, last))
        said = f"The state '{name}' grows, from {early} at chunk {first:,} to {late} at chunk {last:,}"
        if others:
            said += f", along with {counted(len(others), 'other state')}"
        return f"{said}: a stream holds {figure((after - before) / (last - first) / 1e3)} kB more with each chunk."


def timed_chunks(count: int) -> dict[str, int]:
    """The chunks that stand for a stream of this length. The first is left out, as its state may be a placeholder."""
    return {"early": 2, "middle": count // 2 + 1, "late": count}


@contextmanager
def _original(models: Models) -> Iterator[LocalWorker]:
    paths = {name: str(model.path) for name, model in models.items()}
    libraries = [library for model in models.values() for library in model.custom_ops]
    with LocalWorker(sys.executable, serve="bench.requests.rehearsal_server") as process:
        process.ask("load", Json, BUILD_TIMEOUT_S, models=paths, custom_ops=libraries)
        yield process


def detect_languages(models: Models, workload: Workload, languages: list[int], progress: Progress) -> None:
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


def write_continuations(models: Models, workload: Workload, end_tokens: Sequence[int], progress: Progress) -> None:
    """The samples of an encoder-decoder come with no true text, so they are scored along the original's own."""
    progress.stage("Generating reference texts with the original model")
    for file, tokens in _tokens_for(workload.scored_feeds, models, workload, "continuation"):
        ends = np.flatnonzero(np.isin(tokens, end_tokens))
        np.savez(file, *read_arrays(file)[:-1], np.array([tokens[: min(ends, default=len(tokens)) + 1]], np.int64))


def _tokens_for(
    files: Sequence[str], models: Models, workload: Workload, op: str, **arguments: object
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


def follow_stream(model: Model, room_mb: float, call: SessionCall, state: dict[str, str], count: int) -> Course | None:
    """Trace a stream's state. Return None where the model does not run at all: its first real call then says why."""
    most_bytes = 1e6 * room_mb * MOST_STATE_SHARE
    with TemporaryDirectory(dir=Path(call.feed).parent) as scratch:
        files = {number: str(Path(scratch, f"{number}.npz")) for number in timed_chunks(count).values()}
        message = {"call": call.model_dump(), "state": state, "count": count, "kept": files}
        try:
            with _original({call.session: model}) as original:
                reply = original.ask("follow", Json, BUILD_TIMEOUT_S, **message, most_bytes=most_bytes)
        except WorkerFailure:
            return None
        shapes = [{name: tuple(shape) for name, shape in each.items()} for each in reply["shapes"]]
        if reply["failure"]:
            return Course(shapes, {}, gist(reply["failure"]).rstrip(".")) if shapes[1:] else None
        return Course(shapes, {n: dict(zip(state, read_arrays(file), strict=True)) for n, file in files.items()})
