"""The clock that budgets run on. It stops for work that a warm cache spares, and for waiting on other jobs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_stopped_s = ContextVar("stopped_s", default=0.0)
_command_began: ContextVar[float | None] = ContextVar("command_began", default=None)


def now() -> float:
    return time.monotonic() - _stopped_s.get()


@contextmanager
def stopped() -> Iterator[None]:
    at = now()
    try:
        yield
    finally:
        _stopped_s.set(time.monotonic() - at)


def start_command() -> None:
    _command_began.set(now())


def start_job() -> float:
    """Return when the job began. A command's first job began with the command, whose imports take seconds."""
    began = _command_began.get()
    _command_began.set(None)
    return now() if began is None else began
