"""The kind of request after `--`: one whole run of the user's own command."""

import hashlib
import os
import stat
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import psutil

from bench.core.block import Block
from bench.core.candidate import Candidate
from bench.core.disk import require_room
from bench.core.failure import Failure, WorkerFailure
from bench.core.machine import Machine
from bench.core.sample import Sample
from bench.core.workload import Shape, Workload
from bench.race.heat import Heat, HeatSize
from bench.requests import command_process as commands
from bench.targets import family
from bench.targets.disturbance import OtherLoadMeter

# A run has hung once it takes this many times the longest so far, and this long.
HUNG, LEAST_TIMEOUT_S = 10, 60.0
# A first run has nothing to be compared with. It may take the whole budget, or this long.
LEAST_FIRST_TIMEOUT_S = 30.0
# A run whose calls are compared is slow, but it may not go on calling for more than this many time-outs.
MOST_EXTENSIONS = 10
WATCHING_INTERVAL_S = 0.02
# The names of the environments in which the command runs as it is, with options, and with its calls compared.
UNCHANGED, TUNED, COMPARED = "the command", "the tuned command", "the compared command"
SHOWN_BYTES = 2000


class Command(Workload):
    """One run of the user's command. Its heats are taken by a CommandExecutor, and not by workers."""

    kind: str = "command"
    shapes: tuple[Shape, ...] = (Shape(label="the command", inputs=(), feeds=("",)),)

    is_one_call = False


class Hung(WorkerFailure):
    """The command did not end in time."""


class CommandExecutor:
    def __init__(
        self,
        command: Sequence[str],
        environments: Mapping[str, Mapping[str, str]],
        machine: Machine,
        folder: Path,
        watches_memory: bool,
        budget_s: float,
    ) -> None:
        """`environments` are by candidate, and one of them is UNCHANGED. `folder` is the start-up hook's.

        To watch memory disturbs the times.
        """
        self._command, self._environments, self._machine = command, environments, machine
        self.folder, self._watches_memory = folder, watches_memory
        self._first_timeout_s = max(LEAST_FIRST_TIMEOUT_S, budget_s)
        self.lone_failure: WorkerFailure | None = None
        """A run with options that failed, where neither the command as it is nor the next such run did."""
        self._heats = 0
        self.longest_s = 0.0
        self.printed = defaultdict[str, set[str]](set)
        """The hashes of each candidate's standard output."""

    def close(self) -> None:
        """No process outlives its run."""

    def heat(self, candidates: Sequence[Candidate], size: HeatSize) -> Heat:
        """Run each candidate once. The order is reversed each time, so that drift favours neither."""
        self._heats += 1
        began, meter = time.monotonic(), OtherLoadMeter(self._machine.allowed, self._machine, _children_s)
        taken = {each.name: self.run(each) for each in candidates[:: -1 if self._heats % 2 else 1]}
        foreign_cores, throttled = meter.read()
        if TUNED in taken and not any(self.folder.glob("applied-*")):
            raise WorkerFailure("it created no session for a tuned model", TUNED)
        samples, cpus = {each.name: taken[each.name] for each in candidates}, len(self._machine.allowed)
        return Heat(samples, foreign_cores, cpus, throttled, seconds=time.monotonic() - began)

    def run(self, candidate: Candidate) -> Sample:
        """Run the command once for this candidate. Raises WorkerFailure where it fails."""
        block, peak_bytes = self.run_as(candidate.name)
        return Sample(candidate, blocks=[block], peak_memory_mb=peak_bytes / 1e6)

    def run_as(self, name: str, while_running: Callable[[], bool] | None = None) -> tuple[Block, int]:
        """Run in the named environment. `while_running` is polled, and says whether the command makes progress.

        The failure that it raises is owned by UNCHANGED, unless the options are shown to be its cause.
        """
        try:
            return self._run_once(name, while_running)
        except WorkerFailure as failure:
            if name == UNCHANGED:
                raise
            # Twice, since a program that trips over what its last run left can fail every other time.
            self._run_once(UNCHANGED, None)
            self._run_once(UNCHANGED, None)
            if self.lone_failure:
                raise
            self.lone_failure = failure
        return self._run_once(name, while_running)

    def _run_once(self, name: str, while_running: Callable[[], bool] | None) -> tuple[Block, int]:
        # These files have no names, so what the program prints is gone however bench ends.
        with TemporaryFile(dir=self.folder) as out, TemporaryFile(dir=self.folder) as err:
            streams = {"stdin": _input_again(), "stdout": out, "stderr": err, "start_new_session": True}
            with commands.starter() as start:
                began, cpu_before = time.monotonic(), _children_s()
                process = start(self._command, self._environments[name], **streams)
                peak_bytes = self._wait(process, name, while_running)
                wall_s, cpu_s = time.monotonic() - began, _children_s() - cpu_before
            if process.returncode:
                require_room(self.folder)
                cause = f"it ended with code {commands.shell_code(process.returncode)}"
                raise WorkerFailure(cause, name, end_of(err), Failure.CRASHED)
            out.seek(0)
            self.printed[name].add(hashlib.file_digest(out, "sha256").hexdigest())
        self.longest_s = max(self.longest_s, wall_s)
        return Block(0, True, np.array([1e3 * wall_s]), np.zeros(1, np.intp), 1 / wall_s, cpu_s, wall_s), peak_bytes

    def _wait(self, process: subprocess.Popen[bytes], owner: str, while_running: Callable[[], bool] | None) -> int:
        """Wait for the process, and return the peak memory of it and its children together."""
        timeout_s = max(LEAST_TIMEOUT_S, HUNG * self.longest_s) if self.longest_s else self._first_timeout_s
        began, peak_bytes = time.monotonic(), 0
        # Popen.wait polls where it has a time-out, which would blur the time.
        deadline = began + timeout_s
        waiter = threading.Thread(target=process.wait, daemon=True)
        waiter.start()
        while waiter.is_alive():
            if time.monotonic() > deadline:
                raise Hung(f"it did not end within {deadline - began:.0f} s", owner)
            if while_running and while_running():
                deadline = min(time.monotonic() + timeout_s, began + MOST_EXTENSIONS * timeout_s)
                continue
            with suppress(psutil.Error):
                running = family.with_children(process.pid) if self._watches_memory else []
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in running))
            waiter.join(WATCHING_INTERVAL_S if self._watches_memory or while_running else 1.0)
        return peak_bytes


def end_of(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - SHOWN_BYTES))
    return file.read().decode(errors="replace")


def _children_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _input_again() -> int:
    """bench's own standard input from its start, where that is a file. Anything else can be read only once."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            os.lseek(0, 0, os.SEEK_SET)
            return 0
    return subprocess.DEVNULL
