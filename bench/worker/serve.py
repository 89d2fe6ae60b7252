"""Answer the parent's messages, one JSON line each."""

from __future__ import annotations

import copy
import json
import os
import threading
import time
from functools import partial
from typing import Any, TextIO

import numpy as np

from . import readback, timing
from .binding import to_device
from .outputs import as_input
from .requests import Caller
from .session import build_session, library_of, prepare_process, require_provider
from .waiting import require_waiting


class Worker:
    """Each public method answers a message."""

    def ready(self) -> dict[str, Any]:
        return {}

    def describe(self, config_keys: list[str]) -> dict[str, Any]:
        return readback.runtime(config_keys)

    def describe_provider(self, entry: dict[str, Any], query: str | None, keys: list[str]) -> dict[str, Any]:
        library = library_of(entry)
        devices = readback.devices(query) if query else readback.plugin_devices(entry["name"]) if library else []
        return {"devices": devices, "unknown_keys": readback.unknown_keys(keys, library)}

    def load(self, launch: dict[str, Any], models: dict[str, Any], replica: int) -> dict[str, Any]:
        self._models, pins = models, launch["replicas"][replica]["pins"]
        began = time.perf_counter()
        prepare_process(launch, replica)
        self._sessions = {name: build_session(plan["session"], pins) for name, plan in models.items()}
        elapsed = time.perf_counter() - began
        return {"seconds": elapsed}

    def output_shapes(self) -> dict[str, Any]:
        return {"shapes": {name: readback.output_shapes(session) for name, session in self._sessions.items()}}

    def first_call(self, requests: list[dict[str, Any]], streams: list[int], first: int) -> dict[str, Any]:
        """`streams` has an entry for each caller."""
        calls = {call["feed"]: call for request in requests for call in request["calls"]}
        self._requests, self._feeds = requests, {feed: self._read_feed(call) for feed, call in calls.items()}
        locks = {name: threading.Lock() for name in self._sessions}
        ways = {name: plan["call"] for name, plan in self._models.items()}
        self._callers = [Caller(self._sessions, ways, locks, count) for count in streams]
        self._calls = [[own.bind(request, self._feeds_of(request)) for request in requests] for own in self._callers]
        began = time.perf_counter()
        self._calls[0][first]()
        seconds = time.perf_counter() - began
        if self._callers[0].streams:
            self._callers[0].streams.require_fit()
        return {"seconds": seconds}

    def time_sessions(self) -> dict[str, Any]:
        """The seconds that each session takes, over one of each request."""
        seconds, caller = dict.fromkeys(self._sessions, 0.0), copy.copy(self._callers[0])

        def timed(name: str, feed: dict[str, Any], **options: Any) -> Any:
            began = time.perf_counter()
            outputs = self._callers[0].runners[name](feed, **options)
            seconds[name] += time.perf_counter() - began
            return outputs

        caller.runners = {name: partial(timed, name) for name in seconds}
        for request in self._requests:
            caller.bind(request, self._feeds_of(request))()
        return {"seconds": seconds}

    def back_to_back(self, **block: Any) -> dict[str, Any]:
        return self._with_tokens(timing.back_to_back(self._calls, **block))

    def paced(self, **block: Any) -> dict[str, Any]:
        return self._with_tokens(timing.paced(self._calls, **block))

    def generate(self, request: dict[str, Any]) -> dict[str, Any]:
        return {"tokens": self._callers[0].bind(request, self._feeds_of(request))()[0].tolist()}

    def bandwidth(self, size: int, threads: int) -> dict[str, Any]:
        return {"bytes_per_s": timing.read_speed(size, threads)}

    def check_waiting(self) -> dict[str, Any]:
        """With one feed of each session that keeps its outputs on the device."""
        # Generation and streams fetch their outputs at each step.
        plain = [request for request in self._requests if not (request["generation"] or request["stream"])]
        calls = (call for request in plain for call in request["calls"] if not call["earlier"])
        for name, feed in {call["session"]: call["feed"] for call in calls}.items():
            if self._models[name]["call"]["tensors_on_device"]:
                require_waiting(partial(self._callers[0].runners[name], self._feeds[feed]))
        return {}

    def read_back(self) -> dict[str, Any]:
        assigned: list[list[list[str]] | None] = []
        for name, session in self._sessions.items():
            spec = self._models[name]["session"]
            require_provider(session, spec["providers"][0]["name"])
            if "session.record_ep_graph_assignment_info" in spec["config_entries"]:
                assigned.append(readback.assignment(session))
        return {**readback.process(), "assignment": [node for own in assigned for node in own or ()] or None}

    def save_outputs(self, request: dict[str, Any], path: str) -> dict[str, Any]:
        arrays = self._callers[0].outputs(request, self._feeds_of(request))
        np.savez(path, *arrays.values())
        return {"names": list(arrays)}

    def end_profiling(self) -> dict[str, Any]:
        return {"paths": {name: session.end_profiling() for name, session in self._sessions.items()}}

    def _with_tokens(self, block: dict[str, Any]) -> dict[str, Any]:
        """The time of each token after the first. Requests that only warmed up come before the timed ones."""
        for caller, record in zip(self._callers, block["callers"]):
            timed = caller.token_ns[len(caller.token_ns) - len(record["latency_ns"]) :]
            record["token_ns"] = [int(step) for moments in timed for step in np.diff(moments)]
            caller.token_ns.clear()
        return block

    def _feeds_of(self, request: dict[str, Any]) -> list[dict[str, Any]]:
        return [self._feeds.get(call["feed"]) or self._read_feed(call) for call in request["calls"]]

    def _read_feed(self, call: dict[str, Any]) -> dict[str, Any]:
        with np.load(call["feed"]) as archive:
            arrays = [archive[f"arr_{index}"] for index in range(len(call["inputs"]))]
        feed = dict(zip(call["inputs"], map(as_input, arrays)))
        way = self._models[call["session"]]["call"]
        return to_device(feed, way) if way["tensors_on_device"] else feed


def serve(messages: TextIO, channel: TextIO) -> None:
    answer(Worker(), messages, channel)


def answer(worker: object, messages: TextIO, channel: TextIO) -> None:
    def reply(message: dict[str, Any]) -> None:
        channel.write(json.dumps(message) + "\n")
        channel.flush()

    # A site hook may have printed before the channel was set apart, so the greeting starts a line of its own.
    channel.write("\n")
    reply({"bench_worker": os.getpid()})
    for line in messages:
        message = json.loads(line)
        try:
            # All the CPU time of this process so far, which the parent must not take for other load.
            reply({**getattr(worker, message.pop("op"))(**message), "process_cpu_s": time.process_time()})
        except Exception as error:  # ORT's exceptions share no other base class.
            reply({"error": str(error) or type(error).__name__})
