"""Heats of the user's own command: one whole run of it for each candidate."""

import os
import stat
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from bench.core.machine import Machine
from bench.core.workload import Shape, Workload
from bench.execution import command as commands
from bench.execution.candidate import Candidate
from bench.execution.process import WorkerFailure, gist
from bench.execution.sample import Block, Sample
from bench.files.disk import hash_files
from bench.machine.disturbance import OtherLoadMeter
from bench.race.heat import Heat, HeatSize

# A run is one request.
WORKLOAD = Workload(shapes=(Shape(label="the command", inputs=(), feeds=("",)),))
# A run has hung once it takes this many times the longest so far, and this long.
HUNG, LEAST_TIMEOUT_S = 10, 60.0
WATCHING_INTERVAL_S = 0.02


class CommandExecutor:
    def __init__(
        self,
        command: Sequence[str],
        environments: Mapping[str, Mapping[str, str]],
        machine: Machine,
        scratch: Path,
        watches_memory: bool,
    ) -> None:
        """`environments` are by candidate. To watch memory disturbs the times."""
        self._command, self._environments, self._machine = command, environments, machine
        self._out, self._err, self._watches_memory = scratch / "stdout", scratch / "stderr", watches_memory
        self._heats = 0
        self.longest_s = 0.0
        self.printed = defaultdict[str, set[str]](set)
        """The hashes of each candidate's standard output."""

    def close(self) -> None:
        """No process outlives its run."""

    def heat(self, candidates: Sequence[Candidate], size: HeatSize) -> Heat:
        """The order turns round each time, so that drift favours neither."""
        self._heats += 1
        began, meter = time.monotonic(), OtherLoadMeter(self._machine.allowed, self._machine, _children_s)
        taken = {each.name: self.run(each) for each in candidates[:: -1 if self._heats % 2 else 1]}
        foreign_cores, throttled = meter.read()
        samples, cpus = {each.name: taken[each.name] for each in candidates}, len(self._machine.allowed)
        return Heat(samples, foreign_cores, cpus, throttled, seconds=time.monotonic() - began)

    def run(self, candidate: Candidate) -> Sample:
        """Raises WorkerFailure where the command fails."""
        block, peak_bytes = self.run_as(candidate.name)
        return Sample(candidate, blocks=[block], peak_memory_mb=peak_bytes / 1e6)

    def run_as(self, name: str, while_running: Callable[[], bool] | None = None) -> tuple[Block, int]:
        """In the environment of that name. `while_running` is called often, and says whether the command gets on."""
        with self._out.open("wb") as out, self._err.open("wb") as err:
            streams = {"stdin": _input_again(), "stdout": out, "stderr": err, "start_new_session": True}
            began, cpu_before = time.monotonic(), _children_s()
            process = commands.start(self._command, self._environments[name], **streams)
            try:
                peak_bytes = self._wait(process, name, while_running)
            finally:
                for each in commands.with_children(process) if process.returncode is None else ():
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
                process.wait()
        wall_s, cpu_s = time.monotonic() - began, _children_s() - cpu_before
        if process.returncode:
            raise WorkerFailure(f"it ended with code {commands.shell_code(process.returncode)}{self._said()}", name)
        self.longest_s = max(self.longest_s, wall_s)
        self.printed[name].add(hash_files([self._out]))
        return Block(0, True, np.array([1e3 * wall_s]), np.zeros(1, np.intp), 1 / wall_s, cpu_s, wall_s), peak_bytes

    def _wait(self, process: subprocess.Popen[bytes], owner: str, while_running: Callable[[], bool] | None) -> int:
        """Returns the most memory that its processes were seen to hold together."""
        timeout_s, peak_bytes = max(LEAST_TIMEOUT_S, HUNG * self.longest_s), 0
        # Popen.wait polls where it has a time-out, which would blur the time.
        waiter, deadline = threading.Thread(target=process.wait, daemon=True), time.monotonic() + timeout_s
        waiter.start()
        while waiter.is_alive():
            if while_running and while_running():
                deadline = time.monotonic() + timeout_s
                continue
            if self.longest_s and time.monotonic() > deadline:
                raise WorkerFailure(f"it did not end within {timeout_s:.0f} s", owner)
            with suppress(psutil.Error):
                running = commands.with_children(process) if self._watches_memory else []
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in running))
            waiter.join(WATCHING_INTERVAL_S if self._watches_memory or while_running else 1.0)
        return peak_bytes

    def _said(self) -> str:
        with self._err.open("rb") as file:
            file.seek(max(0, self._err.stat().st_size - 2000))
            last = file.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f" ({gist(last)})" if last else ""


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
