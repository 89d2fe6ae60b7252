"""Start a program so that it and all its children end when bench does, even after `kill -9`.

A dead process cannot act, so a shell waits on a pipe from bench. If the pipe closes before bench has said that the
program is over, the shell runs this file as a script. Until then it takes no CPU time from what is measured.
"""

import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

# Children inherit this variable, which finds them even after they have left their parent and its process group.
TAG_VARIABLE = "BENCH_FAMILY"
WATCH = 'read -r pid; read -r _ || exec "$@" $pid'


@contextmanager
def tied(command: Sequence[str], environment: Mapping[str, str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program as `subprocess.Popen` does. If the block raises, the program and its children are killed."""
    with watched() as start:
        yield start(command, environment, **options)


@contextmanager
def watched(tag: str | None = None) -> Iterator[Callable[..., subprocess.Popen[bytes]]]:
    """Yield a function that starts a program as `tied` does. The watcher starts first, so that it is not timed."""
    tag = tag or uuid.uuid4().hex
    started: list[subprocess.Popen[bytes]] = []
    with _watcher(tag) as tell:

        def start(command: Sequence[str], environment: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
            started.append(subprocess.Popen(command, env={**environment, TAG_VARIABLE: tag}, **options))
            tell(started[0].pid)
            return started[0]

        try:
            yield start
        except BaseException:
            if started and started[0].returncode is None:
                kill(tag, started[0].pid)
            raise
        finally:
            for process in started:
                with process:  # It closes the pipes, and waits.
                    pass


if sys.platform == "win32":

    @contextmanager
    def _watcher(tag: str) -> Iterator[Callable[[int], None]]:
        """Here a job object does the watching, and children join their parent's."""
        from bench.targets.parent_death import kill_with_parent

        closers = []

        def tell(pid: int) -> None:
            with suppress(OSError):  # It has ended already.
                closers.append(kill_with_parent(pid))

        try:
            yield tell
        finally:
            for close in closers:
                close()

else:

    @contextmanager
    def _watcher(tag: str) -> Iterator[Callable[[int], None]]:
        """Start the watching shell, and yield a function that tells it the program's id."""
        # -P keeps this folder, whose modules have common names, off the path.
        command = ["/bin/sh", "-c", WATCH, "sh", sys.executable, "-P", __file__, tag]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        shell = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, bufsize=0, **quiet)  # type: ignore[call-overload]
        try:
            yield lambda pid: shell.stdin.write(b"%d\n" % pid)
        finally:
            shell.communicate(b"\n\n")


def with_children(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        own = psutil.Process(pid)
        return [own, *own.children(recursive=True)]
    return []


class CpuTime:
    """The CPU time of a program's processes, with that of those which have ended since they were last seen."""

    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}

    def total_s(self, processes: Iterable[psutil.Process]) -> float:
        for process in processes:
            with suppress(psutil.Error):
                self._seconds[process.pid] = sum(process.cpu_times()[:2])
        return sum(self._seconds.values())


def peak_bytes(process: psutil.Process) -> int:
    """macOS tells no peak of another process, so there it is the present size."""
    with suppress(psutil.Error, OSError, IndexError):
        if sys.platform != "linux":
            return int(getattr(process.memory_info(), "peak_wset", 0) or process.memory_info().rss)
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_bytes().split(b"VmHWM:")[1].split()[0])
    return 0


def kill(tag: str, pid: int | None = None) -> None:
    """Kill the program and its children. All are suspended first, since the children of a dead parent are lost."""
    stopped = set[psutil.Process]()
    while found := members(tag, pid) - stopped:
        for process in found:
            with suppress(psutil.Error):
                process.suspend()
        stopped |= found
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()


def members(tag: str, pid: int | None) -> set[psutil.Process]:
    """Find the processes by the variable and, since a program can clear that, by its id, group and children."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_in_group = sys.platform != "win32" and os.getpgid(process.pid) == pid
            if process.pid == pid or is_in_group or process.environ().get(TAG_VARIABLE) == tag:
                found |= {process, *process.children(recursive=True)}
    return found


if __name__ == "__main__":
    kill(sys.argv[1], *map(int, sys.argv[2:]))
