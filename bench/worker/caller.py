"""The sessions as one thread calls them, and the contract of a loop, which makes a request out of calls."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from .binding import create_runner


class Caller:
    def __init__(
        self, sessions: dict[str, Any], calls: dict[str, Any], locks: dict[str, Any], streams: int = 1
    ) -> None:
        """`calls` are the `call` of each session's Plan. `streams` is the number that this thread serves."""
        self.sessions, self.calls, self.streams = sessions, calls, streams
        self.lock = next((locks[name] for name, call in calls.items() if call["one_at_a_time"]), nullcontext())
        self.output_names = {name: [output.name for output in own.get_outputs()] for name, own in sessions.items()}
        self.runners = {name: create_runner(own, calls[name], locks[name]) for name, own in sessions.items()}
        self.token_ns: list[list[int]] = []
        """For each request that has tokens, the moment at which each token was ready."""


class Loop:
    """A loop makes a request out of calls. In its methods, `feeds` has the inputs of each call of the request."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller

    def bind(self, request: dict[str, Any], feeds: list[dict[str, Any]]) -> Callable[..., Any]:
        """Return the function that is timed."""
        raise NotImplementedError

    def outputs(self, request: dict[str, Any], feeds: list[dict[str, Any]]) -> dict[str, Any]:
        """Make the request, and return the arrays that are checked."""
        raise NotImplementedError

    def check_first_call(self) -> None:
        """Raise where the first request has shown that the next ones cannot work."""
