"""Load, save and run models."""

import uuid
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from bench.core.outputs import Outputs, SavedArrays, as_input
from bench.core.plan import CPU_PROVIDER, Call
from bench.core.workload import Workload
from bench.model.variant_recipe import Job
from bench.quality.seeding import seeded
from bench.scenario.index_limits import all_nodes
from bench.worker.caller import Caller
from bench.worker.loops import Loops

Feed = Mapping[str, Any]
CALIBRATION_CHUNKS = 2000


@dataclass
class Made:
    model: onnx.ModelProto | None = None
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    useless: str | None = None


def load(path: Path) -> onnx.ModelProto:
    return onnx.load(path, format="protobuf")


def save(model: onnx.ModelProto, path: Path, large: bool) -> Path:
    if large:  # Saving takes the weights out of the model that is saved.
        model = copy(model)
    onnx.save(model, path, save_as_external_data=large, location=f"{path.name}.data", convert_attribute=True)
    return path


def copy(model: onnx.ModelProto) -> onnx.ModelProto:
    duplicate = onnx.ModelProto()
    duplicate.CopyFrom(model)
    return duplicate


def scratch_file() -> Path:
    return Path(f"{uuid.uuid4().hex}.onnx").absolute()


def operators(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in all_nodes(model.graph))


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def with_custom_ops(libraries: Sequence[str]) -> None:
    """ORT's tools make sessions of their own, and take no libraries. So every session of this process gets them."""
    plain = ort.SessionOptions.__init__

    def init(options: Any) -> None:
        plain(options)
        for library in libraries:
            options.register_custom_ops_library(library)

    ort.SessionOptions.__init__ = init


class _SavedFeed(SavedArrays):
    def __getitem__(self, name: str) -> Any:
        return as_input(super().__getitem__(name))


def read_feeds(workload: Workload) -> list[Feed]:
    return [_SavedFeed(Path(path), workload.request(path).calls[0].inputs) for path in workload.accuracy_feeds]


def run(model: onnx.ModelProto, feeds: Iterable[Feed], job: Job) -> Generator[Outputs, None, None]:
    """Yield the outputs of a request with each of these feeds, with any random operators seeded."""
    request = job.workload.request("").model_dump()
    with _caller(seeded(model) or model, job) as caller:
        loop = Loops(caller).of(request)
        for feed in feeds:
            yield loop.outputs(request, [dict(feed)])


def spooled(outputs: Outputs) -> Outputs:
    """Move outputs to disk, so that memory does not grow with the samples."""
    path = scratch_file().with_suffix(".npz")
    np.savez(path, *outputs.values())
    return SavedArrays(path, [*outputs]).deleted_after_use()


def calibration_feeds(model: onnx.ModelProto, job: Job) -> list[Feed]:
    """The feeds of single calls. In a stream they hold the states that the model really reaches, early and late."""
    if not job.workload.has_chunks:
        return read_feeds(job.workload)
    kept: list[Feed] = []
    rng, numbers = np.random.default_rng(0), count()
    with _caller(model, job) as caller:
        plain = caller.runners[job.session]

        def keeping(feed: dict[str, Any]) -> Any:
            """Keep the feed by reservoir sampling, in which each call has the same chance."""
            place = next(numbers)
            if place < CALIBRATION_CHUNKS:
                kept.append(feed)
            elif (place := int(rng.integers(place + 1))) < CALIBRATION_CHUNKS:
                kept[place] = {name: np.array(value) for name, value in feed.items()}
            return plain(feed)

        caller.runners[job.session] = keeping
        request = job.workload.request("").model_dump()
        for feed in read_feeds(job.workload):
            Loops(caller).of(request).outputs(request, [dict(feed)])
    # A histogram takes only the first few.
    return [kept[index] for index in rng.permutation(len(kept))]


@contextmanager
def _caller(model: onnx.ModelProto, job: Job) -> Iterator[Caller]:
    paths = job.others | {job.session: save(model, scratch_file(), job.large)}
    try:
        sessions = {name: ort.InferenceSession(paths[name], ort.SessionOptions(), [CPU_PROVIDER]) for name in paths}
        yield Caller(sessions, dict.fromkeys(paths, Call().model_dump()), dict.fromkeys(paths))
    finally:
        discard(paths[job.session])


def discard(path: Path) -> None:
    for file in path.parent.glob(f"{path.stem}*"):
        file.unlink()
