"""The browser in which the user opens an address, such as a phone's, as a Target. Each worker is a frame in it."""

import os
import re
import ssl
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty
from typing import Any

from bench.core.errors import BenchError, could_not_run
from bench.core.failure import Failure, WorkerFailure
from bench.core.machine import Cpu, Machine
from bench.core.progress import Progress
from bench.targets.browser.base import NEVER, Browser
from bench.targets.browser.page import Page
from bench.targets.browser.server import PageServer
from bench.targets.browser.visitor import ShownProgress, Visitor
from bench.targets.channel import START_TIMEOUT_S
from bench.targets.target import Ability

CERTIFICATE, KEY = "BENCH_TLS_CERT", "BENCH_TLS_KEY"
SYSTEMS = {"Android": "android", "iPhone|iPad": "ios", "Windows": "win32", "Mac OS": "darwin", "Linux": "linux"}
# No page can ask for the free memory. A phone's browser gives a tab about this much.
TAB_MB = 2000.0
# A page that is lost more often than this while it holds one Plan is taken to be lost because of it.
MOST_LOSSES = 2
POLL_S = 0.25


class VisitedBrowser(Browser):
    lacks = NEVER | {Ability.FREEZE, Ability.MEMORY}

    def __init__(self, name: str, host: str) -> None:
        """`host` is the address of this machine to listen on."""
        super().__init__(name)
        self._host = host

    def connect(self, progress: Progress) -> None:
        if self._server is None:
            self._visitor = Visitor(self.server, progress)
        try:
            self._visitor.wait_for_it()
        except BaseException:
            self.close()
            raise

    def showing(self, progress: Progress) -> Progress:
        return ShownProgress(progress, self._visitor)

    def free_memory_mb(self) -> float:
        return TAB_MB

    def spoiled_too_often(self, count: int) -> BenchError:
        problem = f"The page was hidden or cut off in {count} tries in a row."
        return could_not_run("page_hidden", f"{problem} Keep it in front, with the screen on, and use --resume.")

    def close(self) -> None:
        if self._server:
            self._visitor.tell("end", "bench has finished with this browser. You can close the page.")
        super().close()

    def _new_server(self) -> PageServer:
        return PageServer(self._host, _tls())

    def _open_page(self, release: str, uses_gpu: bool, owner: str) -> Page:
        return Frame(self._visitor, self.server, release, owner)

    def _hardware(self) -> Machine:
        """A user agent names the device, if at all, in its first parentheses."""
        agent, cpus = self.facts.user_agent, range(max(1, min(self.facts.cpus, 1024)))
        return Machine(
            os=next((name for words, name in SYSTEMS.items() if re.search(words, agent)), "unknown"),
            arch="",
            cpu_model=agent.partition("(")[2].partition(")")[0][:80],
            cpus=tuple(Cpu(id=number, core=number) for number in cpus),
            allowed=tuple(cpus),
            unknown=("sockets", "cache domains", "NUMA nodes", "CPU quota", "memory"),
        )


class Frame(Page):
    """If its page is lost, it opens another once the browser is back, and gives that what the last one held."""

    def __init__(self, visitor: Visitor, server: PageServer, release: str, owner: str) -> None:
        super().__init__(server, release, owner)
        self._visitor, self._element, self._losses = visitor, uuid.uuid4().hex, 0
        self._held: list[dict[str, Any]] = []
        """The messages that made its sessions and its requests."""
        self._asked: dict[str, Any] | None = None
        self._open()

    @property
    def is_alive(self) -> bool:
        return self._visitor.losses == self._visitors_losses and not self.is_spoiled

    def revisit(self) -> None:
        self._held, self._asked = [], None
        super().revisit()

    def _open(self) -> None:
        self._visitor.wait_for_it()
        self._visitors_losses = self._visitor.losses
        address = self._next_address()
        while not self._replies.empty():
            self._replies.get()
        self._visitor.tell("close", name=self._element)
        self._visitor.tell("open", f"../{address}", self._element)

    def _end(self) -> None:
        self._visitor.tell("close", name=self._element)

    def _write(self, message: dict[str, Any]) -> None:
        if self._asked and self._asked["op"] in ("load", "first_call"):
            self._held.append(self._asked)
        self._asked = message
        super()._write(message)

    def _await_reply(self, timeout_s: float) -> dict[str, Any] | None:
        reply = self._next_reply(timeout_s)
        while reply is None and self._losses < MOST_LOSSES:
            self._losses, self.is_spoiled = self._losses + 1, True
            reply = self._from_a_new_page([*self._held, self._asked] if self._asked else [], timeout_s)
        self.is_spoiled |= bool(reply and reply.pop("was_hidden", False))
        return reply

    def _from_a_new_page(self, messages: Sequence[dict[str, Any]], timeout_s: float) -> dict[str, Any] | None:
        """Return its reply to the last of these messages, or its greeting where there is none."""
        pid = self._pid
        self._open()
        self._pid, reply = pid, self._next_reply(START_TIMEOUT_S)
        for message in messages:
            if reply is None or "error" in reply:
                break
            super()._write(message)
            reply = self._next_reply(max(timeout_s, START_TIMEOUT_S))
        return reply

    def _next_reply(self, timeout_s: float) -> dict[str, Any] | None:
        """Return None where the page is lost. The time for which it is hidden does not count."""
        deadline, absences = time.monotonic() + timeout_s, self._visitor.absences
        while self._visitor.losses == self._visitors_losses:
            with suppress(Empty):
                return self._replies.get(timeout=POLL_S)
            self._visitor.wait_for_it()
            if self._visitor.absences != absences:
                deadline, absences = time.monotonic() + timeout_s, self._visitor.absences
            if time.monotonic() > deadline:
                break  # A connection that is cut says nothing, and so looks like a page that hangs.
        return None

    def _death(self) -> WorkerFailure:
        cause = f"crashed: the page closed or hung {MOST_LOSSES + 1} times with it, most likely for lack of memory"
        return self._failure(cause, Failure.CRASHED)


def _tls() -> ssl.SSLContext | None:
    if not (certificate := os.environ.get(CERTIFICATE)):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, os.environ.get(KEY))
    except OSError as error:
        problem = f"The certificate in {CERTIFICATE} cannot be used: {error.strerror}."
        raise BenchError("usage", f"{problem} Name a PEM file there, and its key in {KEY}.") from None
    return context
