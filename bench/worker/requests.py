"""Turn a Request into the function that is timed."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from .binding import create_runner
from .generation import forced_outputs, greedy_tokens
from .outputs import flatten
from .streams import Streams


class Caller:
    """The sessions as one thread calls them. `ways` are the `call` of each one's Plan."""

    def __init__(self, sessions: dict[str, Any], ways: dict[str, Any], locks: dict[str, Any], streams: int = 1) -> None:
        self._sessions, self._ways, self._stream_count = sessions, ways, streams
        self._lock = next((locks[name] for name, way in ways.items() if way["one_at_a_time"]), nullcontext())
        self._outputs = {name: [output.name for output in own.get_outputs()] for name, own in sessions.items()}
        self.streams: Streams | None = None
        self.runners = {name: create_runner(own, ways[name], locks[name]) for name, own in sessions.items()}
        self.token_ns: list[list[int]] = []
        """For each generation that it has made, when each token was there."""

    def bind(self, request: dict[str, Any], feeds: list[dict[str, Any]]) -> Callable[..., Any]:
        """`feeds` are those of its calls."""
        if request["generation"]:
            return partial(self._generate, request["generation"], feeds[0])
        if request["stream"]:
            self.streams = self.streams or self._open_streams(request)
            return self.streams.bind(feeds[0])
        return bind_request(request["calls"], feeds, self.runners, self._outputs)

    def outputs(self, request: dict[str, Any], feeds: list[dict[str, Any]]) -> dict[str, Any]:
        """The arrays that are checked."""
        if request["generation"]:
            given = self._sessions, self._ways, request["generation"], feeds[0]
            arrays = forced_outputs(*given)
            if request["with_tokens"]:
                arrays["generated"] = np.stack([*greedy_tokens(*given, request["generation"]["new_tokens"])], axis=1)
            return arrays
        if request["stream"]:
            whole = self._open_streams(request).whole(feeds[0])
            return flatten([*whole], [*whole.values()])
        calls: list[dict[str, Any]] = [{**call, "options": None} for call in request["calls"]]
        return flatten(self._outputs[calls[-1]["session"]], bind_request(calls, feeds, self.runners, self._outputs)())

    def _open_streams(self, request: dict[str, Any]) -> Streams:
        name = request["calls"][0]["session"]
        return Streams(self.runners[name], self._outputs[name], request["stream"], self._stream_count)

    def _generate(self, generation: dict[str, Any], feed: dict[str, Any]) -> Any:
        tokens, moments = [], []
        with self._lock:
            for token in greedy_tokens(self._sessions, self._ways, generation, feed, generation["new_tokens"]):
                moments.append(time.perf_counter_ns())
                tokens.append(token)
        self.token_ns.append(moments)
        return np.stack(tokens, axis=1)


def bind_request(
    calls: list[dict[str, Any]], feeds: list[dict[str, Any]], runners: dict[str, Any], outputs: dict[str, list[str]]
) -> Callable[[], Any]:
    """`feeds` are those of the calls. `runners` and the names of the `outputs` are by session."""
    if len(calls) == 1:
        return partial(_with_options(runners[calls[0]["session"]], calls[0]["options"]), feeds[0])

    def position(earlier: dict[str, Any]) -> tuple[int, int]:
        call = calls[earlier["call"]]
        asked = call["options"] and call["options"]["outputs"]
        return earlier["call"], (asked or outputs[call["session"]]).index(earlier["name"])

    steps = [
        (
            _after_gap(_with_options(runners[call["session"]], call["options"]), call),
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


def _with_options(run: Callable[..., Any], given: dict[str, Any] | None) -> Callable[[Any], Any]:
    """`given` are the CallOptions of a call."""
    if not given or not (given["outputs"] or given["run_options"]):
        return run
    options = ort.RunOptions()
    for key, value in given["run_options"].items():
        if key == "only_execute_path_to_fetches":
            options.only_execute_path_to_fetches = value == "1"
        else:
            options.add_run_config_entry(key, value)
    return partial(run, outputs=list(given["outputs"]), options=options)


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
