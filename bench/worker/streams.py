"""Calls whose outputs are the state of the next."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection
from itertools import cycle
from typing import Any

import numpy as np

from .caller import Loop
from .outputs import flatten

Feed = dict[str, Any]
# Where the state grows, the streams are spread over an early, a middle and a late chunk.
TIMED_CHUNKS = 3


class StreamLoop(Loop):
    """The one call of a request is made for each chunk. The inputs that are not state have a first axis of chunks."""

    _timed: Streams | None = None

    def bind(self, request: dict[str, Any], feeds: list[Feed]) -> Callable[..., Any]:
        self._timed = self._timed or self._open(request)
        return self._timed.bind(feeds[0])

    def outputs(self, request: dict[str, Any], feeds: list[Feed]) -> dict[str, Any]:
        whole = self._open(request).whole(feeds[0])
        return flatten([*whole], [*whole.values()])

    def check_first_call(self) -> None:
        if self._timed:
            self._timed.require_fit()

    def _open(self, request: dict[str, Any]) -> Streams:
        caller, name = self.caller, request["calls"][0]["session"]
        return Streams(caller.runners[name], caller.output_names[name], request["settings"], caller.streams)


class Streams:
    """The streams of one caller, whose chunks are served in turn."""

    def __init__(self, run: Callable[[Feed], Any], outputs: list[str], stream: dict[str, Any], count: int) -> None:
        self._run, self._outputs, self._stream, self._count = run, outputs, stream, count
        self._axes = stream["axes"]
        self._sources = [(name, outputs.index(output)) for name, output in stream["state"].items()]
        self._states: deque[Feed] = deque()
        self._start: Feed = {}

    def bind(self, feed: Feed) -> Callable[..., Any]:
        """A function that serves the next chunk. A feed that stacks several streams takes the number that wait."""
        start, chunks = split_stream(feed, self._stream["state"])
        if self._stream["grows"]:
            return self._repeating(start, chunks[0])
        sources, run, upcoming = self._sources, self._run, cycle(chunks)
        if not self._states:
            self._start, self._states = start, _copies(start, self._count)
        state_axes = [(name, axis) for name, axis in self._axes.items() if name in self._start]
        if any(start[name].shape[axis] != self._start[name].shape[axis] for name, axis in state_axes):
            return lambda count=1: self._together(next(upcoming), start, count)
        # Frames of another size have a state of another size, and so are other streams.
        fits = all(state.shape == self._start[name].shape for name, state in start.items())
        states = self._states if fits else _copies(start, self._count)

        def serve() -> Any:
            outputs = run({**next(upcoming), **states.popleft()})
            states.append({name: outputs[index] for name, index in sources})
            return outputs

        return serve

    def _repeating(self, state: Feed, chunk: Feed) -> Callable[[], Any]:
        """Serve one chunk of a state that grows. If that were fed back, a faster Plan would reach costlier chunks."""
        feeds = cycle([{**chunk, **own} for own in _copies(state, math.ceil(self._count / TIMED_CHUNKS))])
        return lambda: self._run(next(feeds))

    def whole(self, feed: Feed) -> Feed:
        """The outputs of all chunks of one stream from its start, and the last state. Each has an axis of chunks."""
        state, chunks = split_stream(feed, self._stream["state"])
        fed_back = {index for _, index in self._sources}
        others: dict[int, list[Any]] = {index: [] for index in range(len(self._outputs)) if index not in fed_back}
        for chunk in chunks:
            outputs = self._run({**chunk, **state})
            state = {name: outputs[index] for name, index in self._sources}
            for index, own in others.items():
                own.append(outputs[index])
        stacked = {self._outputs[index]: _stacked(own) for index, own in others.items()}
        return stacked | {self._outputs[index]: _stacked([state[name]]) for name, index in self._sources}

    def _together(self, chunk: Feed, padding: Feed, count: int) -> Any:
        waiting, states = [self._states.popleft() for _ in range(count)], {}
        for name, _ in self._sources:
            axis = self._axes[name]
            rest = padding[name][_along(axis, count * waiting[0][name].shape[axis], None)]
            states[name] = np.concatenate([*(state[name] for state in waiting), rest], axis)
        outputs = self._run({**chunk, **states})
        for name, index in self._sources:
            axis = self._axes[name]
            width = waiting[0][name].shape[axis]
            for number, state in enumerate(waiting):
                state[name] = outputs[index][_along(axis, number * width, (number + 1) * width)]
        self._states.extend(waiting)
        return outputs

    def require_fit(self) -> None:
        """Raise if the last call left a state of another shape, unless the state is known to change its shape."""
        if self._stream["changes_shape"]:
            return
        for name, index in self._sources:
            if (made := list(self._states[-1][name].shape)) != (given := list(self._start[name].shape)):
                problem = f"the output '{self._outputs[index]}' has the shape {made}"
                raise ValueError(f"The state does not match: {problem}, and the input '{name}' that it feeds {given}")


def split_stream(feed: Feed, state: Collection[str]) -> tuple[Feed, list[Feed]]:
    """Split a stream's feed into its first state and its chunks."""
    others = {name: array for name, array in feed.items() if name not in state}
    count = max((len(array) for array in others.values() if array.ndim), default=1)
    chunks = [{name: a[n, ...] if a.ndim else a for name, a in others.items()} for n in range(count)]
    return {name: feed[name] for name in state}, chunks


def _copies(state: Feed, count: int) -> deque[Feed]:
    return deque({name: array.copy() for name, array in state.items()} for _ in range(count))


def _stacked(chunks: list[Any]) -> Any:
    """Stack the chunks into one array, or keep one array for each where their shapes differ."""
    if len({*map(np.shape, chunks)}) == 1:
        return np.stack(chunks)
    return [np.asarray(chunk)[None] for chunk in chunks]


def _along(axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))
