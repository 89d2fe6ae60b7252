"""The user's samples, read one at a time, with their labels and with what the scenario says of the inputs applied."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.core import limits
from bench.core.errors import BenchError, first_few
from bench.core.task import TASK_METRICS, Task
from bench.core.text import counted
from bench.core.workload import Preview
from bench.requests.samples.files import Kind, Listing, list_data, natural_key
from bench.requests.samples.items import Item, choose, columns_of, items_of, text_of
from bench.requests.samples.labels import Labels, label_column, labels_file, read_labels, second_file, usual_files
from bench.requests.samples.layout import Expected
from bench.requests.samples.reader import Arrays, Destination, Reader, repeated
from bench.requests.samples.tables import Table, file_of, media_columns
from bench.requests.samples.task import task_of
from bench.requests.samples.tensors import Archives, ArrayFiles
from bench.requests.samples.texts import text_reader
from bench.scenario.loader import Source
from bench.scenario.model import ModelInput
from bench.scenario.schema import Input, Scenario, TableKeys
from bench.scenario.shapes import format_shape

# Without `max_samples`: enough to show a drop of 1% in accuracy, and enough to learn the shapes to time.
SCORED_SAMPLES, TIMED_SAMPLES = 2000, 200
PREVIEWS, PREVIEW_SIDE = 6, 240


@dataclass(frozen=True)
class Sample:
    name: str
    arrays: Arrays
    label: str | None


class Dataset:
    def __init__(self, target: Destination, outputs: Sequence[ModelInput] | None) -> None:
        """Labels are checked against `outputs`, and are not read without them."""
        source, scenario = target.files.source, target.scenario
        assert scenario.data
        self._target, self._is_stream = target, bool(scenario.stream)
        self._listing = listing = list_data(scenario.data, labels_file(source))
        arrays = ArrayFiles(target, listing) if listing.kind is Kind.ARRAYS else None
        # A recording is a whole stream. Other files may be the chunks of one, which is checked to its end.
        self._may_be_chunks = self._is_stream and listing.kind is not Kind.AUDIO
        if self._may_be_chunks:
            self._listing = listing = replace(listing, names=sorted(listing.names, key=natural_key))
        inputs = [entry.name for entry in target.inputs]
        most = scenario.max_samples or (limits.CHUNKS if self._may_be_chunks else SCORED_SAMPLES)
        items = items_of(listing, _expected(scenario, inputs), arrays.rows if arrays else None)
        self._items, self._total = choose(items, most, at_random=not self._may_be_chunks)
        if not self._items:
            raise BenchError("bad_data", f"{scenario.data} is empty. Write one sample on each line.")
        media = [*media_columns(self._items, columns_of(self._items)).values()]
        column = label_column(source, self._items, inputs, Kind.AUDIO in media)
        self._second_file = second_file(source, listing, self._items, column)
        self._reader = arrays or self._open(listing.kind, column)
        self._warn_of_unused(media[0] if media else listing.kind)
        self._labels: Labels | None = None
        self.task, self._labelling = self._task(column, outputs) if outputs else (None, "")
        if self.task and scenario.label_offset and self.task.label_offset is None:
            target.notices.add("no_effect", "`label_offset` applies only to the numbers of classes, and is ignored.")
        if not (self.task or scenario.is_scored or scenario.max_samples or self._may_be_chunks):
            self._items = choose(self._items, TIMED_SAMPLES)[0]
        self.previews: list[tuple[Preview, bytes]] = []
        """A few prepared samples for the report, each with its picture as a PNG file where it has one."""

    def _open(self, kind: Kind, label: str | None = None) -> Reader:
        """Open the reader of this kind. Those of images and audio are imported late, as their libraries load slowly."""
        if kind is Kind.IMAGES:
            from bench.requests.samples.images import image_reader

            return image_reader(self._target)
        if kind is Kind.AUDIO:
            from bench.requests.samples.audio import Audio

            return Audio(self._target)
        if kind is Kind.TABLE:
            key = [*self._second_file.shared_key] if self._second_file else []
            return Table(self._target, self._items, label, key, self._open)
        if kind is Kind.TEXT:
            return text_reader(self._target, lambda item: [text_of(item)])
        return Archives(self._target)

    def _warn_of_unused(self, kind: Kind) -> None:
        scenario = self._target.scenario
        unused = {
            "preprocess": scenario.preprocess and not scenario.generate and kind not in (Kind.IMAGES, Kind.AUDIO),
            "columns": scenario.columns and self._listing.kind is not Kind.TABLE,
            "table": scenario.table and self._listing.kind is not Kind.TABLE,
            "tokenizer": scenario.tokenizer and not scenario.generate and kind not in (Kind.TABLE, Kind.TEXT),
        }
        for key, is_unused in unused.items():
            if is_unused:
                self._target.notices.add("no_effect", f"`{key}` does not apply to {kind}, and is ignored.")
        for key in ("pair_by", "labels_table"):
            if getattr(scenario, key) and not self._second_file:
                self._target.notices.add("no_effect", f"`{key}` applies only to a file of labels, and is ignored.")

    def _task(self, column: str | None, outputs: Sequence[ModelInput]) -> tuple[Task | None, str]:
        """Labels that the scenario does not ask for, and that do not fit, are no error."""
        source, scenario = self._target.files.source, self._target.scenario
        metric = scenario.accuracy.task_metric if scenario.accuracy else None
        try:
            self._labels = read_labels(self._second_file, self._listing, self._items, self._total, column)
            if self._labels:
                task, how = task_of(self._labels, outputs, self._target.files)
                said = f"The labels ({self._labels.origin}) {how}. The metric is {TASK_METRICS[task.metric].label}."
                said = f"{self._labels.pairing or ''} {said}".strip()
                return task.replace(is_asked_for=bool(metric or scenario.labels), are_names_folded=False), said
        except BenchError as error:
            if metric or scenario.labels:
                raise
            if not (scenario.accuracy and scenario.accuracy.metric):
                self._target.notices.add("labels_not_used", f"There is no task metric. {error.message}")
        if metric:
            step = "Name a column or a file as `labels`, or put each class's samples in a folder of its own."
            raise source.origin.error(("accuracy", "metric"), f"this needs labels, and `data` has none. {step}")
        return None, ""

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Sample]:
        labels = self._labels.values if self._labels else None
        shown = {*np.linspace(0, len(self._items) - 1, PREVIEWS).astype(int).tolist()}
        for index, item in enumerate(self._items):
            arrays = self._reader.read(item)
            if index in shown:
                self.previews.append(self._preview(item, arrays, labels[index] if labels else None))
            yield Sample(item.name, self._batched(arrays), self.task.labels[index] if self.task else None)
            self._target.files.progress.advance(index + 1, len(self._items))

    def _batched(self, arrays: Arrays) -> Arrays:
        """Repeat a sample to fill the batch of the scenario's shapes, and warn of any shape that it still lacks."""
        if self._is_stream:
            return arrays
        shapes = {name: self._target.scenario.inputs.get(name, Input()).shape for name in arrays}
        # A batch is that of all inputs.
        batch = next((shape[0] for shape in shapes.values() if shape and shape[1:]), None)
        firsts = {entry.name: (entry.dims or [None])[0] for entry in self._target.inputs}
        stacked = {firsts.get(name) for name, shape in shapes.items() if shape} - {None}
        for name, shape in shapes.items():
            if not isinstance(firsts.get(name), int) and (shape or firsts.get(name) in stacked):
                arrays[name] = repeated(arrays[name], batch)
            if shape is not None and arrays[name].shape != shape and not self._target.scenario.sets(name):
                problem = f"The shape {format_shape(shape)} of '{name}' is ignored: the samples have their own"
                self._target.notices.add("no_effect", f"{problem}, which bench cannot resize. Remove it, or `data`.")
        return arrays

    def _preview(self, item: Item, arrays: Arrays, label: str | None) -> tuple[Preview, bytes]:
        png, root = io.BytesIO(), f"{self._listing.root / '_'}"[:-1]
        if image := self._reader.draw(arrays):
            image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
            image.save(png, "PNG")
        name, text = item.name.removeprefix(root)[:200], self._reader.describe(arrays)[:400]
        return Preview(name=name, label=label, text=text, image=None), png.getvalue()

    def steps(self) -> list[str]:
        """What was done to the samples, once they have been read."""
        listing, data, taken = self._listing, self._target.scenario.data or Path(), len(self._items)
        how = "the first" if self._may_be_chunks else "taken at random"
        count = f"{taken:,} of {self._total:,} samples ({how}; see `max_samples`)" if taken < self._total else ""
        said = [f"{count or counted(taken, 'sample')} from {data.name}."]
        named = labels_file(self._target.files.source)
        labels = [named] if named else usual_files(listing)
        if others := [name for name in listing.others if listing.root / name not in labels]:
            said.append(f"Ignored, since they are not {listing.kind}: {first_few(others)}.")
        return [*said, *self._reader.steps(), *filter(None, [self._labelling])]


def _expected(scenario: Scenario, inputs: Sequence[str] = ()) -> Expected:
    names = (*inputs, *scenario.columns, *filter(None, [scenario.labels]))
    return Expected(scenario.table or TableKeys(), "table", names)


def data_files(source: Source) -> tuple[Listing, list[Path]]:
    """All that a Dataset could read of `data`, other than a file that `labels` names."""
    assert source.scenario.data
    listing = list_data(source.scenario.data, labels_file(source))
    paths = [listing.root / name for name in listing.names]
    if listing.kind is Kind.TABLE:
        # The model's inputs may settle what is unclear here, and a row that names a file is never unclear.
        expected = replace(_expected(source.scenario), header_if_unclear=True)
        items = choose(items_of(listing, expected), source.scenario.max_samples or SCORED_SAMPLES)[0]
        media = media_columns(items, columns_of(items)) if items else {}
        paths += {file_of(item, column).path for item in items for column in media}
    return listing, [*paths, *usual_files(listing)]
