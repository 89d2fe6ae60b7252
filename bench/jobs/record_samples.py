"""Take the samples of one model into the folder of its scenario."""

import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from bench.core.errors import BenchError, first_few
from bench.core.progress import Notices
from bench.core.request import CallOptions
from bench.jobs.record_log import RecordedSession, Recording, Way
from bench.requests.samples.tensors import read_sample
from bench.scenario.model import Model
from bench.scenario.values import Array
from bench.scenario.weights import values


class KeptSamples(NamedTuple):
    sizes: dict[str, int]
    """The number of elements in each, by the name of its file."""
    calls: dict[str, CallOptions]
    fed: tuple[str, ...]
    """The initializers that each of them holds."""


def keep_samples(
    recording: Recording, session: RecordedSession, model: Model, proto: onnx.ModelProto, out: Path, notices: Notices
) -> KeptSamples:
    """Move those of this session into `out`. Raises BenchError where none can be replayed."""
    samples, outputs = recording.samples_of(session), {entry.name for entry in model.outputs}
    fed = {name for way in samples.values() for name in way.fed}
    weights = {each.name: values(each, model.path.parent) for each in proto.graph.initializer if each.name in fed}
    inputs, kept = model.feeding(fed).inputs, KeptSamples({}, {}, tuple(sorted(fed)))
    problem = BenchError("no_samples", "None of its inputs could be recorded.")
    out.mkdir(parents=True)
    # A call that ORT refused has left its inputs too.
    for file, way in (item for item in samples.items() if outputs.issuperset(item[1].outputs)):
        try:
            arrays = read_sample(file, inputs)
        except BenchError as error:
            problem = error
            continue
        _add_arrays(file, {name: array for name, array in weights.items() if name not in arrays})
        kept.sizes[file.name] = sum(array.size for array in arrays.values())
        kept.calls[file.name] = _options(way, outputs)
        file.rename(out / file.name)
    if not kept.sizes:
        raise problem
    if missed := sorted({name for way in recording.ways_of(session) for name in way.fed} - fed):
        message = (
            f"Some calls of {out.name} feed {first_few(missed)} in place of its default, and no sample is of those."
        )
        notices.add("not_recorded", message)
    return kept


def _options(way: Way, outputs: Collection[str]) -> CallOptions:
    return CallOptions(outputs=() if {*way.outputs} == {*outputs} else way.outputs, run_options=way.run_options)


def _add_arrays(file: Path, arrays: dict[str, Array]) -> None:
    """All samples must have the same inputs, so one whose call left an initializer alone gets its default."""
    with zipfile.ZipFile(file, "a") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(
                    member, array.astype(str) if array.dtype == object else array, allow_pickle=False
                )
