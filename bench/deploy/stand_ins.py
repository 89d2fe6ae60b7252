"""`deploy/` is shipped, so it holds none of the user's samples. It says what their shapes were, and `verify` generates
inputs that stand in for them, by the rules by which a run fills the inputs of a model that has no `data`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from pydantic import Field

from bench.core.config import Value
from bench.core.errors import BenchError
from bench.core.record import Record
from bench.core.workload import Shape, Workload, dtype_name
from bench.scenario.index_limits import CARRIERS, all_nodes
from bench.scenario.model import Model, ModelInput, parse_model
from bench.scenario.schema import Input
from bench.scenario.values import SAMPLE_RATE, Array, generate, length_for, packed
from bench.store.run import RunFolder

# Tokens below this are in any vocabulary.
SAFE_TOKENS = 8
# More numbers than this are no list of a tensor's sizes.
MOST_SIZES = 16
# For each operator, the positions of the inputs that give its output's shape.
SIZES = {"ConstantOfShape": (0,), "Resize": (2, 3)}
SIZES |= dict.fromkeys(("Expand", "Pad", "Reshape", "Split", "Tile", "TopK", "Upsample"), (1,))


class StandIn(Record):
    """One array of one request."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    value: tuple[Value, ...] | None = None
    range: tuple[float, float] | None = None
    """The scenario sets `value` and `range`. The only values taken from a sample are sizes and a sample rate."""


class StandIns(Record):
    feeds: dict[str, tuple[StandIn, ...]]
    """The keys are the names of the files that the requests had."""
    were_generated: bool = False
    """Whether the run itself had no samples."""
    variants: dict[str, str] = Field(default_factory=dict)
    """The hash of each lossy model, since generated inputs cannot tell its answers from wrong ones."""


def without_samples(workload: Workload) -> Workload:
    """Keep the shapes and the order of the calls that are timed, and nothing of what they held."""

    def blank(shape: Shape) -> Shape:
        return shape.replace(inputs=tuple(note.replace(values="generated") for note in shape.inputs))

    def emptied(own: Workload) -> Workload:
        return own.replace(shapes=tuple(map(blank, own.shapes)), preparation=(), previews=(), data_sha256="")

    return emptied(workload.without_scored().with_each_model(emptied))


def describe(run: RunFolder) -> StandIns:
    """Describe the run's own requests in the form that `write` takes."""
    assert run.record.model
    workload, paths = without_samples(run.workload), {name: own.path for name, own in run.record.model.parts.items()}
    sizes: dict[str, set[str]] = {}

    def is_a_size(name: str, array: Array, session: str) -> bool:
        if array.ndim > 1 or not 0 < array.size <= MOST_SIZES or array.dtype.kind not in "iuf":
            return False
        if session not in sizes:
            sizes[session] = _size_inputs(parse_model(Path(paths[session])).graph)
        return name in sizes[session] or bool(re.search(SAMPLE_RATE, name.lower()))

    def of(file: str) -> Iterator[StandIn]:
        (call,) = workload.request(file).calls
        specs = _specs(run.record.scenario, workload, file)
        notes = {note.name: note for note in workload.part_of(file).shapes[_position(workload, file)].inputs}
        with np.load(file) as archive:
            for name, array in zip(call.inputs, archive.values(), strict=True):
                # A sequence or a map is stored as records, whose shape is not the input's.
                shape = notes[name].shape if array.dtype.names else array.shape
                found = StandIn(name=name, dtype=dtype_name(array), shape=shape)
                is_chunked = workload.has_chunks and name not in workload.state
                one_call = array[0, ...] if is_chunked else array
                if is_a_size(name, one_call, call.session):
                    found = found.replace(value=tuple(one_call.ravel().tolist()))
                elif array.dtype.kind in "biuf" and (spec := specs.get(name)):
                    found = found.replace(value=spec.value and tuple(spec.value), range=spec.range)
                yield found

    feeds = {Path(file).name: tuple(of(file)) for file in sorted(workload.files)}
    return StandIns(feeds=feeds, were_generated=not any(own.has_data for own in run.workload.parts.values()))


def _size_inputs(graph: onnx.GraphProto) -> set[str]:
    """Find the inputs of a graph whose values are sizes. No generated value would fit them."""
    found = set[str]()
    # Nodes are sorted, so going backwards meets every use of a tensor before the node that makes it.
    for node in reversed(all_nodes(graph)):
        found.update(name for position, name in enumerate(node.input) if position in SIZES.get(node.op_type, ()))
        if found.intersection(node.output) and node.op_type in (*CARRIERS, "Concat"):
            found.update(node.input if node.op_type == "Concat" else node.input[:1])
    return found.intersection(entry.name for entry in graph.input)


def _position(workload: Workload, file: str) -> int:
    """Return the index of a feed's shape. A batch is made of the first shape."""
    return next((number for number, shape in enumerate(workload.part_of(file).shapes) if file in shape.feeds), 0)


def _specs(scenario: dict[str, Any], workload: Workload, file: str) -> dict[str, Input]:
    """The values and ranges that the scenario sets for this request."""
    own = (scenario.get("models") or {}).get(workload.part_of(file).model) or {}
    mixes = own.get("workloads") or scenario.get("workloads") or []
    mixes = mixes if isinstance(mixes, list) else [mixes]
    specs = {}
    for section in (scenario, own, *mixes[_position(workload, file) :][:1]):
        for name, spec in (section.get("inputs") or {}).items():
            if given := {key: spec[key] for key in ("value", "range") if key in (spec or {})}:
                specs[name] = Input.model_validate(given)
    return specs


def write(stand_ins: StandIns, workload: Workload, models: Mapping[str, Model]) -> None:
    """Make each file that the workload names."""
    for number, file in enumerate(sorted(workload.files)):
        if Path(file).name not in stand_ins.feeds:
            raise BenchError("bad_run", f"The deploy folder does not describe {Path(file).name}. Copy it again.")
        sessions = [*workload.part_of(file).parts]
        entries = {entry.name: entry for name in reversed(sessions) for entry in models[name].inputs}
        arrays = _generated(stand_ins.feeds[Path(file).name], entries, workload, np.random.default_rng(number))
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, *arrays)


def _generated(
    stand_ins: tuple[StandIn, ...], entries: Mapping[str, ModelInput], workload: Workload, rng: np.random.Generator
) -> Iterator[Array]:
    state = workload.state
    chunked = {each.name for each in stand_ins if workload.has_chunks and each.name not in state}
    shapes = {each.name: each.shape[1:] if each.name in chunked else each.shape for each in stand_ins}
    for each in stand_ins:
        entry = entries.get(each.name) or _undeclared(each)
        if each.name in workload.token_inputs:
            entry = replace(entry, index_limit=entry.index_limit or SAFE_TOKENS)
        spec = Input.model_construct(value=[*each.value] if each.value else None, range=each.range)
        if each.name in state and not (each.value or each.range):
            spec = Input.model_construct(value=[0])
        yield packed(entry, generate(entry, each.shape, spec, length_for(entry, shapes), rng)[0])


def _undeclared(stand_in: StandIn) -> ModelInput:
    """Describe an array that is no input of the graph, such as the tokens that follow a prompt."""
    dtype = np.dtype(object if stand_in.dtype == "string" else stand_in.dtype)
    return ModelInput(stand_in.name, "tensor", onnx.helper.np_dtype_to_tensor_dtype(dtype), stand_in.shape, None)
