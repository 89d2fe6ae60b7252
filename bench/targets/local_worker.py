"""A worker on this machine, which bench can freeze, and which cannot outlive it."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psutil

from bench.core.disk import WORKER_DIR
from bench.targets import parent_death
from bench.targets.connection import BUILD_TIMEOUT_S, Connection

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


class LocalProcess(Connection):
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], owner: str) -> None:
        self._process: psutil.Process | None = None
        self._cancel_kill: Callable[[], object] | None = None
        inherited = {name: value for name, value in os.environ.items() if name not in HIDDEN}
        super().__init__(command, inherited | ENVIRONMENT | dict(environment), owner)

    def await_greeting(self) -> int:
        # The id is not that of the command where a Windows venv's python.exe, which is a launcher, started it.
        pid = super().await_greeting()
        if self._process is None:
            self._process = psutil.Process(pid)
            self._cancel_kill = self._tie_to_bench(pid)
        return pid

    def _tie_to_bench(self, pid: int) -> Callable[[], object]:
        """Have the process end when bench does. Returns what calls that off."""
        return parent_death.kill_with_parent(pid) if sys.platform == "win32" else parent_death.watch(pid)

    def freeze(self) -> None:
        self._signal(psutil.Process.suspend)

    def thaw(self) -> None:
        self._signal(psutil.Process.resume)

    def peak_bytes(self) -> int:
        return getattr(self._process.memory_info(), "peak_wset", 0) if self._process else 0

    def kill(self) -> None:
        """Kill the worker, since a suspended process ignores any other request to end."""
        self._signal(psutil.Process.kill)

    def close(self) -> None:
        self.kill()
        super().close()
        if self._cancel_kill:
            self._cancel_kill()
        self._cancel_kill = None

    def _signal(self, send: Callable[[psutil.Process], None]) -> None:
        if self._process:
            with suppress(psutil.NoSuchProcess):
                send(self._process)


class LocalWorker(LocalProcess):
    """A Python worker. Start it from a thread that outlives it: Linux sends the death signal when that thread ends."""

    def __init__(
        self, python: str, environment: Mapping[str, str] | None = None, owner: str = "", serve: str = ""
    ) -> None:
        """`serve` names a module of bench that answers in the worker's place."""
        super().__init__([python, str(WORKER_DIR / "main.py"), serve], environment or {}, owner)

    def _tie_to_bench(self, pid: int) -> Callable[[], object]:
        return parent_death.kill_with_parent(pid)


def ask_builder(op: str, **arguments: object) -> dict[str, Any]:
    """Send one request to a fresh builder, which runs in bench's own environment since it needs the tools there."""
    with LocalWorker(sys.executable, serve="bench.model.builder") as builder:
        return builder.ask(op, dict[str, Any], BUILD_TIMEOUT_S, **arguments)
