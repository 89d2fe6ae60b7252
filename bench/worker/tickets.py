"""The head of a request queue: a counter that callers share."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, held: bool) -> None:
        os.lseek(descriptor, 0, os.SEEK_SET)
        while True:
            try:
                # The blocking mode retries only once a second.
                return msvcrt.locking(descriptor, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)
            except PermissionError:
                if not held:
                    raise

else:
    import fcntl

    def _lock(descriptor: int, held: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX if held else fcntl.LOCK_UN)


class LocalTickets:
    """The counter for the threads of one process. A file would add system calls to every request's CPU time."""

    def __init__(self) -> None:
        self._next, self._lock = 0, threading.Lock()

    def take(self, how_many: Callable[[int], int]) -> tuple[int, int]:
        with self._lock:
            first = self._next
            count = how_many(first)
            self._next += count
            return first, count


class Tickets:
    """The counter for several processes, in a locked file. Each caller opens its own."""

    def __init__(self, path: str) -> None:
        Path(path).parent.mkdir(exist_ok=True)
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0))

    def close(self) -> None:
        os.close(self._descriptor)

    def take(self, how_many: Callable[[int], int]) -> tuple[int, int]:
        """Return the first number not yet taken, and how many were taken from there."""
        _lock(self._descriptor, True)
        try:
            os.lseek(self._descriptor, 0, os.SEEK_SET)
            first = int.from_bytes(os.read(self._descriptor, 8), "little")
            count = how_many(first)
            os.lseek(self._descriptor, 0, os.SEEK_SET)
            os.write(self._descriptor, (first + count).to_bytes(8, "little"))
            return first, count
        finally:
            _lock(self._descriptor, False)
