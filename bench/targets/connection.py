"""A worker that is a command, whose standard input and output carry the protocol."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from io import BufferedIOBase, BytesIO
from typing import IO, Any, cast

from bench.core.failure import Failure, WorkerFailure
from bench.targets.channel import Channel
from bench.worker.wire import read_message, write_message

BUILD_TIMEOUT_S = 4 * 3600.0


class Log:
    """The end of what a process prints."""

    def __init__(self, stream: IO[bytes] | None = None) -> None:
        """A thread reads `stream` until it ends."""
        self._chunks: deque[bytes] = deque(maxlen=8)
        self._reader = threading.Thread(target=self._read, args=(stream,), daemon=True)
        if stream:
            self._reader.start()

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    @property
    def text(self) -> str:
        return re.sub(r"\x1b\[[0-9;]*m|\x00", "", b"".join(self._chunks.copy()).decode(errors="replace"))

    def at_its_end(self) -> str:
        self._reader.join(1)
        return self.text

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 4096):
                self.add(chunk)


class Connection(Channel):
    """The pipes to a worker, whose process may run on another machine. A Target can subclass it."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], owner: str = "") -> None:
        super().__init__(owner)
        self._log = Log()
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
        self._log = Log(self._child.stderr)
        threading.Thread(target=read_replies, args=(self._child.stdout, self._deliver, self._log), daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    @property
    def log(self) -> str:
        return self._log.text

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

    def _write(self, message: dict[str, Any]) -> None:
        with suppress(OSError):
            write_message(cast(BufferedIOBase, self._child.stdin), message)

    def _death(self) -> WorkerFailure:
        log = self._log.at_its_end()
        try:
            return self._failure(*cause_of_death(self._child.wait(5), log))
        except subprocess.TimeoutExpired:
            return self._failure("crashed: it closed its pipe")


def cause_of_death(code: int, log: str) -> tuple[str, Failure]:
    """`code` is a process's exit code, or the negative number of the signal that ended it."""
    if code == -9:
        return "crashed: killed by SIGKILL, most likely for lack of memory", Failure.KILLED
    how = f"exit code {code}"
    if code < 0:
        how = str(signal.strsignal(-code)) if -code in signal.valid_signals() else f"signal {-code}"
    if missing := re.search(r"No module named '([\w.]+)'\s*$", log):
        return f"crashed: {how} (No module named '{missing[1]}')", Failure.CRASHED
    return f"crashed: {how}", Failure.CRASHED


def read_replies(stream: BufferedIOBase, deliver: Callable[[dict[str, Any] | None], None], log: Log) -> None:
    """Deliver each reply of a worker, and then None."""
    with stream:
        # What a site hook prints before the greeting belongs to the log, and can be endless.
        while (line := stream.readline(4096)) and not line.startswith(b'{"bench_worker"'):
            log.add(line)
        try:
            reply = read_message(BytesIO(line))
            while reply is not None:
                deliver(reply)
                reply = read_message(stream)
        except (ValueError, TypeError, KeyError, MemoryError) as error:
            deliver({"error": f"the worker's reply cannot be read: {error!r}"})
    deliver(None)
