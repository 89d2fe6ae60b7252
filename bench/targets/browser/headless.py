"""A browser on this machine as a Target. Each worker is a new browser with no window and an empty profile."""

import os
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.core.failure import Failure, WorkerFailure
from bench.core.machine import Machine
from bench.core.result import Notice
from bench.targets import family
from bench.targets.browser.base import NEVER, Browser
from bench.targets.browser.page import Page
from bench.targets.browser.programs import Program, find_browser
from bench.targets.browser.server import PageServer
from bench.targets.disturbance import OtherLoad
from bench.targets.local import LocalTarget
from bench.targets.target import Ability

# A browser writes to these whatever its profile is.
OWN_FOLDERS = ("TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")


class HeadlessBrowser(Browser):
    lacks = NEVER | ({Ability.FREEZE} if sys.platform == "win32" else set())

    def __init__(self, name: str, which: str) -> None:
        super().__init__(name)
        self._program, self._host = find_browser(which), LocalTarget()

    def free_memory_mb(self) -> float:
        return self._host.free_memory_mb()

    def other_load_meter(self, cpus: Collection[int], workers_s: Callable[[], float]) -> OtherLoad | None:
        return self._host.other_load_meter(cpus, workers_s)

    def disturbances(self) -> list[Notice]:
        return self._host.disturbances()

    def _new_server(self) -> PageServer:
        return PageServer()

    def _open_page(self, release: str, uses_gpu: bool, owner: str) -> Page:
        return HeadlessPage(self._program, self.server, release, uses_gpu, owner)

    def _hardware(self) -> Machine:
        return self._host.machine


class HeadlessPage(Page):
    def __init__(self, program: Program, server: PageServer, release: str, uses_gpu: bool, owner: str) -> None:
        super().__init__(server, release, owner)
        self._tag, self._cpu_time = uuid.uuid4().hex, family.CpuTime()
        with ExitStack() as stack:
            profile = Path(stack.enter_context(TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True)))
            self._log = profile / "log"
            command = program.command(profile, server.address + self._next_address(), uses_gpu)
            environment = os.environ | dict.fromkeys(OWN_FOLDERS, str(profile)) | {"MOZ_CRASHREPORTER_DISABLE": "1"}
            start = stack.enter_context(family.watched(self._tag))
            try:
                with self._log.open("wb") as log:
                    streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                    self._browser = start(command, environment, start_new_session=True, **streams)
            except OSError as error:
                raise self._failure(f"cannot start {program.path}: {error.strerror}") from None
            self._stack = stack.pop_all()
        threading.Thread(target=self._await_its_end, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._browser.returncode is None and (self._pid is None or self._socket is not None)

    @property
    def log(self) -> str:
        with suppress(OSError):
            return self._log.read_bytes()[-2000:].decode(errors="replace")
        return ""

    @property
    def cpu_s(self) -> float:
        """The CPU time of all the browser's processes."""
        return self._cpu_time.total_s(family.with_children(self._browser.pid))

    def peak_bytes(self) -> int:
        """The peak of its largest process, which is the tab's."""
        return max(map(family.peak_bytes, family.with_children(self._browser.pid)), default=0)

    def freeze(self) -> None:
        if sys.platform != "win32":
            self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        if sys.platform != "win32":
            self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        if sys.platform != "win32" and self._browser.returncode is None:
            with suppress(OSError):
                os.killpg(self._browser.pid, number)

    def _await_its_end(self) -> None:
        self._browser.wait()
        self._deliver(None)

    def _death(self) -> WorkerFailure:
        with suppress(subprocess.TimeoutExpired):
            code = self._browser.wait(0.2)
            if code != -9:
                return self._failure(f"crashed: the browser ended with {_ending(code)}")
        what = "its tab" if self._browser.returncode is None else "the browser"
        return self._failure(f"crashed: {what} was killed, most likely for lack of memory", Failure.KILLED)

    def _end(self) -> None:
        family.kill(self._tag, self._browser.pid if self._browser.returncode is None else None)
        self._stack.close()


def _ending(code: int) -> str:
    return str(signal.strsignal(-code)) if code < 0 else f"exit code {code}"
