"""The requests of a stream whose state may change its shape: from a placeholder, up to a window, or without end."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.core.request import SessionCall
from bench.core.text import counted
from bench.core.workload import Workload
from bench.requests.feeds import Feed, Group, Reading, batch_axes
from bench.requests.rehearsal import follow_stream
from bench.requests.stream_chunks import LEAST_CHUNKS, USUAL_CHUNKS, Chunks, StreamLoop, arrays_of
from bench.requests.stream_states import Course, timed_chunks
from bench.scenario.loader import Source
from bench.scenario.model import Model
from bench.scenario.shapes import format_shape


class ChangingChunks(Chunks):
    """The timed feeds hold states that the original model reached, so that every Plan is timed on the same chunks."""

    def __init__(self, source: Source, model: Model, folder: Path, reading: Reading) -> None:
        super().__init__(source, model, folder, reading)
        self._grows = False
        self._whole: list[Feed] = []
        """Where the state changes, the streams from which the timed feeds were taken."""
        self._chunk_labels: dict[str, str] = {}
        """Where the state grows, the label of each timed feed by its file."""

    def _workload(self) -> Workload:
        workload = super()._workload()
        if not self._whole or workload.scored_feeds:
            return workload
        # The timed feeds leave out the first state, with which every stream starts. It must be checked too.
        names = tuple(f"generated {number}" for number in range(len(self._whole)))
        return workload.replace(accuracy_feeds=tuple(feed.file for feed in self._whole), sample_names=names)

    def loop(self) -> StreamLoop:
        return super().loop().replace(changes_shape=bool(self._whole), grows=self._grows)

    def _timed(self, groups: list[Group]) -> list[Group]:
        if not self._can_change_shape():
            return super()._timed(groups)
        longest = [max(feeds, key=self._length) for feeds, _ in groups]
        courses = [*map(self._course, longest)]
        if not (all(courses) and any(course and course.changes for course in courses)):
            return super()._timed(groups)
        self._whole = longest
        self._grows = any(course and course.growing for course in courses)
        if self._grows and self._source.scenario.batch:
            problem = "the state grows, so the states of streams of different ages cannot be stacked. Remove this."
            raise self._source.origin.error(("batch",), problem)
        timed = []
        for stream, (_, weight), course in zip(longest, groups, filter(None, courses), strict=True):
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
        room_mb = self._reading.target.room_for_workers_mb()
        return follow_stream(self._model, room_mb, call, self._state, count, [*timed_chunks(count).values()])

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
        arrays = {name: state.get(name, array) for name, array in arrays_of(stream).items()}
        arrays |= {name: array.take(places, 0, mode="wrap") for name, array in arrays.items() if name not in state}
        notes = {note.name: note for note in stream.notes}
        for name, output in self._state.items():
            values = f"the output '{output}' after {counted(number - 1, 'chunk')}"
            notes[name] = notes[name].replace(shape=state[name].shape, values=values)
        return replace(stream, file=self._save(arrays), notes=tuple(notes.values()))

    def _length(self, stream: Feed) -> int:
        return max((len(array) for name, array in arrays_of(stream).items() if name not in self._state), default=1)
