"""bench's agent on a device, which is started again whenever the connection has been lost."""

import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from bench.core import clock
from bench.core.errors import BenchError, could_not_run
from bench.core.progress import Progress
from bench.core.record import fingerprint
from bench.targets.device import link as links
from bench.targets.device.addresses import address_of
from bench.targets.device.link import AgentError, Link, LinkLost
from bench.targets.device.shell import Shell
from bench.targets.native.compiler import worker_for
from bench.targets.native.platforms import Platform

T = TypeVar("T")
# Long enough for a reboot.
RETURN_S = 180.0
LONGEST_PAUSE_S = 5.0
MOST_LOSSES = 8
BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Agent:
    def __init__(self, name: str) -> None:
        self.name, self._address, self.progress = name, address_of(name), Progress()
        self.runner: list[str] = []
        """The words that go before the worker's command on the device, such as an emulator's."""
        self.on_return: list[Callable[[Link], None]] = []
        """What restores the state of a job, on the connection that follows a lost one."""
        self.boot = b""
        """It changes when the device reboots."""
        self._link: Link | None = None
        self._is_claimed = self._is_restored = False

    def link(self) -> Link:
        """Return a connection that was alive a moment ago. Raises BenchError where none can be had."""
        return self.persistently(lambda link: link)

    def persistently(self, action: Callable[[Link], T]) -> T:
        """Do something, and do it again if the connection is lost meanwhile."""
        for _ in range(MOST_LOSSES):
            with suppress(LinkLost):
                return action(self._connected())
        raise self.lost(f"{MOST_LOSSES} times in a row")

    def lost(self, how: str) -> BenchError:
        step = "Check its power and the network. `bench run --resume` goes on where a run has stopped."
        return could_not_run("connection_lost", f"The connection to {self.name} was lost {how}. {step}")

    def has_folder(self) -> bool:
        """Whether bench has left anything on the device. Asking leaves nothing."""
        shell = Shell(self.name, self._address)
        try:
            return shell.find_folder()
        finally:
            shell.close()

    def claim(self) -> None:
        """Wait until no other job has the device, and keep it until `close`."""
        self.persistently(self._claim)
        self._is_claimed = True

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link, self._is_claimed = None, False

    def _connected(self) -> Link:
        if self._link is None:
            self._link, self._is_restored = self._open(), False
        elif self._link.is_lost:
            self._link.close()
            with clock.stopped():
                self._link, self._is_restored = self._await_return(), False
        if not self._is_restored:
            self._link.time_round_trip()
            self.boot = b"".join(own.tobytes() for own in self._link.ask("read", patterns=[BOOT_ID])["tensors"])
            if self._is_claimed:
                self._claim(self._link)
            for restore in self.on_return:
                restore(self._link)
            self._is_restored = True
        return self._link

    def _open(self) -> Link:
        shell = Shell(self.name, self._address)
        try:
            with clock.stopped(), self.progress.paused():
                self.platform = self._platform_of(shell)
            program = worker_for(self.platform, self.progress)
            shell.find_folder()
            self.program = shell.become_agent(program, self.runner, links.PATIENCE_S)
            link = Link(shell)
        except BaseException:
            shell.close()
            raise
        # A job can fail before it has reserved the target.
        weakref.finalize(self, link.tell_to_end).atexit = False
        return link

    def _platform_of(self, shell: Shell) -> Platform:
        return shell.platform()

    def _await_return(self) -> Link:
        self.progress.note(f"The connection to {self.name} was lost. bench waits up to {RETURN_S:.0f} s for it.")
        deadline, pause_s = time.monotonic() + RETURN_S, 0.1
        while True:
            try:
                return self._open()
            except BenchError as error:
                if error.code != "device_unreachable":
                    raise
                if time.monotonic() > deadline:
                    raise self.lost(f"and did not come back in {RETURN_S:.0f} s") from None
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _claim(self, link: Link) -> None:
        """After a loss this also waits for the old agent, and so for the end of its workers."""
        name = f"ortbench-{fingerprint(self._address.folder)}"
        with clock.stopped(), suppress(AgentError):  # Where sockets are forbidden, other load is still noticed.
            while not link.ask("claim", name=name)["is_claimed"]:
                self.progress.stage(f"Waiting for another job, or a lost connection, to let go of {self.name}")
                time.sleep(0.5)
