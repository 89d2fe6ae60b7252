"""The browser that has opened bench's address. Its page shows the progress, and holds a frame for each worker."""

import io
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import segno

from bench.core import clock
from bench.core.config import describe
from bench.core.errors import could_not_run
from bench.core.progress import Progress
from bench.core.result import Notice, Trial
from bench.core.workload import Workload
from bench.targets.browser.server import PageServer, Socket

MOST_AWAY_S = 600.0


class Visitor:
    """The first tab that opens the address stays the target. It may reload, or lose its connection and come back."""

    def __init__(self, server: PageServer, progress: Progress) -> None:
        self.progress, self.address = progress, f"{server.address}run/"
        self.absences = 0
        """How often it has been hidden or cut off."""
        self.losses = 0
        """How often it has been cut off, which ends all its frames."""
        self._id: str | None = None
        self._socket: Socket | None = None
        self._is_in_front = threading.Event()
        server.listeners["index"] = self

    def tell(self, action: str, value: str = "", name: str = "") -> None:
        if socket := self._socket:
            socket.send(json.dumps({"action": action, "value": value, "name": name}))

    def wait_for_it(self) -> None:
        """Wait until its page is open and in front. That does not count against the budget."""
        if self._is_in_front.is_set():
            return
        if self._id is None:
            self.progress.note(f"Open this address in the browser that bench is to measure:\n{self.address}")
            self.progress.note(_qr_code(self.address))
        else:
            self.progress.note(f"The page is hidden or cut off. Bring it back to the front: {self.address}")
        deadline = time.monotonic() + MOST_AWAY_S
        with clock.stopped():
            while not self._is_in_front.wait(0.5):
                if time.monotonic() > deadline:
                    problem = f"No browser has had bench's page in front for {MOST_AWAY_S / 60:.0f} minutes."
                    raise could_not_run("no_visitor", f"{problem} Check that the device can reach this machine.")

    def on_open(self, socket: Socket, query: dict[str, str]) -> bool:
        self._id = self._id or query.get("visitor")
        if not self._id or query.get("visitor") != self._id:
            return False
        if self._socket:
            self.on_close(self._socket)  # A connection that was cut can look open from here for minutes.
        self._socket = socket
        return True

    def on_message(self, socket: Socket, data: bytes | str) -> None:
        if socket is self._socket and data == "visible":
            self._is_in_front.set()
        elif socket is self._socket:
            self._is_in_front.clear()
            self.absences += 1

    def on_close(self, socket: Socket) -> None:
        if socket is self._socket:
            self._is_in_front.clear()
            self._socket, self.absences, self.losses = None, self.absences + 1, self.losses + 1


class ShownProgress(Progress):
    """Passes everything on, and shows the stage, the time left and the trials on the visitor's page."""

    def __init__(self, progress: Progress, visitor: Visitor) -> None:
        self._progress, self._visitor = progress, visitor

    def stage(self, text: str) -> None:
        self._progress.stage(text)
        self._visitor.tell("stage", text)

    def status(self, left_s: float, leader: str | None) -> None:
        self._progress.status(left_s, leader)
        self._visitor.tell("left", f"About {left_s:.0f} s are left.")

    def trial(self, trial: Trial) -> None:
        self._progress.trial(trial)
        self._visitor.tell("trial", f"Tried {describe(trial.changes) or 'the baseline'}")

    def advance(self, done: float, total: float) -> None:
        self._progress.advance(done, total)

    def extra_time(self, activity: str) -> None:
        self._progress.extra_time(activity)

    def note(self, text: str) -> None:
        self._progress.note(text)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._progress.paused():
            yield

    def workload(self, workload: Workload) -> None:
        self._progress.workload(workload)

    def notice(self, notice: Notice) -> None:
        self._progress.notice(notice)

    def scenario(self, name: str, number: int, count: int) -> None:
        self._progress.scenario(name, number, count)


def _qr_code(address: str) -> str:
    drawn = io.StringIO()
    segno.make(address, micro=False).terminal(drawn, compact=True)
    return drawn.getvalue()
