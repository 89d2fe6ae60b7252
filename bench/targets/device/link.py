"""One connection to the agent on a device. All workers and files share it. docs/protocol.md describes its messages."""

import itertools
import queue
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from bench.targets.channel import LONGEST_WAIT_S
from bench.targets.device.shell import Shell
from bench.worker.wire import read_message, write_message

Message = dict[str, Any]
# Each side takes the other for gone after this long a silence, and speaks ten times as often.
PATIENCE_S = 60
# Bytes travel in parts, so that a slow link is not taken for a dead one.
PART_BYTES = 1 << 18
CLOSING_S = 10.0


class LinkLost(Exception):
    pass


class AgentError(Exception):
    """The device's own words for why it could not do something."""


class Link:
    def __init__(self, shell: Shell) -> None:
        """The shell has been told to become the agent. Raises BenchError if it does not."""
        self._shell, self._numbers = shell, itertools.count(1)
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._askers: dict[int, queue.SimpleQueue[Message | None]] = {}
        self.listeners: dict[int, Callable[[Message | None], None]] = {}
        """By the number of a worker, what takes its events. None tells it that the link is lost."""
        self._lost, self._heard = threading.Event(), time.monotonic()
        self._clock_offsets_ns: deque[int] = deque(maxlen=64)
        self.round_trip_s = 0.0
        threading.Thread(target=self._watch, daemon=True).start()
        while (line := shell.output.readline()) and not line.startswith(b'{"bench_worker"'):
            pass
        if not line:
            self._lost.set()
            raise shell.failure()
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    @property
    def is_lost(self) -> bool:
        return self._lost.is_set()

    def new_number(self) -> int:
        return next(self._numbers)

    def tell(self, op: str, **arguments: object) -> None:
        self._outbox.put({"op": op, **arguments})

    def ask(self, op: str, **arguments: object) -> Message:
        return self.ask_all([{"op": op, **arguments}])[0]

    def ask_all(self, messages: Iterable[Message]) -> list[Message]:
        """Send them all, and then wait for their replies. Raises LinkLost, or AgentError."""
        arrivals: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        count = 0
        for message in messages:
            number, count = self.new_number(), count + 1
            self._askers[number] = arrivals
            self._outbox.put(message | {"id": number})
        replies: list[Message] = []
        while len(replies) < count:
            if self.is_lost and arrivals.empty():
                raise LinkLost
            with suppress(queue.Empty):
                if reply := arrivals.get(timeout=LONGEST_WAIT_S):
                    replies.append(reply)
        if error := next((reply["error"] for reply in replies if "error" in reply), None):
            raise AgentError(error)
        return replies

    def time_round_trip(self) -> None:
        times_s = []
        for _ in range(3):
            began = time.perf_counter()
            self.ask("ping")
            times_s.append(time.perf_counter() - began)
        self.round_trip_s = sorted(times_s)[1]

    def on_its_clock(self, moment_ns: int) -> int:
        """Translate a moment, and put it off by as long as a message may need to get there."""
        return moment_ns + max(self._clock_offsets_ns.copy()) + int(2e9 * self.round_trip_s)

    def tell_to_end(self) -> None:
        self._outbox.put(None)

    def close(self) -> None:
        """End the agent's input, and wait until it has ended its workers and removed its job's folder."""
        self.tell_to_end()
        with suppress(subprocess.TimeoutExpired):
            self._shell.process.wait(0 if self.is_lost else CLOSING_S)
        self._shell.close()

    def _read(self) -> None:
        with self._shell.output as stream, suppress(ValueError, TypeError, KeyError, MemoryError, OSError):
            while (message := read_message(stream)) is not None:
                self._heard = time.monotonic()
                self._clock_offsets_ns.append(message["clock_ns"] - time.perf_counter_ns())
                if "id" in message:
                    self._askers.pop(message["id"]).put(message)
                elif listener := self.listeners.get(message.get("worker", 0)):
                    listener(message)
        self._lose()

    def _write(self) -> None:
        with suppress(OSError, ValueError), self._shell.input as stream:
            while not self.is_lost:
                try:
                    message = self._outbox.get(timeout=PATIENCE_S / 10)
                except queue.Empty:
                    message = {"op": "ping"}
                if message is None:
                    return
                write_message(stream, message)

    def _watch(self) -> None:
        """A link that dies without a word, as when a board loses power, ends no read and no write."""
        while not self._lost.wait(PATIENCE_S / 10):
            if time.monotonic() - self._heard > PATIENCE_S:
                self._lose()

    def _lose(self) -> None:
        self._lost.set()
        self._shell.process.kill()
        for arrivals in [*self._askers.values()]:
            arrivals.put(None)
        for listener in [*self.listeners.values()]:
            listener(None)


def as_tensors(content: bytes | memoryview) -> list[Any]:
    return [np.frombuffer(content, np.uint8)]
