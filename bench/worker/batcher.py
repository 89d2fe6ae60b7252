"""Serve concurrent calls of one session in batches. deploy/session.py gets a copy of these classes."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future
from typing import Any

import numpy as np


class Batcher:
    """Stack the calls that are waiting along their first axis, and give each caller its own rows of the outputs.

    `run(feed, outputs)` calls the session. The `padded` inputs have a length on their second axis, and one of them is a
    mask: they are filled with zeros up to the longest in the batch, and the outputs are cut back. Only lengths from the
    first to the last of `padded_lengths` are padded, since those are the ones at which the answers were checked.
    """

    # A batch may be this many times as large as the inputs that it holds, so only similar lengths go together.
    MOST_PADDING = 1.25
    IDLE_S = 5.0

    def __init__(
        self, run: Any, max_batch: int, max_wait_us: int = 0, padded: Any = (), padded_lengths: Any = (0, 0)
    ) -> None:
        self._run, self._max_batch, self._max_wait_s = run, max_batch, max_wait_us / 1e6
        self._padded, (self._shortest, self._longest) = padded, padded_lengths
        self._waiting: list[WaitingCall] = []
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        # The shapes of a row of the outputs, by a call's kind and length. No length is padded before they are known.
        self._shapes: dict[tuple[object, int], list[tuple[int, ...]]] = {}

    def run(self, feed: dict[str, Any], outputs: Any = None) -> Any:
        """Return what `session.run(outputs, feed)` would. Call it from any number of threads."""
        return self.submit(feed, outputs).result()

    async def run_async(self, feed: dict[str, Any], outputs: Any = None) -> Any:
        """Do the same without blocking the event loop."""
        import asyncio

        return await asyncio.wrap_future(self.submit(feed, outputs))

    def submit(self, feed: dict[str, Any], outputs: Any = None) -> Future[Any]:
        call = WaitingCall(feed, outputs, self._padded)
        with self._changed:
            self._waiting.append(call)
            if not (self._thread and self._thread.is_alive()):  # It also ends in a fork.
                self._thread = threading.Thread(target=self._serve, daemon=True)
                self._thread.start()
            self._changed.notify_all()
        return call.result

    def run_beside(self, feed: dict[str, Any], others: list[dict[str, Any]]) -> Any:
        """Return a feed's outputs from one batch with others, however their lengths differ. It is for checking."""
        own, *calls = (WaitingCall(each, None, self._padded) for each in (feed, *others))
        self._answer([*(call for call in calls if self._can_join(own, call)), own])
        return own.result.result()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._waiting, self.IDLE_S):
                    self._thread = None
                    return
                left_s = self._waiting[0].arrived + self._max_wait_s - time.monotonic()
                self._changed.wait_for(lambda: len(self._waiting) >= self._max_batch, left_s)
                batch = self._next_batch()
                self._waiting = [call for call in self._waiting if call not in batch]
            self._answer([call for call in batch if call.result.set_running_or_notify_cancel()])

    def _next_batch(self) -> list[WaitingCall]:
        """Take the oldest call, and those that are nearest to it in length."""
        oldest, *others = self._waiting
        batch = [oldest]
        for call in sorted(others, key=lambda call: abs(call.length - oldest.length)):
            larger = [*batch, call]
            rows, tokens = sum(each.rows for each in larger), sum(each.rows * each.length for each in larger)
            is_snug = rows * max(each.length for each in larger) <= self.MOST_PADDING * tokens
            if rows <= self._max_batch and is_snug and self._can_join(oldest, call):
                batch = larger
        return batch

    def _can_join(self, one: WaitingCall, other: WaitingCall) -> bool:
        can_cut_back = all((call.kind, call.length) in self._shapes for call in (one, other))
        return one.kind is not None and one.kind == other.kind and (one.length == other.length or can_cut_back)

    def _answer(self, batch: list[WaitingCall]) -> None:
        """Where a batch fails its calls are made one by one, so that an error reaches only the caller who caused it."""
        try:
            answers = self._together(batch) if len(batch) > 1 else None
        except Exception:
            answers = None
        for number, call in enumerate(batch):
            try:
                call.result.set_result(answers[number] if answers else self._alone(call))
            except Exception as error:
                call.result.set_exception(error)

    def _alone(self, call: WaitingCall) -> Any:
        outputs = self._run(call.feed, call.outputs)
        self._note_shapes(call, outputs)
        return outputs

    def _together(self, batch: list[WaitingCall]) -> list[Any] | None:
        longest, ends = max(batch, key=lambda call: call.length), np.cumsum([call.rows for call in batch])
        feed = {name: np.concatenate([call.padded(name, longest.length) for call in batch]) for name in longest.feed}
        outputs = self._run(feed, longest.outputs)
        self._note_shapes(longest, outputs)
        found = self._row_shapes(outputs)
        shapes = [found if call.length == longest.length else self._shapes[call.kind, call.length] for call in batch]
        has_rows = all(isinstance(output, np.ndarray) and output.shape[:1] == (ends[-1],) for output in outputs)
        if not (has_rows and all(self._fits(small, large) for own in shapes for small, large in zip(own, found))):
            self._max_batch = 1  # This model's outputs cannot be divided among its callers.
            return None
        return [
            [output[(slice(end - call.rows, end), *map(slice, shape))].copy() for output, shape in zip(outputs, own)]
            for call, end, own in zip(batch, ends, shapes)
        ]

    def _note_shapes(self, call: WaitingCall, outputs: Any) -> None:
        if call.length and self._shortest <= call.length <= self._longest:
            self._shapes.setdefault((call.kind, call.length), self._row_shapes(outputs))

    @staticmethod
    def _row_shapes(outputs: Any) -> list[tuple[int, ...]]:
        return [getattr(output, "shape", ())[1:] for output in outputs]

    @staticmethod
    def _fits(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
        return len(small) == len(large) and all(one <= other for one, other in zip(small, large))


class WaitingCall:
    def __init__(self, feed: dict[str, Any], outputs: Any, padded: Any) -> None:
        self.feed, self.outputs, self._padded = dict(feed), outputs, padded
        self.arrived = time.monotonic()
        self.result: Future[Any] = Future()
        # Calls of one kind can be stacked. One that has none runs alone.
        self.kind: object = None
        self.rows, self.length = 1, 0
        if not all(isinstance(array, np.ndarray) and array.ndim > (name in padded) for name, array in feed.items()):
            return
        rows, lengths = (
            {len(array) for array in feed.values()},
            {feed[name].shape[1] for name in padded if name in feed},
        )
        if len(rows) == 1 and len(lengths) <= 1 and all(name in feed for name in padded):
            self.rows, self.length = rows.pop(), max(lengths, default=0)
            inputs = [(name, own.dtype, own.shape[1 + (name in padded) :]) for name, own in sorted(feed.items())]
            self.kind = tuple(inputs), tuple(outputs or ())

    def padded(self, name: str, length: int) -> Any:
        array = self.feed[name]
        if name not in self._padded or self.length == length:
            return array
        longer = np.zeros((self.rows, length, *array.shape[2:]), array.dtype)
        longer[:, : self.length] = array
        return longer
