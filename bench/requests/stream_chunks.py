"""The requests of a scenario with `stream`. Each feed is a whole stream: its first state, and its chunks in a row."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydantic import Field

from bench.core.errors import BenchError
from bench.core.outputs import read_arrays
from bench.core.record import Record
from bench.core.request import SessionCall
from bench.core.text import counted
from bench.core.workload import Shape, Workload
from bench.requests.feeds import LEAST_SAMPLES, Feed, Feeds, Group, Reading, batch_axes, named, stacked
from bench.requests.rehearsal import Course, follow_stream, timed_chunks
from bench.requests.samples.dataset import Sample
from bench.requests.samples.reader import Arrays
from bench.scenario.loader import Source
from bench.scenario.model import Model
from bench.scenario.schema import Input, MixEntry
from bench.scenario.shapes import format_shape
from bench.scenario.state import pair_state

# The length of a generated stream, unless it would then hold more elements than this.
USUAL_CHUNKS, LEAST_CHUNKS, MOST_ELEMENTS = 64, 4, 16_000_000
# Files that are chunks make one stream, which is in memory as a whole, until it has this many elements.
MOST_JOINED_ELEMENTS = 100_000_000


class StreamLoop(Record):
    """A call takes one chunk, and the state that the chunk before it left."""

    state: dict[str, str]
    """Maps each state input to the output that feeds it."""
    every_ms: float | None = None
    """None for a recurrent model with no clock."""
    axes: dict[str, int] = Field(default_factory=dict)
    """The axis along which each input of several streams is stacked."""
    changes_shape: bool = False
    """If the state changes its shape, the timed feeds hold a state that the original model reached."""
    grows: bool = False
    """If the state never stops growing, each timed feed is one chunk, whose state is given again at every call."""


class Chunks(Feeds):
    """A stream's state may change its shape: from a placeholder, up to a window, or without end."""

    def __init__(self, source: Source, model: Model, folder: Path, reading: Reading) -> None:
        scenario = source.scenario
        assert scenario.stream
        try:
            self._state = pair_state(model, scenario.stream.state)
        except ValueError as error:
            raise source.origin.error(("stream", "state"), str(error)) from None
        inputs, self._asked = dict(scenario.inputs), scenario.stream
        for name in self._state:
            spec = inputs.get(name, Input())
            if spec.model_fields_set <= {"shape"}:
                spec = spec.model_copy(update={"value": [0]})
            # An axis of a state that has no name counts its streams.
            dims = next(entry.dims for entry in model.inputs if entry.name == name) or ()
            if spec.shape is None and [dim for dim in dims if not isinstance(dim, int)] == [None]:
                spec = spec.model_copy(update={"shape": tuple(1 if dim is None else dim for dim in dims)})
            inputs[name] = spec
        source = replace(source, scenario=scenario.model_copy(update={"inputs": inputs}))
        super().__init__(source, model, folder, reading)
        self._grows = False
        self._whole: list[Feed] = []
        """Where the state changes, the streams from which the timed feeds were taken."""
        self._chunk_labels: dict[str, str] = {}
        """Where the state grows, the label of each timed feed by its file."""

    def loop(self) -> StreamLoop:
        """Call this after `workload`, which finds out how the state behaves."""
        batch = self._source.scenario.batch
        axes = {name: own[0] for name, own in batch_axes(batch, self._model).items()} if batch else {}
        for name in self._state:
            if batch and name not in axes:
                problem = f"the state '{name}' must be stacked too. Give the axis of each input under `batch.axes`."
                raise self._source.origin.error(("batch",), problem)
        every_ms, changes = self._asked.every, bool(self._whole)
        return StreamLoop(state=self._state, every_ms=every_ms, axes=axes, changes_shape=changes, grows=self._grows)

    def _workload(self) -> Workload:
        workload = super()._workload()
        if not self._whole or workload.scored_feeds:
            return workload
        # The timed feeds leave out the first state, with which every stream starts. It must be checked too.
        names = tuple(f"generated {number}" for number in range(len(self._whole)))
        return workload.replace(accuracy_feeds=tuple(feed.file for feed in self._whole), sample_names=names)

    def _samples(self) -> list[Feed]:
        """A file is a whole stream, or else the files in their order are its chunks."""
        fed = tuple(replace(e, kind="optional") if e.name in self._state else e for e in self._model.inputs)
        dataset = self._open(fed, has_labels=False)
        feeds, waiting = [], list[tuple[Sample, Arrays]]()
        for sample in dataset:
            chunks = self._split(sample.arrays, sample.name)
            if chunks[1:]:
                feeds.append(named(self._stream(MixEntry(), chunks), sample))
                continue
            waiting.append((sample, chunks[0]))
            if len(waiting) == (self._asked.chunks or _most_chunks(chunks[0])):
                feeds += self._joined(waiting, len(dataset))
                waiting.clear()
        return feeds + self._joined(waiting, len(dataset))

    def _joined(self, chunks: list[tuple[Sample, Arrays]], files: int) -> list[Feed]:
        """Join chunks into a stream. Where a gate needs more samples than that gives, its pieces are streams too."""
        streams = [chunks] if chunks else []
        if self._source.scenario.is_scored and LEAST_SAMPLES <= len(chunks) > files / LEAST_SAMPLES:
            ends = np.linspace(0, len(chunks), LEAST_SAMPLES + 1).astype(int)
            first, *others = (chunks[start:end] for start, end in pairwise(ends))
            # Every second sample is held out, and the whole must be among those.
            streams = [first, chunks, *others]
        return [named(self._stream(MixEntry(), [chunk for _, chunk in own]), own[0][0]) for own in streams]

    def _start_of(self, stream: Feed) -> Feed:
        """A worker holds the chunks that it times, and a whole recording would count in its memory."""
        count, arrays = self._asked.chunks or USUAL_CHUNKS, _arrays_of(stream)
        chunked = {name: array for name, array in arrays.items() if name not in self._state}
        if all(len(array) <= count for array in chunked.values()):
            return stream
        return replace(stream, file=self._save(arrays | {name: array[:count] for name, array in chunked.items()}))

    def _split(self, sample: Arrays, path: str) -> list[Arrays]:
        ranks = {entry.name: len(entry.dims or ()) for entry in self._model.inputs}
        rows = {name: array for name, array in sample.items() if array.ndim > ranks[name]}
        counts = {len(array) for array in rows.values()} or {1}
        if len(counts) > 1 or not min(counts) or rows.keys() & self._state.keys():
            step = "Give each input that is not state the same number of chunks, along a first axis."
            raise BenchError("bad_data", f"{path} is not one stream. {step}")
        return [sample | {name: array[n, ...] for name, array in rows.items()} for n in range(min(counts))]

    def _request(self, mix: MixEntry, sample: Arrays) -> Feed:
        elements = sum(array.size for array in self._fill(mix, {})[0].values())
        usual = min(USUAL_CHUNKS, max(LEAST_CHUNKS, MOST_ELEMENTS // max(1, elements)))
        self._require_room(elements * (self._asked.chunks or usual), is_sample=False)
        return self._stream(mix, [{}] * (self._asked.chunks or usual))

    def _stream(self, mix: MixEntry, samples: list[Arrays]) -> Feed:
        rng = np.random.default_rng(self._saved)
        first, words, dims = self._fill(mix, samples[0], rng)
        chunks = [first, *(self._fill(mix, sample, rng)[0] for sample in samples[1:])]
        others = [name for name in first if name not in self._state]
        for name in others:
            if len({chunk[name].shape for chunk in chunks}) > 1:
                problem = f"The chunks of one stream differ in the shape of '{name}'."
                raise BenchError("bad_data", f"{problem} Make them equal.")
        words |= {name: f"{words[name]}, and then the output '{output}'" for name, output in self._state.items()}
        return self._keep(first, words, dims, first | {name: np.stack([c[name] for c in chunks]) for name in others})

    def _stacked(self, shape: Shape, axes: dict[str, list[int]], size: int) -> str:
        # In the file, every input but the state has a first axis of chunks.
        shifted = {name: own if name in self._state else [axis + 1 for axis in own] for name, own in axes.items()}
        saved = stacked(shape, shifted, size)
        self._note({name: array if name in self._state else array[0, ...] for name, array in saved.items()})
        return self._save(saved)

    def _groups(self, samples: list[Feed]) -> list[Group]:
        """The timed feeds hold states that the original model reached, so every Plan is timed on the same chunks."""
        groups = super()._groups(samples)
        longest = [max(feeds, key=self._length) for feeds, _ in groups] if self._can_change_shape() else []
        courses = [*filter(None, map(self._course, longest))]
        if len(courses) < len(longest) or not any(course.changes for course in courses):
            return [([*map(self._start_of, feeds)], weight) for feeds, weight in groups]
        self._whole = longest
        self._grows = any(course.growing for course in courses)
        if self._grows and self._source.scenario.batch:
            problem = "the state grows, so the states of streams of different ages cannot be stacked. Remove this."
            raise self._source.origin.error(("batch",), problem)
        timed = []
        for stream, (_, weight), course in zip(longest, groups, courses, strict=True):
            timed += [([feed], weight) for feed in self._under_way(stream, course)]
        return timed

    def _labels(self, requests: list[Feed]) -> list[str]:
        if not self._grows:
            return super()._labels(requests)
        labels = [self._chunk_labels[request.file] for request in requests]
        if not self._whole[1:]:
            return labels
        streams = np.repeat(super()._labels(self._whole), len(labels) // len(self._whole))
        return [f"{stream}, {label}" for stream, label in zip(streams, labels, strict=True)]

    def _can_change_shape(self) -> bool:
        """Whether a state has a dynamic axis that is not known to count streams."""
        batch = self._source.scenario.batch
        stacked_along = batch_axes(batch, self._model) if batch else {}
        return any(
            not (isinstance(dim, int) or "batch" in str(dim).lower() or axis in stacked_along.get(entry.name, ()))
            for entry in self._model.inputs
            if entry.name in self._state
            for axis, dim in enumerate((None,) if entry.dims is None else entry.dims)
        )

    def _course(self, stream: Feed) -> Course | None:
        """Trace the stream's start, and where the state still grows there, the whole recording or a long stream."""
        length = max(LEAST_CHUNKS, self._asked.chunks or self._length(stream))
        course = self._followed(stream, min(length, USUAL_CHUNKS))
        if not (course and course.growing):
            return course
        if self._asked.chunks or self._source.scenario.data:
            return self._followed(stream, length) if length > USUAL_CHUNKS else course
        longer = self._try(stream, course.long_stream())
        if longer and longer.failure:
            # Nobody asked for this length, and a model may have a longest stream.
            longer = self._followed(stream, len(longer.shapes) - 1)
        return longer

    def _try(self, stream: Feed, count: int) -> Course | None:
        call = SessionCall(feed=stream.file, inputs=tuple(note.name for note in stream.notes))
        return follow_stream(self._model, self._reading.target.room_for_workers_mb(), call, self._state, count)

    def _followed(self, stream: Feed, count: int) -> Course | None:
        course = self._try(stream, count)
        if course and course.failure:
            state = ", ".join(f"'{name}' {format_shape(shape)}" for name, shape in course.shapes[-1].items())
            problem = f"the model fails at chunk {len(course.shapes):,}, with the state {state}: {course.failure}."
            step = "Check `stream.state`, or give shorter streams with `stream.chunks` or `data`."
            raise self._source.origin.error(("stream",), f"{problem} {step}")
        return course

    def _under_way(self, stream: Feed, course: Course) -> list[Feed]:
        """What is timed: the stream once its state has settled, or else an early, a middle and a late chunk of it."""
        numbers = timed_chunks(len(course.shapes))
        # A provider that compiles for a range of shapes must be given them all.
        for shapes in course.shapes:
            self._note({name: np.broadcast_to(0, shape) for name, shape in shapes.items()})
        if not self._grows:
            count = min(self._length(stream), self._asked.chunks or USUAL_CHUNKS)
            return [self._from_chunk(stream, numbers["middle"], course, count)]
        if course.growing:
            step = (
                "An early, a middle and a late chunk are timed, each with its own latency, and the other figures are "
                "over those three. Set `stream.chunks` to the length of your streams, or have the model trim its state."
            )
            self._reading.notices.add("state_grows", f"{course.growth()} {step}")
        feeds = {f"{age} chunk {n}": self._from_chunk(stream, n, course, 1) for age, n in numbers.items()}
        self._chunk_labels |= {feed.file: label for label, feed in feeds.items()}
        return [*feeds.values()]

    def _from_chunk(self, stream: Feed, number: int, course: Course, count: int) -> Feed:
        """`count` chunks from the one with this number, and the state that it takes. A stream that ends repeats."""
        state, places = course.states[number], range(number - 1, number - 1 + count)
        arrays = {name: state.get(name, array) for name, array in _arrays_of(stream).items()}
        arrays |= {name: array.take(places, 0, mode="wrap") for name, array in arrays.items() if name not in state}
        notes = {note.name: note for note in stream.notes}
        for name, output in self._state.items():
            values = f"the output '{output}' after {counted(number - 1, 'chunk')}"
            notes[name] = notes[name].replace(shape=state[name].shape, values=values)
        return replace(stream, file=self._save(arrays), notes=tuple(notes.values()))

    def _length(self, stream: Feed) -> int:
        return max((len(array) for name, array in _arrays_of(stream).items() if name not in self._state), default=1)


def _arrays_of(stream: Feed) -> Arrays:
    return {note.name: array for note, array in zip(stream.notes, read_arrays(stream.file), strict=True)}


def _most_chunks(chunk: Arrays) -> int:
    return max(LEAST_CHUNKS, MOST_JOINED_ELEMENTS // max(1, sum(array.size for array in chunk.values())))
