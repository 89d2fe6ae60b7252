"""The sessions as one thread calls them, and the contract of a loop, which makes a request out of calls."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from .binding import create_runner


class Caller:
    def __init__(self, sessions: dict[str, Any], ways: dict[str, Any], locks: dict[str, Any], streams: int = 1) -> None:
        """`ways` are the `call` of each session's Plan. `streams` is the number that this thread serves."""
        self.sessions, self.ways, self.streams = sessions, ways, streams
        self.lock = next((locks[name] for name, way in ways.items() if way["one_at_a_time"]), nullcontext())
        self.output_names = {name: [output.name for output in own.get_outputs()] for name, own in sessions.items()}
        self.runners = {name: create_runner(own, ways[name], locks[name]) for name, own in sessions.items()}
        self.token_ns: list[list[int]] = []
        """For each request that has tokens, when each was there."""

    def wrapped(self, wrap: Callable[[str, Callable[..., Any]], Callable[..., Any]]) -> Caller:
        """A copy in which `wrap` has replaced the runner of each session."""
        other = copy.copy(self)
        other.runners = {name: wrap(name, run) for name, run in self.runners.items()}
        return other


class Loop:
    """In both of its methods, `feeds` has the inputs of each call of the request."""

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
