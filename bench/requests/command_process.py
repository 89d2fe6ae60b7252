"""Run the user's own command, with bench's start-up hook in each of its Python processes."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import psutil

from bench.core.disk import WORKER_DIR
from bench.core.errors import BenchError
from bench.core.secrets import public_program
from bench.targets import family

Task = Literal["record", "apply", "compare", "meter"]
PASSED_ON = ("SIGINT", "SIGQUIT", "SIGHUP", "SIGTERM", "SIGUSR1", "SIGUSR2")
# A terminal sends these to all of its foreground processes, so the command has them already.
FROM_TERMINAL = PASSED_ON[:3]
# How long a command may take to end after each signal, once its --duration is over.
GRACE_S = 5.0


@dataclass(frozen=True)
class Ended:
    code: int
    """The exit code, as a shell reports it."""
    wall_s: float
    was_interrupted: bool = False
    was_stopped: bool = False
    """Whether bench stopped it when its time was over."""


def hooked(folder: Path, *tasks: Task) -> dict[str, str]:
    """The environment of a command. The hook reads and writes in `folder`."""
    own = {"BENCH_HOOK_TASKS": ",".join(tasks), "BENCH_HOOK_DIR": str(folder.absolute())}
    return applying(WORKER_DIR / "hook.py") | own


def applying(script: Path) -> dict[str, str]:
    """The environment in which each Python calls this script's `apply()` as soon as it has imported ORT."""
    path = os.pathsep.join(filter(None, [str(WORKER_DIR / "site"), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": path, "BENCH_HOOK": str(script.absolute())}


def cannot_start(command: Sequence[str], error: OSError) -> BenchError:
    program = public_program(command)
    step = f"Start it as `python {program}`." if program.endswith(".py") else "Check the words after --."
    if len(command) == 1 and " " in command[0]:
        step = "Do not put quotes around the whole command."
    return BenchError("bad_command", f"Cannot start {program}: {error.strerror}. {step}")


@contextmanager
def starter(tag: str | None = None) -> Iterator[Callable[..., subprocess.Popen[bytes]]]:
    """Yield a function that starts one command, which then cannot outlive bench. `tag` names its family."""
    with family.watched(tag) as start_watched:

        def start(command: Sequence[str], environment: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
            try:
                return start_watched(command, environment, **options)
            except OSError as error:
                raise cannot_start(command, error) from None

        yield start


def run_attached(
    command: Sequence[str], environment: Mapping[str, str], stdout: IO[str] | None, duration_s: float | None
) -> Ended:
    """Run the command with this process's input, output and signals, as if it had been started in its place."""
    has_terminal = _is_in_foreground()
    # Without a terminal it gets a group of its own, or a signal to bench's whole group would reach it twice.
    group = {} if has_terminal or sys.platform == "win32" else {"process_group": 0}
    with starter() as start:
        began = time.monotonic()
        process = start(command, environment, stdout=stdout, close_fds=False, **group)
        with _forwarding_signals(process, has_terminal) as received:
            with suppress(subprocess.TimeoutExpired):
                process.wait(duration_s)
            wall_s, was_stopped = time.monotonic() - began, process.returncode is None
            if was_stopped:
                _stop(process)
    is_interrupted = bool({"SIGINT", "SIGTERM", "SIGHUP"} & received)
    return Ended(shell_code(process.returncode), wall_s, is_interrupted, was_stopped)


def shell_code(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Stop the process and its children as Ctrl-C would, and then more firmly."""
    running = family.with_children(process.pid)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL) if sys.platform != "win32" else (signal.SIGTERM,):
        for each in running:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(number)
        running = psutil.wait_procs(running, GRACE_S)[1]
    process.wait()


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def _forwarding_signals(process: subprocess.Popen[bytes], has_terminal: bool) -> Iterator[set[str]]:
    """Forward signals to the process, and yield the set that collects their names."""
    received = set[str]()

    def pass_on(number: int, frame: object) -> None:
        received.add(name := signal.Signals(number).name)
        with suppress(ProcessLookupError):
            if name not in FROM_TERMINAL:
                process.send_signal(number)
            elif not has_terminal:
                os.killpg(process.pid, number)

    numbers = [getattr(signal, name) for name in PASSED_ON if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, pass_on) for n in numbers if is_main and signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
