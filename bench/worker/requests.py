"""Turn a Request into the function that is timed."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any


def bind_request(
    calls: list[dict[str, Any]], feeds: list[dict[str, Any]], runners: dict[str, Any], outputs: dict[str, list[str]]
) -> Callable[[], Any]:
    """`feeds` are those of the calls. `runners` and the names of the `outputs` are by session."""
    if len(calls) == 1:
        return partial(runners[calls[0]["session"]], feeds[0])

    def position(earlier: dict[str, Any]) -> tuple[int, int]:
        return earlier["call"], outputs[calls[earlier["call"]]["session"]].index(earlier["name"])

    steps = [
        (
            _after_gap(runners[call["session"]], call),
            feed,
            [(name, *position(earlier)) for name, earlier in call["earlier"].items()],
        )
        for call, feed in zip(calls, feeds)
    ]

    def request() -> Any:
        results: list[Any] = []
        for run, feed, earlier in steps:
            results.append(run({**feed, **{name: results[call][output] for name, call, output in earlier}}))
        return results[-1]

    return request


def _after_gap(run: Callable[[Any], Any], call: dict[str, Any]) -> Callable[[Any], Any]:
    """A program's own work between two calls holds a CPU, and gives idle threads the time to stop spinning."""
    work_s, wait_s = call["work_ms"] / 1e3, call["wait_ms"] / 1e3

    def later(feed: Any) -> Any:
        until = time.perf_counter() + work_s
        while time.perf_counter() < until:
            pass
        if wait_s:
            time.sleep(wait_s)
        return run(feed)

    return later if work_s or wait_s else run
