"""bench as a process that a test can watch and stop."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil


@contextmanager
def started(*arguments, prefix=(), env=None):
    command = [*prefix, sys.executable, "-m", "bench", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # On Windows, a console of its own.
    pipes["creationflags"] = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    with subprocess.Popen(command, env=os.environ | (env or {}), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def await_line(process, words):
    return next(line for line in process.stderr if words in line)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def are_gone(processes):
    return all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(processes, timeout=3)[1])
