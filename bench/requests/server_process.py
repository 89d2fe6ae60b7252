"""One start of the user's server: its port, its processes, and what they have used."""

import ipaddress
import os
import signal
import socket
import struct
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, Self

import psutil

from bench.core.failure import Failure, WorkerFailure
from bench.core.text import counted
from bench.requests import command_process as commands
from bench.requests.command import end_of
from bench.requests.server_bodies import HttpRequests
from bench.requests.server_load import NO_CONNECTION, REFUSALS, LoadGenerator, Traffic
from bench.targets import family

PORT, WORKERS = "{port}", "{workers}"
POLL_S = 0.05
# After SIGTERM, for the server and then for its children.
GRACE_S, CHILDREN_GRACE_S = 5.0, 1.0
# The workers that are still to answer get this long, or twice as long as the first took.
LEAST_WORKERS_WAIT_S = 10.0
WARM_CALLS, WARMING_S = 3, 0.1
# As `bench.worker.meter` writes them.
COUNTS = struct.Struct("<2Q")


class CallCount(NamedTuple):
    calls: int = 0
    ns: int = 0


class ServerProcess:
    """Use it in a `with` block, after which none of its processes is left. Its methods raise WorkerFailure."""

    def __init__(
        self, words: Sequence[str], workers: int, environment: Mapping[str, str], folder: Path, owner: str
    ) -> None:
        """`folder` is that of the start-up hook, which must have the task `meter`."""
        self._words, self.workers, self._environment = words, workers, environment
        self.folder, self._owner = folder, owner
        self._stack, self._tag = ExitStack(), uuid.uuid4().hex
        self._process: subprocess.Popen[bytes] | None = None
        self._cpu_time = family.CpuTime()
        self.ready_s = 0.0
        """The time from its start to its first response."""
        self.left_children = 0
        """The processes that outlived it, and had to be killed."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            if self._process:
                self._end(self._process, GRACE_S if error is None else 0.0)

    def start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = int(probe.getsockname()[1])
        # It has no name, so what the server prints is gone however bench ends.
        self._log = self._stack.enter_context(TemporaryFile(dir=self.folder))  # noqa: SIM115
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log, "start_new_session": True}
        start = self._stack.enter_context(commands.starter(self._tag))
        self._began = time.monotonic()
        self._process = start([*map(self._filled, self._words)], self._environment, **streams)

    def await_answer(self, requests: HttpRequests, start_timeout_s: float, request_timeout_s: float) -> LoadGenerator:
        """Wait until it has answered a request, with any status but a refusal. None is sent before it has the port."""
        deadline = self._began + start_timeout_s
        while not (host := self._listening_host()):
            self._wait_a_moment(deadline, f"it did not listen on {PORT} within {start_timeout_s:.0f} s")
        url = f"http://{host}:{self._port}{self._filled(requests.path)}"
        while True:
            first = LoadGenerator(requests, url, max(1.0, deadline - time.monotonic())).by_clients([0], 1, 0.0)
            cause = next((each.cause for each in first.failures), None)
            if cause not in (*REFUSALS, NO_CONNECTION):
                break
            self._wait_a_moment(deadline, f"it still gave {cause} after {start_timeout_s:.0f} s")
        self.ready_s = time.monotonic() - self._began
        self.require_alive()
        return LoadGenerator(requests, url, request_timeout_s)

    def warm_workers(self, load: LoadGenerator, bodies: int, expected: int | None) -> int:
        """Send requests on new connections until each worker has called a model, and return how many have.

        Where it is not known how many to expect, this goes on until none has joined for as long as the first took.
        """
        before, order, warm, joined = self.calls(), cycle(range(bodies)), 0, time.monotonic()
        patience_s = max(LEAST_WORKERS_WAIT_S, 2 * self.ready_s) if expected else self.ready_s
        while time.monotonic() < joined + patience_s:
            traffic = load.by_clients(order, 4 * max(expected or 0, warm + 1), WARMING_S, per_connection=1)
            self.require_answers(traffic)
            made = [own.calls - before.get(pid, CallCount()).calls for pid, own in self.calls().items()]
            if expected and sum(calls >= WARM_CALLS for calls in made) >= expected:
                return expected
            if (found := sum(calls > 0 for calls in made)) > warm:
                warm, joined = found, time.monotonic()
        # A server that keeps its answers calls no model again.
        if expected and max(warm, len(self.calls())) < expected:
            raise self.failure(f"only {warm} of its {counted(expected, 'worker')} ever called a model")
        return warm

    def calls(self) -> dict[str, CallCount]:
        """What each process that has called a model has made so far."""
        counts = {file.name: file.read_bytes() for file in self.folder.glob("meter-*")}
        return {name: CallCount(*COUNTS.unpack(own)) for name, own in counts.items() if len(own) == COUNTS.size}

    @property
    def cpu_s(self) -> float:
        """The CPU time of all its processes so far."""
        return self._cpu_time.total_s(self.processes())

    def peak_memory_mb(self) -> float:
        """Add up its processes, with the pages that they share counted once where the OS can tell."""
        return sum(map(_peak_bytes, self.processes())) / 1e6

    def processes(self) -> list[psutil.Process]:
        return family.with_children(self._process.pid) if self._process else []

    def await_idle(self) -> None:
        """Idle threads spin for a while, and would slow the next server. To freeze one would trip its own watchdogs."""
        for _ in range(20):
            before = self.cpu_s
            time.sleep(POLL_S / 2)
            if self.cpu_s == before:
                return

    def require_alive(self, has_failed: bool = False) -> None:
        assert self._process
        if has_failed:
            time.sleep(POLL_S)  # Its connections break a moment before it is gone.
        if (code := self._process.poll()) is None:
            return
        cause = f"it ended with code {commands.shell_code(code)}"
        if code == 0 and family.members(self._tag, self._process.pid):
            cause += ", and left its workers in the background"
        raise self.failure(cause)

    def require_answers(self, traffic: Traffic) -> None:
        self.require_alive(has_failed=bool(traffic.failures))
        if not traffic.latency_ms:
            cause = traffic.failures.most_common(1)[0][0].cause if traffic.failures else "none was sent"
            raise self.failure(f"every request failed, with {cause}")

    def failure(self, cause: str) -> WorkerFailure:
        return WorkerFailure(cause, self._owner, end_of(self._log), Failure.CRASHED)

    def _filled(self, text: str) -> str:
        return text.replace(PORT, str(self._port)).replace(WORKERS, str(self.workers))

    def _wait_a_moment(self, deadline: float, cause: str) -> None:
        self.require_alive()
        if time.monotonic() > deadline:
            raise self.failure(cause)
        time.sleep(POLL_S)

    def _listening_host(self) -> str | None:
        """Return the loopback address on which one of its own processes listens at the port."""
        for process in self.processes():
            with suppress(psutil.Error):
                for own in process.net_connections("tcp"):
                    if own.status == psutil.CONN_LISTEN and own.laddr.port == self._port:
                        return self._loopback_of(ipaddress.ip_address(own.laddr.ip))
        return None

    def _loopback_of(self, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> str:
        if not (address.is_loopback or address.is_unspecified):
            raise self.failure(f"it listens on {address}, and bench sends requests only to loopback")
        if address.version == 6:
            return "[::1]"
        return "127.0.0.1" if address.is_unspecified else str(address)

    def _end(self, process: subprocess.Popen[bytes], grace_s: float) -> None:
        if grace_s and process.poll() is None:
            children = self.processes()[1:]
            with suppress(OSError):
                if sys.platform == "win32":
                    process.terminate()
                else:
                    os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace_s)
            deadline = time.monotonic() + CHILDREN_GRACE_S
            while any(map(_is_running, children)) and time.monotonic() < deadline:
                time.sleep(POLL_S / 5)
            self.left_children = sum(map(_is_running, family.members(self._tag, process.pid)))
        family.kill(self._tag, process.pid)


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _peak_bytes(process: psutil.Process) -> int:
    if sys.platform != "linux":
        return family.peak_bytes(process)
    with suppress(psutil.Error):
        now = process.memory_full_info()
        return int(now.pss + max(0, family.peak_bytes(process) - now.rss))
    return 0
