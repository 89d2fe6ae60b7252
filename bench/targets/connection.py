"""bench's end of one worker: a command whose standard input and output carry the protocol."""

import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BufferedIOBase, BytesIO
from typing import IO, Any, Self, TypeVar, cast

import msgspec

from bench.core.disk import NO_ROOM
from bench.core.failure import Failure, WorkerFailure, gist
from bench.worker import protocol
from bench.worker.wire import read_message, write_message

Reply = TypeVar("Reply")
START_TIMEOUT_S, BUILD_TIMEOUT_S = 120.0, 4 * 3600.0
# On Windows, Ctrl-C does not end a wait for a lock.
LONGEST_WAIT_S = 0.5 if sys.platform == "win32" else BUILD_TIMEOUT_S


class Connection:
    """The pipes to a worker, whose process may run on another machine. A Target can subclass it."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], owner: str = "") -> None:
        """`owner` names the candidate that the worker runs for."""
        self.owner = owner
        self.cpu_s = 0.0
        """The CPU time of all its threads, from its start to its last reply."""
        self._pid: int | None = None
        self._clock_offsets_ns: deque[int] = deque(maxlen=8)
        self._replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._log: deque[bytes] = deque(maxlen=8)
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                # Out of the terminal's reach, or Ctrl-Z and `fg` would thaw a frozen worker.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise self._failure(f"cannot start {command[0]}: {error.strerror}") from None
        self._log_reader = threading.Thread(target=self._read_log, args=(self._child.stderr,), daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._read_replies, args=(self._child.stdout,), daemon=True).start()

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
        return self._pid

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    @property
    def log(self) -> str:
        """The end of what the worker printed."""
        return re.sub(r"\x1b\[[0-9;]*m|\x00", "", b"".join(self._log.copy()).decode(errors="replace"))

    def on_its_clock(self, moment_ns: int) -> int:
        """Translate a moment of `time.perf_counter_ns`. The reply that arrived soonest tells the offset best."""
        return moment_ns + max(self._clock_offsets_ns.copy())

    def send(self, op: str, **arguments: object) -> None:
        self.await_greeting()
        with suppress(OSError):  # If it has died, `receive` says how.
            write_message(cast(BufferedIOBase, self._child.stdin), {"op": op, **arguments})

    def receive(self, timeout_s: float) -> dict[str, Any]:
        reply = self._await_reply(timeout_s)
        if reply is None:
            self._log_reader.join(1)
            raise self._death()
        if "error" in reply:
            # A full disk is no fault of the Plan, and must not be recorded as one.
            if full := next((code for code in NO_ROOM if os.strerror(code) in reply["error"]), None):
                raise OSError(full, f"{os.strerror(full)}, in the cache or in the folder for temporary files")
            raise self._failure(gist(reply["error"]), Failure.RAISED)
        self.cpu_s = reply.pop("process_cpu_s", None) or 0.0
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

    def freeze(self) -> None:
        """Stop all its threads, where the Target can."""

    def thaw(self) -> None:
        """Resume the threads that `freeze` stopped."""

    def peak_bytes(self) -> int:
        """Return the peak memory of a worker that cannot report it itself."""
        return 0

    def close(self) -> None:
        """End the command. A worker that outlives it ends when it finds its input closed."""
        if sys.platform != "win32" and self._child.returncode is None:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()
        self._child.wait()
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()

    def _await_reply(self, timeout_s: float) -> dict[str, Any] | None:
        deadline = time.monotonic() + timeout_s
        while True:
            with suppress(queue.Empty):
                return self._replies.get(timeout=max(0.0, min(LONGEST_WAIT_S, deadline - time.monotonic())))
            if time.monotonic() >= deadline:
                raise self._failure(f"timed out: no answer in {timeout_s:.0f} s")

    def _failure(self, cause: str, kind: Failure = Failure.CRASHED) -> WorkerFailure:
        return WorkerFailure(cause, self.owner, self.log, kind)

    def _death(self) -> WorkerFailure:
        try:
            code = self._child.wait(5)
        except subprocess.TimeoutExpired:
            return self._failure("crashed: it closed its pipe")
        if code == -9:
            return self._failure("crashed: killed by SIGKILL, most likely for lack of memory", Failure.KILLED)
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        if missing := re.search(r"No module named '([\w.]+)'\s*$", self.log):
            return self._failure(f"crashed: {how} (No module named '{missing[1]}')")
        return self._failure(f"crashed: {how}")

    def _read_replies(self, stream: BufferedIOBase) -> None:
        with stream:
            # What a site hook prints before the greeting belongs to the log, and can be endless.
            while (line := stream.readline(4096)) and not line.startswith(b'{"bench_worker"'):
                self._log.append(line)
            try:
                reply = read_message(BytesIO(line))
                while reply is not None:
                    if "clock_ns" in reply:
                        self._clock_offsets_ns.append(reply.pop("clock_ns") - time.perf_counter_ns())
                    self._replies.put(reply)
                    reply = read_message(stream)
            except (ValueError, TypeError, KeyError, MemoryError) as error:
                self._replies.put({"error": f"the worker's reply cannot be read: {error!r}"})
        self._replies.put(None)

    def _read_log(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 4096):
                self._log.append(chunk)
