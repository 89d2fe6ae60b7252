"""bench's end of one worker, however its messages travel."""

import os
import queue
import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import Any, Self, TypeVar

import msgspec

from bench.core.disk import NO_ROOM
from bench.core.failure import Failure, WorkerFailure, gist
from bench.worker import protocol

Reply = TypeVar("Reply")
START_TIMEOUT_S = 120.0
# On Windows, Ctrl-C does not end a wait for a lock.
LONGEST_WAIT_S = 0.5 if sys.platform == "win32" else 3600.0


class Channel(ABC):
    def __init__(self, owner: str = "") -> None:
        """`owner` names the candidate that the worker runs for."""
        self.owner = owner
        self.opened_ms: float | None = None
        """Where the target can tell: the time from starting the worker, or opening its page, until it greeted."""
        self.is_spoiled = False
        """Whether it was held up in a way that says nothing of its Plan."""
        self._cpu_s = 0.0
        self._pid: int | None = None
        self._clock_offsets_ns: deque[int] = deque(maxlen=8)
        self._replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def await_greeting(self) -> int:
        """Wait until the worker is ready, and return its id in its own machine's process table."""
        if self._pid is None:
            greeting = self.receive(START_TIMEOUT_S)
            if greeting["bench_worker"] != protocol.VERSION:
                versions = f"version {greeting['bench_worker']} of the protocol, and bench speaks {protocol.VERSION}"
                raise self._failure(f"the worker speaks {versions}")
            self._pid = int(greeting["pid"])
            self.opened_ms = greeting.get("opened_ms")
        return self._pid

    @property
    @abstractmethod
    def is_alive(self) -> bool: ...

    @property
    def cpu_s(self) -> float:
        """The CPU time of all its threads, from its start to its last reply."""
        return self._cpu_s

    @property
    def log(self) -> str:
        """The end of what the worker printed."""
        return ""

    def on_its_clock(self, moment_ns: int) -> int:
        """Translate a moment of `time.perf_counter_ns`. The reply that arrived soonest tells the offset best."""
        return moment_ns + max(self._clock_offsets_ns.copy())

    def send(self, op: str, **arguments: object) -> None:
        self.await_greeting()
        self._write({"op": op, **arguments})

    def receive(self, timeout_s: float) -> dict[str, Any]:
        reply = self._await_reply(timeout_s)
        if reply is None:
            raise self._death()
        if "error" in reply:
            # A full disk is no fault of the Plan, and must not be recorded as one.
            if full := next((code for code in NO_ROOM if os.strerror(code) in reply["error"]), None):
                raise OSError(full, f"{os.strerror(full)}, in the cache or in the folder for temporary files")
            raise self._failure(gist(reply["error"]), Failure.RAISED)
        self._cpu_s = reply.pop("process_cpu_s", None) or 0.0
        return reply

    def receive_as(self, kind: type[Reply], timeout_s: float) -> Reply:
        """Receive a reply, which must be of this type of the protocol."""
        try:
            return msgspec.convert(self.receive(timeout_s), kind)
        except msgspec.ValidationError as error:
            raise self._failure(f"the worker's reply breaks the protocol: {error}") from None

    def ask(self, op: str, kind: type[Reply], timeout_s: float, **arguments: object) -> Reply:
        self.send(op, **arguments)
        return self.receive_as(kind, timeout_s)

    def freeze(self) -> None:  # noqa: B027
        """Stop all its threads, where the Target can."""

    def thaw(self) -> None:  # noqa: B027
        """Resume the threads that `freeze` stopped."""

    def peak_bytes(self) -> int:
        """Return the peak memory of a worker that cannot report it itself."""
        return 0

    def revisit(self) -> None:
        """Open its page again, with the browser's cache as the first visit has left it."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _write(self, message: dict[str, Any]) -> None:
        """Send a message. If the worker has died, `receive` says how."""

    @abstractmethod
    def _death(self) -> WorkerFailure:
        """Say why no more replies will come."""

    def _deliver(self, reply: dict[str, Any] | None) -> None:
        """Take a reply, from any thread. None is the end of them."""
        if reply and "clock_ns" in reply:
            self._clock_offsets_ns.append(reply.pop("clock_ns") - time.perf_counter_ns())
        self._replies.put(reply)

    def _await_reply(self, timeout_s: float) -> dict[str, Any] | None:
        deadline = time.monotonic() + timeout_s
        while True:
            with suppress(queue.Empty):
                return self._replies.get(timeout=max(0.0, min(LONGEST_WAIT_S, deadline - time.monotonic())))
            if time.monotonic() >= deadline:
                raise self._failure(f"timed out: no answer in {timeout_s:.0f} s")

    def _failure(self, cause: str, kind: Failure = Failure.CRASHED) -> WorkerFailure:
        return WorkerFailure(cause, self.owner, self.log, kind)
