"""What a recording keeps of a program's calls. However long it runs, that is bounded."""

from __future__ import annotations

import mmap
import os
import random
import struct
import sys
import threading
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# `bench.jobs.record_log` reads these rows.
ROW = struct.Struct("<11Q")
# The calls of one session in one process that its file has room for at first, and the last that are kept.
FIRST_CALLS, MOST_CALLS = 50, 20_000
# For one model, over all processes. A single sample may be larger than these bytes, up to the last.
MOST_SAMPLES, SAMPLE_BYTES, LARGEST_SAMPLE = 64, 256_000_000, 1_000_000_000
# After the first few, samples are saved only while the further ones have taken less than this share of the time.
FIRST_SAMPLES, SAVING_SHARE = 8, 0.01


if sys.platform == "linux":
    import resource

    def count_sleeps() -> int:
        """How often this thread has given up its CPU of its own accord."""
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

else:
    # No such count is kept for a thread, so it may have slept between any two readings.
    count_sleeps = time.perf_counter_ns


class CallLog:
    """A row for each call, which also holds the number and the time of all calls so far.

    The file is mapped, since a write after each call costs tens of µs, and a buffer would be lost with its process.
    """

    def __init__(self, folder: Path, key: str) -> None:
        self._path = folder / f"{key}-{os.getpid()}-{time.perf_counter_ns()}"
        self._lock, self._count, self._total_ns = threading.Lock(), 0, 0
        self._rows: Any = b""

    def add(self, began: int, ended: int, *rest: int) -> None:
        """`rest` are the row's other columns, in the order of `bench.jobs.record_log.COLUMNS`."""
        with self._lock:
            offset = self._count % MOST_CALLS * ROW.size
            if offset == len(self._rows):
                self._grow(min(MOST_CALLS * ROW.size, max(FIRST_CALLS * ROW.size, 4 * offset)))
            self._count += 1
            self._total_ns += ended - began
            ROW.pack_into(self._rows, offset, self._count, self._total_ns, began, ended, *rest)

    def _grow(self, size: int) -> None:
        """Extend the file with real zeros: on a full disk, a write into a hole of a mapped file ends the program."""
        with self._path.open("a+b") as file:
            file.write(bytes(size - file.seek(0, os.SEEK_END)))
            file.flush()
            self._rows = mmap.mmap(file.fileno(), size)


class Samples:
    """A reservoir: each call has about the same chance of being kept. All processes share its files."""

    def __init__(self, folder: Path, spares_time: bool = True) -> None:
        self._folder, self._began = folder, time.perf_counter()
        self._share = SAVING_SHARE if spares_time else 1.0
        self._seen, self._saved, self._spent_s, self._slots = 0, 0, 0.0, MOST_SAMPLES
        # Not the module's own generator, whose seed is the program's.
        self._random = random.Random(0)

    def wants_next(self) -> bool:
        self._seen += 1
        if self._random.random() * self._seen >= self._slots:
            return False
        return self._saved < FIRST_SAMPLES or self._spent_s < self._share * (time.perf_counter() - self._began)

    def save(self, read: Callable[[], dict[str, Any]], comment: str = "") -> None:
        """Save one sample. The comment goes into its file, so that it is replaced together with the arrays."""
        began, number = time.perf_counter(), self._saved
        self._saved += 1
        try:
            arrays = read()
            if (size := sum(array.nbytes for array in arrays.values())) > LARGEST_SAMPLE:
                raise ValueError(f"the inputs of a call are over the limit of {LARGEST_SAMPLE:,} bytes")
            self._slots = max(1, min(self._slots, SAMPLE_BYTES // max(1, size)))
            self._write(arrays, comment, number if number < self._slots else self._random.randrange(self._slots))
        finally:
            if number >= FIRST_SAMPLES:
                self._spent_s += time.perf_counter() - began

    def _write(self, arrays: dict[str, Any], comment: str, slot: int) -> None:
        self._folder.mkdir(exist_ok=True)
        partial = self._folder / f".{os.getpid()}-{threading.get_ident()}"
        # Not numpy.savez, which takes an input named `file` for its own argument.
        with zipfile.ZipFile(partial, "w") as archive:
            archive.comment = comment.encode()
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        partial.replace(self._folder / f"{slot:04}.npz")
