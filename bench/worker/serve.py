"""Answer the parent's messages, one JSON line each."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TextIO

import numpy as np

from . import readback, timing
from .binding import create_runner, to_device
from .outputs import flatten
from .requests import bind_request
from .session import build_session, require_provider


class Worker:
    """Each public method answers a message."""

    def ready(self) -> dict[str, Any]:
        return {}

    def describe(self, config_keys: list[str]) -> dict[str, Any]:
        return readback.runtime(config_keys)

    def devices(self, query: str) -> dict[str, Any]:
        return {"devices": readback.devices(query)}

    def load(self, plan: dict[str, Any], replica: int, name: str) -> dict[str, Any]:
        self._plan = plan
        began = time.perf_counter()
        self._session = build_session(plan, replica)
        elapsed = time.perf_counter() - began
        self._sessions = {name: self._session}
        self._outputs = {name: [output.name for output in self._session.get_outputs()]}
        return {"seconds": elapsed, "providers": self._session.get_providers()}

    def first_call(self, requests: list[dict[str, Any]], callers: int) -> dict[str, Any]:
        self._feeds = {call["feed"]: self._read_feed(call) for request in requests for call in request["calls"]}
        call, lock = self._plan["call"], threading.Lock()
        self._runners = [
            {name: create_runner(session, call, lock) for name, session in self._sessions.items()}
            for _ in range(callers)
        ]
        self._calls = [[self._bind(request, runners) for request in requests] for runners in self._runners]
        began = time.perf_counter()
        self._calls[0][0]()
        return {"seconds": time.perf_counter() - began}

    def back_to_back(self, **block: Any) -> dict[str, Any]:
        return timing.back_to_back(self._calls, **block)

    def paced(self, **block: Any) -> dict[str, Any]:
        return timing.paced(self._calls, **block)

    def read_back(self) -> dict[str, Any]:
        require_provider(self._session, self._plan["session"]["providers"][0]["name"])
        recorded = "session.record_ep_graph_assignment_info" in self._plan["session"]["config_entries"]
        return {**readback.process(), "assignment": readback.assignment(self._session) if recorded else None}

    def save_outputs(self, request: dict[str, Any], path: str) -> dict[str, Any]:
        arrays = flatten(self._outputs[request["calls"][-1]["session"]], self._bind(request, self._runners[0])())
        np.savez(path, *arrays.values())
        return {"names": list(arrays)}

    def end_profiling(self) -> dict[str, Any]:
        return {"path": self._session.end_profiling()}

    def _bind(self, request: dict[str, Any], runners: dict[str, Any]) -> Callable[[], Any]:
        feeds = [self._feeds.get(call["feed"]) or self._read_feed(call) for call in request["calls"]]
        return bind_request(request["calls"], feeds, runners, self._outputs)

    def _read_feed(self, call: dict[str, Any]) -> dict[str, Any]:
        with np.load(call["feed"]) as archive:
            arrays = [archive[f"arr_{index}"] for index in range(len(call["inputs"]))]
        feed = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in zip(call["inputs"], arrays)}
        return to_device(feed, self._plan["call"]) if self._plan["call"]["tensors_on_device"] else feed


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
