"""Count the calls of each process of a server, and their time, in a file that bench reads while the server runs."""

from __future__ import annotations

import functools
import mmap
import os
import struct
import threading
import time
from pathlib import Path
from typing import Any

import onnxruntime as ort

# The number of calls, and their ns. `bench.requests.server_process` reads it.
COUNTS = struct.Struct("<2Q")


class Meter:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._start_afresh()

    def install(self) -> None:
        for name in ("run", "run_with_ort_values", "run_with_iobinding"):
            setattr(ort.InferenceSession, name, self._timed(getattr(ort.InferenceSession, name)))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock, self._calls, self._ns = threading.Lock(), 0, 0
        self._counts: mmap.mmap | None = None

    def _timed(self, original: Any) -> Any:
        @functools.wraps(original)
        def call(*given: Any, **named: Any) -> Any:
            began = time.perf_counter_ns()
            result = original(*given, **named)
            self._add(time.perf_counter_ns() - began)
            return result

        return call

    def _add(self, ns: int) -> None:
        with self._lock:
            self._counts = self._counts or self._new_file()
            self._calls, self._ns = self._calls + 1, self._ns + ns
            COUNTS.pack_into(self._counts, 0, self._calls, self._ns)

    def _new_file(self) -> mmap.mmap:
        with (self._folder / f"meter-{os.getpid()}").open("w+b") as file:
            file.write(bytes(COUNTS.size))
            file.flush()
            return mmap.mmap(file.fileno(), COUNTS.size)
