"""Answer the parent's messages, one JSON line each."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TextIO

import numpy as np

from . import readback, timing
from .binding import create_runner, to_device
from .outputs import flatten
from .requests import bind_request
from .session import build_session, prepare_process, require_provider


class Worker:
    """Each public method answers a message."""

    def ready(self) -> dict[str, Any]:
        return {}

    def describe(self, config_keys: list[str]) -> dict[str, Any]:
        return readback.runtime(config_keys)

    def devices(self, query: str) -> dict[str, Any]:
        return {"devices": readback.devices(query)}

    def load(self, launch: dict[str, Any], models: dict[str, Any], replica: int) -> dict[str, Any]:
        self._models, pins = models, launch["replicas"][replica]["pins"]
        began = time.perf_counter()
        prepare_process(launch, replica)
        self._sessions = {name: build_session(plan["session"], pins) for name, plan in models.items()}
        elapsed = time.perf_counter() - began
        self._outputs = {name: [output.name for output in own.get_outputs()] for name, own in self._sessions.items()}
        return {"seconds": elapsed}

    def first_call(self, requests: list[dict[str, Any]], callers: int) -> dict[str, Any]:
        calls = {call["feed"]: call for request in requests for call in request["calls"]}
        self._requests, self._feeds = requests, {feed: self._read_feed(call) for feed, call in calls.items()}
        locks = {name: threading.Lock() for name in self._sessions}
        self._runners = [
            {name: create_runner(own, self._models[name]["call"], locks[name]) for name, own in self._sessions.items()}
            for _ in range(callers)
        ]
        self._calls = [[self._bind(request, runners) for request in requests] for runners in self._runners]
        began = time.perf_counter()
        self._calls[0][0]()
        return {"seconds": time.perf_counter() - began}

    def time_sessions(self) -> dict[str, Any]:
        """The seconds that each session takes, over one of each request."""
        seconds = dict.fromkeys(self._sessions, 0.0)

        def timed(name: str, feed: dict[str, Any]) -> Any:
            began = time.perf_counter()
            outputs = self._runners[0][name](feed)
            seconds[name] += time.perf_counter() - began
            return outputs

        for request in self._requests:
            self._bind(request, {name: partial(timed, name) for name in seconds})()
        return {"seconds": seconds}

    def back_to_back(self, **block: Any) -> dict[str, Any]:
        return timing.back_to_back(self._calls, **block)

    def paced(self, **block: Any) -> dict[str, Any]:
        return timing.paced(self._calls, **block)

    def read_back(self) -> dict[str, Any]:
        assigned: list[list[list[str]] | None] = []
        for name, session in self._sessions.items():
            spec = self._models[name]["session"]
            require_provider(session, spec["providers"][0]["name"])
            if "session.record_ep_graph_assignment_info" in spec["config_entries"]:
                assigned.append(readback.assignment(session))
        return {**readback.process(), "assignment": [node for own in assigned for node in own or ()] or None}

    def save_outputs(self, request: dict[str, Any], path: str) -> dict[str, Any]:
        arrays = flatten(self._outputs[request["calls"][-1]["session"]], self._bind(request, self._runners[0])())
        np.savez(path, *arrays.values())
        return {"names": list(arrays)}

    def end_profiling(self) -> dict[str, Any]:
        return {"paths": {name: session.end_profiling() for name, session in self._sessions.items()}}

    def _bind(self, request: dict[str, Any], runners: dict[str, Any]) -> Callable[[], Any]:
        feeds = [self._feeds.get(call["feed"]) or self._read_feed(call) for call in request["calls"]]
        return bind_request(request["calls"], feeds, runners, self._outputs)

    def _read_feed(self, call: dict[str, Any]) -> dict[str, Any]:
        with np.load(call["feed"]) as archive:
            arrays = [archive[f"arr_{index}"] for index in range(len(call["inputs"]))]
        feed = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in zip(call["inputs"], arrays)}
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
