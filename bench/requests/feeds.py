"""Turn a scenario's words about inputs into a Workload, with its requests saved as files."""

import random
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from bench.core import clock, limits
from bench.core.disk import hash_files
from bench.core.errors import suggest
from bench.core.options import entry_text
from bench.core.progress import Notices
from bench.core.request import CallOptions
from bench.core.task import Task
from bench.core.text import counted
from bench.core.workload import InputNote, Load, Preview, Shape, Workload, dtype_name
from bench.requests.batching import batching_of, needs_batcher
from bench.requests.samples.dataset import Dataset, Sample
from bench.requests.samples.model_files import ModelFiles
from bench.requests.samples.reader import Arrays, Destination
from bench.requests.samples.tensors import read_tensor
from bench.scenario.document import KeyPath
from bench.scenario.loader import Source
from bench.scenario.model import Model, ModelInput
from bench.scenario.schema import Batch, CallKeys, Input, MixEntry, Scenario
from bench.scenario.shapes import Sizes, format_shape, size_inputs
from bench.scenario.values import count_elements, dtype_of, generate, length_for, packed
from bench.targets.target import Target

# Every block of a race calls each shape, so real data of many lengths is timed on a few that span them.
TIMED_SHAPES = 5
TIMED_SAMPLES_PER_SHAPE = 8
LEAST_SAMPLES, GENERATED_SAMPLES = 4, 8
# Calibration gains nothing from more, and every lossy trial runs them all. The rest make the final figure surer.
MOST_TUNING_SAMPLES = 200


@dataclass(frozen=True)
class Feed:
    file: str
    notes: tuple[InputNote, ...]
    dims: dict[str, int]
    name: str = ""
    """The name of the user's sample that it holds."""
    label: str | None = None


Group = tuple[list[Feed], float]
"""Feeds of one shape, and their weight."""
Filled = tuple[Arrays, dict[str, str], dict[str, int]]
"""The inputs of one call, what each holds in words, and the sizes of their dimensions."""


@dataclass(frozen=True)
class Reading:
    """What it takes to make requests, beside the scenario and its models."""

    files: ModelFiles
    notices: Notices
    with_labels: bool
    """Whether labels are read even where no gate needs them."""
    target: Target


def named(feed: Feed, sample: Sample) -> Feed:
    return replace(feed, name=sample.name, label=sample.label)


class Feeds:
    def __init__(self, source: Source, model: Model, folder: Path, reading: Reading, prefix: str = "") -> None:
        """The names of its files in `folder` start with `prefix`."""
        self._source, self._model, self._folder, self._reading = source, model, folder, reading
        self._prefix = prefix
        self._dataset: Dataset | None = None
        self.saved: list[Feed] = []
        """The user's own samples."""
        self._saved = 0
        self._notes: dict[tuple[InputNote, ...], tuple[InputNote, ...]] = {}
        self._seen: dict[str, set[tuple[int, ...]]] = {}
        self.guesses: dict[str, str] = {}
        """Maps the flag that would set each guessed size to the guess."""

    def workload(self) -> Workload:
        """Make the Workload. The time that it takes to read the data does not count against the budget."""
        with clock.stopped():
            workload = self._workload()
        for file in {feed.file for feed in self.saved} - workload.files:
            Path(file).unlink()
        return workload

    def _workload(self) -> Workload:
        scenario = self._source.scenario
        check_names(self._source, self._model)
        samples = self.saved = self._samples() if scenario.data else []
        _check_calls(self._source, self._model, [sample.name for sample in samples])
        groups = self._groups(samples)
        labels = self._labels([feeds[0] for feeds, _ in groups])
        shapes = tuple(self._shape(label, *group) for label, group in zip(labels, groups, strict=True))
        batches = self._batches(shapes[0])
        task = self._dataset.task if self._dataset else None
        scored = self._for_accuracy(samples, task) if scenario.is_scored or samples else {}
        workload = Workload(
            shapes=shapes,
            load=Load(**dict(scenario.load)),
            io=scenario.io,
            batches=batches,
            bounds=self._bounds(),
            constant_dims=self._constant_dims(),
            preparation=tuple(self._dataset.steps()) if self._dataset else (),
            previews=tuple(self._saved_previews()),
            **scored,
        )
        return self._with_batching(workload, scenario.batch) if scenario.batch else workload

    def _with_batching(self, workload: Workload, batch: Batch) -> Workload:
        axes = batch_axes(batch, self._model)
        stacks_rows = all(axes.get(entry.name) == [0] for entry in self._model.inputs)
        scenario = self._source.scenario
        if not needs_batcher(scenario):
            return workload.replace(stacks_rows=stacks_rows)
        batching = batching_of(workload, self._model, batch.sizes) if stacks_rows else None
        if batching is None and (scenario.data or scenario.workloads):
            problem = "requests that differ are batched along the first axis of every input, and without `run_options`."
            raise self._source.origin.error(("batch",), f"{problem} Name that dimension, or remove `batch`.")
        return workload.replace(batching=batching)

    def _shape(self, label: str, feeds: list[Feed], weight: float) -> Shape:
        scenario, files = self._source.scenario, tuple(feed.file for feed in feeds)
        options = tuple(options_of_sample(scenario, feed.name) for feed in feeds)
        if all(own == CallOptions() for own in options):
            options = ()
        items = feeds[0].dims.get(batch_dim(scenario, self._model) or "", 0)
        return Shape(label=label, weight=weight, inputs=feeds[0].notes, feeds=files, options=options, items=items)

    def _open(self, inputs: tuple[ModelInput, ...], has_labels: bool = True) -> Dataset:
        self._reading.files.progress.stage("Reading the data")
        needs_labels = has_labels and (self._reading.with_labels or self._source.scenario.is_scored)
        outputs = self._model.outputs if needs_labels else None
        self._dataset = Dataset(Destination(inputs, self._reading.files, self._reading.notices), outputs)
        return self._dataset

    def _samples(self) -> list[Feed]:
        return [named(self._request(MixEntry(), each.arrays), each) for each in self._open(self._model.inputs)]

    def _saved_previews(self) -> Iterator[Preview]:
        for number, (preview, png) in enumerate(self._dataset.previews if self._dataset else ()):
            if png:
                path = self._folder / f"{self._prefix}preview-{number}.png"
                path.write_bytes(png)
                preview = preview.replace(image=str(path))
            yield preview

    def _groups(self, samples: list[Feed]) -> list[Group]:
        mix = self._source.scenario.workloads or [MixEntry()]
        return _spanning_groups(samples) if samples else [([self._request(entry, {})], entry.weight) for entry in mix]

    def _labels(self, requests: list[Feed]) -> list[str]:
        """Label each shape by what tells it from the others."""
        varying = [name for name in requests[0].dims if len({request.dims.get(name) for request in requests}) > 1]
        labels = [
            ", ".join(f"{name}={request.dims[name]}" for name in varying)
            or ", ".join(dict.fromkeys(format_shape(note.shape) for note in request.notes))
            for request in requests
        ]
        return [f"{label} (#{n})" if labels.count(label) > 1 else label for n, label in enumerate(labels, 1)]

    def _generated_samples(self) -> list[Feed]:
        mix = self._source.scenario.workloads or [MixEntry()]
        pairs = cycle(entry for entry in mix for _ in range(2))
        return [self._request(entry, {}) for entry in islice(pairs, max(GENERATED_SAMPLES, 2 * len(mix)))]

    def _for_accuracy(self, samples: list[Feed], task: Task | None) -> dict[str, Any]:
        """The fields of the Workload that the check needs. Samples are split alternately: folders are often sorted."""
        if not self._source.scenario.data:
            samples = [replace(own, name=f"generated {n}") for n, own in enumerate(self._generated_samples())]
        if len(samples) < LEAST_SAMPLES and self._source.scenario.is_scored:
            problem = f"it has only {counted(len(samples), 'sample')}, and half are held out to check accuracy."
            raise self._source.origin.error(("data",), f"{problem} Give at least {LEAST_SAMPLES}, and preferably 64.")
        if task or samples[2 * MOST_TUNING_SAMPLES :]:
            # Labels may alternate, too.
            samples = random.Random(0).sample(samples, len(samples))
        tuning = dict.fromkeys(sample.file for sample in samples[: 2 * MOST_TUNING_SAMPLES : 2])
        return {
            "accuracy_feeds": tuple(tuning),
            "held_out_feeds": tuple(sample.file for sample in samples if sample.file not in tuning),
            "sample_names": tuple(sample.name for sample in samples),
            "task": task and task.replace(labels=tuple(sample.label for sample in samples)),
            "data_sha256": hash_files(map(Path, tuning)),
        }

    def _request(self, mix: MixEntry, sample: Arrays) -> Feed:
        arrays, words, dims = self._fill(mix, sample)
        return self._keep(arrays, words, dims, arrays)

    def _keep(self, call: Arrays, words: dict[str, str], dims: dict[str, int], saved: Arrays) -> Feed:
        """`call` is what one call takes, and `saved` what the file holds."""
        self._note(call)
        entries = {entry.name: entry for entry in self._model.inputs}
        kinds = {name: f"{entry.kind} of " for name, entry in entries.items() if entry.kind in ("sequence", "map")}
        notes = tuple(
            InputNote(name=name, dtype=kinds.get(name, "") + dtype_name(array), shape=array.shape, values=words[name])
            for name, array in call.items()
        )
        # Samples are many, and most have the same notes.
        notes = self._notes.setdefault(notes, notes)
        return Feed(self._save({n: packed(entries[n], a) if n in kinds else a for n, a in saved.items()}), notes, dims)

    def _fill(self, mix: MixEntry, sample: Arrays, rng: np.random.Generator | None = None) -> Filled:
        specs = dict(self._source.scenario.inputs)
        for name, spec in mix.inputs.items():
            keeps_values = name in specs and spec.model_fields_set == {"shape"}
            specs[name] = specs[name].model_copy(update={"shape": spec.shape}) if keeps_values else spec
        inputs = [entry for entry in self._model.inputs if entry.kind != "optional" or entry.name in {*specs, *sample}]

        for entry in inputs:
            dtype_of(entry)  # What cannot be fed is named as that, and not as something without a shape.
        # What the user sets holds over the data, in the shape of the sample.
        scenario = self._reading.files.source.scenario
        overridden = {name: array.shape for name, array in sample.items() if scenario.sets(name)}
        filled = {name: (array, "from data") for name, array in sample.items() if name not in overridden}
        for entry in inputs:
            if entry.name not in filled and (file := specs.get(entry.name, Input()).file):
                filled[entry.name] = read_tensor(file, entry), f"from {file.name}"
        given = {name: spec.shape for name, spec in specs.items() if spec.shape is not None}
        given |= overridden | {name: array.shape for name, (array, _) in filled.items()}
        sizes = size_inputs(inputs, self._source.scenario.dims | mix.dims, given)
        self.guesses |= sizes.guesses
        counts = [count_elements(name, shape) for name, shape in sizes.shapes.items() if name not in filled]
        self._require_room(sum(counts), bool(sample))

        rng = rng or np.random.default_rng(self._saved)
        for entry in inputs:
            if entry.name not in filled:
                spec, length = specs.get(entry.name, Input()), length_for(entry, sizes.shapes)
                filled[entry.name] = generate(entry, sizes.shapes[entry.name], spec, length, rng)
        names = [entry.name for entry in inputs]
        return {name: filled[name][0] for name in names}, {name: filled[name][1] for name in names}, sizes.dims

    def _require_room(self, elements: int, is_sample: bool) -> None:
        """Raise if the workload would be too large, supposing that each of its requests had this many elements."""
        scenario = self._source.scenario
        requests = 1 if is_sample else max(1, len(scenario.workloads))
        if scenario.accuracy and not is_sample:
            requests += GENERATED_SAMPLES
        requests += sum(set(scenario.batch.sizes) - {1}) if scenario.batch else 0
        step = "Check the dimensions, `workloads` and `batch.sizes`."
        limits.require_within(limits.GENERATED_ELEMENTS, requests * elements, "The workload", "elements", step)

    def _batches(self, shape: Shape) -> dict[int, str]:
        batch = self._source.scenario.batch
        if batch is None or needs_batcher(self._source.scenario):
            return {}
        axes = batch_axes(batch, self._model)
        return {size: self._stacked(shape, axes, size) for size in sorted(set(batch.sizes) - {1})}

    def _stacked(self, shape: Shape, axes: dict[str, list[int]], size: int) -> str:
        arrays = stacked(shape, axes, size)
        self._note(arrays)
        return self._save(arrays)

    def _bounds(self) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
        tensors = [entry for entry in self._model.inputs if entry.kind in ("tensor", "optional")]
        dynamic = [entry for entry in tensors if not all(isinstance(dim, int) for dim in entry.dims or ())]
        axes = {entry.name: list(zip(*self._seen.get(entry.name, ()), strict=True)) for entry in dynamic}
        return {name: (tuple(map(min, sizes)), tuple(map(max, sizes))) for name, sizes in axes.items()}

    def _constant_dims(self) -> dict[str, int]:
        sizes: dict[str, set[int]] = {name: set() for name in self._model.dim_names}
        for entry in self._model.inputs:
            for axis, dim in enumerate(entry.dims or ()):
                if isinstance(dim, str):
                    sizes[dim] |= {shape[axis] for shape in self._seen.get(entry.name, ())}
        return {name: min(seen) for name, seen in sizes.items() if len(seen) == 1}

    def _note(self, call: Arrays) -> None:
        for name, array in call.items():
            self._seen.setdefault(name, set()).add(array.shape)

    def _save(self, arrays: Arrays) -> str:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{self._prefix}{self._saved:04}.npz"
        self._saved += 1
        np.savez(path, *arrays.values())
        return str(path)


def batch_axes(batch: Batch, model: Model) -> dict[str, list[int]]:
    """The axes along which each input is stacked."""
    axes: dict[str, list[int]] = {}
    for entry in model.inputs:
        if batch.dim and batch.dim in (entry.dims or ()):
            axes[entry.name] = [axis for axis, dim in enumerate(entry.dims or ()) if dim == batch.dim]
    return axes | {name: [axis] for name, axis in batch.axes.items()}


def stacked(shape: Shape, axes: Mapping[str, list[int]], size: int) -> Arrays:
    """The shape's first request, repeated `size` times along those axes."""
    with np.load(shape.feeds[0]) as archive:
        arrays = {note.name: array for note, array in zip(shape.inputs, archive.values(), strict=True)}
    return {
        name: np.tile(array, [size if axis in axes.get(name, ()) else 1 for axis in range(array.ndim)])
        for name, array in arrays.items()
    }


def batch_dim(scenario: Scenario, model: Model) -> str | None:
    """The batch dimension: the scenario's, else one that is named so, else the one that every input starts with."""
    if scenario.batch:
        return scenario.batch.dim
    named = [name for name in model.dim_names if "batch" in name.lower()]
    firsts = {entry.dims[0] for entry in model.inputs if entry.dims and entry.dims[1:]}
    if len(firsts) == 1:
        named += [name for name in firsts if isinstance(name, str)]
    return next(iter(named), None)


def input_sizes(scenario: Scenario, model: Model) -> Sizes:
    """The sizes of the scenario's first generated request."""
    mix = (scenario.workloads or [MixEntry()])[0]
    specs = [*scenario.inputs.items(), *mix.inputs.items()]
    given = {name: spec.shape for name, spec in specs if spec.shape is not None}
    return size_inputs([entry for entry in model.inputs if entry.kind == "tensor"], scenario.dims | mix.dims, given)


def options_of_sample(scenario: Scenario, sample: str) -> CallOptions:
    """The outputs and the RunOptions of a sample's call. Generated inputs have an empty name."""
    keys = scenario.sample_calls.get(Path(sample).name, scenario)
    entries = {key: entry_text(own) if isinstance(own, bool) else str(own) for key, own in keys.run_options.items()}
    return CallOptions(outputs=tuple(keys.outputs), run_options=entries)


def _check_calls(source: Source, model: Model, samples: Collection[str]) -> None:
    scenario, outputs = source.scenario, [entry.name for entry in model.outputs]
    sections: dict[KeyPath, CallKeys] = {("sample_calls", name): own for name, own in scenario.sample_calls.items()}
    for path, keys in {(): scenario, **sections}.items():
        for name in keys.outputs:
            if name not in outputs:
                problem = f"the model has no output '{name}'. {suggest(name, outputs)}"
                raise source.origin.error((*path, "outputs"), problem)
    files = [Path(sample).name for sample in samples]
    for name in scenario.sample_calls:
        if name not in files and not scenario.max_samples:
            raise source.origin.error(("sample_calls", name), f"no such sample was read. {suggest(name, files[:8])}")


def check_names(source: Source, model: Model) -> None:
    scenario, origin = source.scenario, source.origin
    dims, inputs = model.dim_names, [entry.name for entry in model.inputs]
    mix: dict[KeyPath, Scenario | MixEntry] = {("workloads", n): entry for n, entry in enumerate(scenario.workloads)}
    for path, section in {(): scenario, **mix}.items():
        origin.require_known((*path, "dims"), section.dims, dims, "the model has no such dimension.")
        origin.require_known((*path, "inputs"), section.inputs, inputs, "the model has no such input.")
    if not scenario.batch:
        return
    for name, axis in scenario.batch.axes.items():
        origin.require_known(("batch", "axes"), [name], inputs, "the model has no such input.")
        own = model.inputs[inputs.index(name)].dims
        if own is not None and (axis >= len(own) or isinstance(own[axis], int)):
            problem = f"its shape is {format_shape(own)}, so axis {axis} is not dynamic. Axes count from 0."
            raise origin.error(("batch", "axes", name), problem)
    if scenario.batch.dim and scenario.batch.dim not in dims:
        raise origin.error(("batch", "dim"), f"the model has no such dimension. {suggest(scenario.batch.dim, dims)}")


def _spanning_groups(samples: list[Feed]) -> list[Group]:
    """Group the samples by shape, and weigh a few groups that span them by the samples that each stands for."""
    by_shape: dict[tuple[tuple[int, ...], ...], list[Feed]] = {}
    keys = [tuple(note.shape for note in sample.notes) for sample in samples]
    for key, sample in zip(keys, samples, strict=True):
        by_shape.setdefault(key, []).append(sample)
    keys.sort(key=lambda key: (sum(int(np.prod(shape)) for shape in key), key))
    weights = Counter(keys)
    if len(by_shape) > TIMED_SHAPES:
        weights.clear()
        for part in np.array_split(np.arange(len(keys)), TIMED_SHAPES):
            weights[keys[part[len(part) // 2]]] += len(part)
    return [(by_shape[key][:TIMED_SAMPLES_PER_SHAPE], weight) for key, weight in weights.items()]
