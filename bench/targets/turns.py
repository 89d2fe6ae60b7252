"""Jobs that share a CPU or an accelerator run one at a time, in the order in which they asked.

A ticket is a locked file in a folder that all users share. The OS frees the lock however its holder ends.
"""

import getpass
import os
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from bench.core import clock
from bench.core.cpulist import format_list
from bench.core.disk import cache_root
from bench.core.errors import could_not_run
from bench.core.plan import Device
from bench.core.progress import Progress
from bench.core.record import Record

# The folder may hold other files, which are not bench's to remove.
TICKET_NAME = "[0-9a-f]" * 32
POLL_S = 0.5


class Ticket(Record):
    job: str
    user: str
    pid: int
    since: datetime
    cache: str
    cpus: frozenset[int] = frozenset()
    devices: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"{self.job} (process {self.pid} of {self.user}, since {self.since.astimezone():%H:%M})"

    def shared_with(self, other: "Ticket") -> str:
        cpus = self.cpus & other.cpus
        return f"CPU {format_list(cpus)}" if cpus else ", ".join(sorted(self.devices & other.devices))


class Turn(ExitStack):
    """A job's lock on its CPUs and devices. Nothing is held until `take`, and then until the job ends."""

    def __init__(self, cpus: Iterable[int], job: str, progress: Progress) -> None:
        super().__init__()
        self._cpus, self._job, self._progress = frozenset(cpus), job, progress
        self._has_cpus = False
        self._devices, self._held = ExitStack(), frozenset[str]()

    def take(self, devices: Iterable[Device] = ()) -> None:
        """Wait for its CPUs, and then for these devices too."""
        if not self._has_cpus:
            self.enter_context(self._queued(cpus=self._cpus))
            self.enter_context(self._devices)
            self._has_cpus = True
        wanted = self._held | {device.nvml_uuid or device.name for device in devices if device.kind != "cpu"}
        if wanted != self._held:
            # Two jobs that each held one device while they waited for the other's would wait for ever.
            self._devices.close()
            self._devices.enter_context(self._queued(devices=wanted))
            self._held = wanted

    @contextmanager
    def _queued(self, **wanted: frozenset[int] | frozenset[str]) -> Iterator[None]:
        facts = {"job": self._job, "user": _user(), "pid": os.getpid(), "since": datetime.now(UTC)}
        own = Ticket.model_validate({**facts, "cache": str(cache_root()), **wanted})
        with ExitStack() as stack:
            with _queue() as folder:
                ahead, path = _live(folder), folder / f"{uuid.uuid4().hex}.json"
                stack.callback(_remove, path)
                stack.enter_context(_lock(path))
                path.write_text(own.model_dump_json(), encoding="utf-8")
                path.chmod(0o644)
            for other, ticket in ahead.items():
                if shared := own.shared_with(ticket):
                    self._progress.stage(f"Waiting for {ticket}, which is measuring on {shared}")
                    with clock.stopped(), _lock(other).acquire(poll_interval=POLL_S):
                        _remove(other)
            yield


def holders() -> list[Ticket]:
    with _queue() as folder:
        return list(_live(folder).values())


@contextmanager
def _queue() -> Iterator[Path]:
    # Not the user's own temporary folder, nor the cache: every job on the machine must find the same one.
    shared = tempfile.gettempdir() if sys.platform == "win32" else "/tmp"
    folder = Path(os.environ.get("BENCH_LOCK_DIR") or Path(shared, "ortbench-turns"))
    try:
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o777)  # Not sticky, as Linux would then keep users from each other's locks.
        with _lock(folder / "queue"):
            yield folder
    except OSError as error:
        message = f"Cannot create a lock file in {folder}: {error.strerror}. Name another folder in BENCH_LOCK_DIR."
        raise could_not_run("no_turn", message) from None


def _live(folder: Path) -> dict[Path, Ticket]:
    """Return the tickets of the jobs that still run, oldest first, and remove the others."""
    found = {}
    for path in folder.glob(f"{TICKET_NAME}.json"):
        try:
            with _lock(path).acquire(timeout=0):
                _remove(path)
        except Timeout:
            with suppress(FileNotFoundError, ValueError):
                found[path] = Ticket.model_validate_json(path.read_bytes())
    return dict(sorted(found.items(), key=lambda item: item[1].since))


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"), mode=0o666)


def _remove(path: Path) -> None:
    for file in (path, path.with_suffix(".lock")):
        with suppress(OSError):
            file.unlink()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container can run as a number that has no name.
        return "an unnamed user"
