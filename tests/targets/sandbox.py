"""A second Target, which shares as little with bench as a board would.

It has a folder of its own, and refuses a message that names a file outside it. Its workers' clocks are days ahead of
bench's, and it can neither freeze them, nor read their CPU time or other load.
"""

import os
import shutil
import sys
from functools import cached_property
from pathlib import Path

from bench.core.disk import WORKER_DIR
from bench.core.record import fingerprint
from bench.targets.connection import Connection
from bench.targets.detect import detect
from bench.targets.local_worker import ENVIRONMENT
from bench.targets.runtimes import describe
from bench.targets.target import Ability, Target

START = """
import runpy, sys, time
real = time.perf_counter_ns
time.perf_counter_ns = lambda: real() + 10**15
time.process_time = lambda: 0.0
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Sandbox(Target):
    """Its name is `sandbox://FOLDER`."""

    lacks = frozenset({Ability.FREEZE, Ability.CPU_TIME, Ability.COMMANDS, Ability.PAGES})

    def __init__(self, name):
        super().__init__(name)
        self.home = Path(name.removeprefix("sandbox://"))

    @cached_property
    def machine(self):
        return detect().replace(hostname="sandbox")

    def free_memory_mb(self):
        return 4000.0

    def runtime(self, spec, offline, progress):
        return describe(sys.executable)

    def receive(self, file, companions):
        facts = file.stat()
        folder = self.home / fingerprint(file, facts.st_size, facts.st_mtime_ns)
        if not folder.exists():
            for name in (file.name, *companions):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.parent / name, folder / name)
        return str(folder / file.name)

    def work_folder(self, folder):
        own = self.home / fingerprint(folder)
        own.mkdir(parents=True, exist_ok=True)
        if folder.exists():
            shutil.copytree(folder, own, dirs_exist_ok=True)
        return str(own)

    def send_back(self, folder):
        shutil.copytree(self.home / fingerprint(folder), folder, dirs_exist_ok=True)

    def start_worker(self, launch, owner=""):
        if not (self.home / "worker").exists():
            shutil.copytree(WORKER_DIR, self.home / "worker")
        command = [launch.runtime.python, "-c", START, str(self.home / "worker/main.py"), ""]
        return Confined(self.home, command, os.environ | ENVIRONMENT | launch.environment, owner)

    def close(self):
        shutil.rmtree(self.home, ignore_errors=True)


class Confined(Connection):
    def __init__(self, home, *arguments):
        super().__init__(*arguments)
        self._home = home

    def send(self, op, **arguments):
        for text in texts_in([arguments.get("sessions"), arguments.get("tickets")]):
            assert not text.startswith("/") or Path(text).is_relative_to(self._home), f"{op} names {text}"
        super().send(op, **arguments)


def texts_in(value):
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, list | tuple):
        return [text for item in value for text in texts_in(item)]
    return [value] if isinstance(value, str) else []
