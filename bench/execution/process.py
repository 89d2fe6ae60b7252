"""The parent's end of one worker process."""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import IO, Any, Self

import psutil

from bench.core.plan import Launch, Plan, Runtime, Session
from bench.execution import parent_death
from bench.files.disk import NO_ROOM, WORKER_DIR

START_TIMEOUT_S, BUILD_TIMEOUT_S = 120.0, 4 * 3600.0
# On Windows, Ctrl-C does not end a wait for a lock.
LONGEST_WAIT_S = 0.5 if sys.platform == "win32" else BUILD_TIMEOUT_S

ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # Numpy's own threads would spin beside ORT's, and the worker does no arithmetic.
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONUTF8": "1",
}
# These would replace "ORT's default" without showing in any Plan.
HIDDEN = ("ORT_INTRA_OP_NUM_THREADS", "ORT_INTER_OP_NUM_THREADS")


class Failure(Enum):
    RAISED = auto()
    CRASHED = auto()
    """Or it hung, or did not start."""
    KILLED = auto()
    """From outside, which says little of its Plan."""


class WorkerFailure(Exception):
    """`owner` names the candidate that the worker ran for."""

    def __init__(self, cause: str, owner: str = "", log: str = "", kind: Failure = Failure.RAISED) -> None:
        super().__init__(cause)
        self.cause, self.owner, self.log, self.kind = cause, owner, log, kind

    @property
    def last_words(self) -> str:
        """What a process printed before it died. It is never in `cause`, which is stored."""
        return self.log if self.kind is not Failure.RAISED else ""


class WorkerProcess:
    """Start it from a thread that outlives it: Linux sends the death signal when the starting thread ends."""

    def __init__(
        self, python: str, environment: Mapping[str, str] | None = None, owner: str = "", serve: str = ""
    ) -> None:
        """`serve` names a module of bench that answers in the worker's place."""
        self.owner = owner
        self.cpu_s = 0.0
        """Of all its threads, from its start to its last reply."""
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._log: deque[bytes] = deque(maxlen=8)
        self._process: psutil.Process | None = None
        self._cancel_kill: Callable[[], object] = lambda: None
        inherited = {name: value for name, value in os.environ.items() if name not in HIDDEN}
        try:
            self._child = subprocess.Popen(
                [python, str(WORKER_DIR / "main.py"), serve],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=inherited | ENVIRONMENT | dict(environment or {}),
                # Out of the terminal's reach, or Ctrl-Z and `fg` would thaw a frozen worker.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise self._failure(f"cannot start {python}: {error.strerror}") from None
        self._readers = [
            threading.Thread(target=self._read_replies, args=(self._child.stdout,), daemon=True),
            threading.Thread(target=self._read_log, args=(self._child.stderr,), daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def process(self) -> psutil.Process:
        """Waits until the worker is ready. It names its own id, since a Windows venv's python.exe is a launcher."""
        if self._process is None:
            self._process = psutil.Process(json.loads(self._next_line(START_TIMEOUT_S))["bench_worker"])
            self._cancel_kill = parent_death.kill_with_parent(self._process.pid)
        return self._process

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    @property
    def log(self) -> str:
        """The end of what the worker printed."""
        return re.sub(r"\x1b\[[0-9;]*m|\x00", "", b"".join(self._log.copy()).decode(errors="replace"))

    def send(self, op: str, **arguments: object) -> None:
        assert self.process and self._child.stdin
        with suppress(OSError):  # If it has died, `receive` says how.
            self._child.stdin.write(json.dumps({"op": op, **arguments}).encode() + b"\n")
            self._child.stdin.flush()

    def receive(self, timeout_s: float) -> dict[str, Any]:
        reply: dict[str, Any] = json.loads(self._next_line(timeout_s))
        if "error" in reply:
            # A full disk is no fault of the Plan, and must not be recorded as one.
            if full := next((code for code in NO_ROOM if os.strerror(code) in reply["error"]), None):
                raise OSError(full, f"{os.strerror(full)}, in the cache or in the folder for temporary files")
            raise self._failure(gist(reply["error"]), Failure.RAISED)
        self.cpu_s = reply.pop("process_cpu_s", 0.0)
        return reply

    def ask(self, op: str, timeout_s: float, **arguments: object) -> dict[str, Any]:
        self.send(op, **arguments)
        return self.receive(timeout_s)

    def freeze(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.suspend()

    def thaw(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.resume()

    def close(self) -> None:
        # Killed, since a suspended process ignores a request to end.
        if self._process:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
        if sys.platform != "win32" and self._child.returncode is None:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()
        self._cancel_kill()
        self._cancel_kill = lambda: None
        self._child.wait()
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()

    def _next_line(self, timeout_s: float) -> bytes:
        line = self._await_line(timeout_s)
        if line is None or not line.endswith(b"\n"):
            self._readers[1].join(1)
            raise self._death()
        return line

    def _await_line(self, timeout_s: float) -> bytes | None:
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

    def _read_replies(self, stream: IO[bytes]) -> None:
        with stream:
            # What a site hook prints before the greeting belongs to the log, and can be endless.
            while (line := stream.readline(4096)) and not line.startswith(b'{"bench_worker"'):
                self._log.append(line)
            self._replies.put(line)
            for line in stream:
                self._replies.put(line)
        self._replies.put(None)

    def _read_log(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 4096):
                self._log.append(chunk)


def ask_builder(op: str, **arguments: object) -> dict[str, Any]:
    """One request to a fresh builder, which runs in bench's own environment since it needs the tools there."""
    with WorkerProcess(sys.executable, serve="bench.builder.serve") as builder:
        return builder.ask(op, BUILD_TIMEOUT_S, **arguments)


def load_message(plan: Plan) -> dict[str, Any]:
    models = {name: part.model_dump(include={"session", "call"}) for name, part in plan.parts.items()}
    return {"launch": plan.launch.model_dump(), "models": models}


def load_once(runtime: Runtime, session: Session, environment: dict[str, str] | None = None) -> None:
    """To see that it loads, or for the file that its options have ORT save."""
    with WorkerProcess(runtime.python, environment) as worker:
        plan = Plan(launch=Launch(runtime=runtime), session=session)
        worker.ask("load", BUILD_TIMEOUT_S, **load_message(plan), replica=0)


def gist(message: str) -> str:
    """One line, without the source locations and C++ signatures that ORT puts before its reason."""
    text = " ".join(message.split())
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    text = re.sub(
        r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])?|\w+) ", "", text
    )
    return text if len(text) <= 600 else f"{text[:300]} ... {text[-300:]}"
