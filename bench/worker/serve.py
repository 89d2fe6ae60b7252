"""Answer the parent's requests, one JSON line each."""

from __future__ import annotations

import json
import os
import threading
import time
from functools import partial
from typing import Any, TextIO

import numpy as np

from . import readback, timing
from .binding import create_runner, to_device
from .outputs import flatten
from .session import build_session, require_provider


class Worker:
    """Each public method is a request."""

    def describe(self, config_keys: list[str]) -> dict[str, Any]:
        return readback.runtime(config_keys)

    def devices(self, query: str) -> dict[str, Any]:
        return {"devices": readback.devices(query)}

    def load(self, plan: dict[str, Any], replica: int) -> dict[str, Any]:
        self._plan = plan
        began = time.perf_counter()
        self._session = build_session(plan, replica)
        elapsed = time.perf_counter() - began
        return {"seconds": elapsed, "providers": self._session.get_providers()}

    def first_call(self, names: list[str], feeds: list[str], callers: int) -> dict[str, Any]:
        self._names = names
        self._feeds = {path: self._read_feed(path) for path in feeds}
        call, lock = self._plan["call"], threading.Lock()
        self._runners = [create_runner(self._session, call, lock) for _ in range(callers)]
        self._calls: list[timing.Calls] = [[partial(run, self._feeds[path]) for path in feeds] for run in self._runners]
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

    def save_outputs(self, feed: str, path: str) -> dict[str, Any]:
        outputs = self._runners[0](self._feeds[feed] if feed in self._feeds else self._read_feed(feed))
        arrays = flatten([output.name for output in self._session.get_outputs()], outputs)
        np.savez(path, *arrays.values())
        return {"names": list(arrays)}

    def end_profiling(self) -> dict[str, Any]:
        return {"path": self._session.end_profiling()}

    def _read_feed(self, path: str) -> dict[str, Any]:
        with np.load(path) as archive:
            arrays = [archive[f"arr_{index}"] for index in range(len(self._names))]
        feed = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in zip(self._names, arrays)}
        call = self._plan["call"]
        return to_device(feed, call) if call["tensors_on_device"] else feed


def serve(requests: TextIO, channel: TextIO) -> None:
    answer(Worker(), requests, channel)


def answer(worker: object, requests: TextIO, channel: TextIO) -> None:
    def reply(message: dict[str, Any]) -> None:
        channel.write(json.dumps(message) + "\n")
        channel.flush()

    # A site hook may have printed before the channel was set apart, so the greeting starts a line of its own.
    channel.write("\n")
    reply({"bench_worker": os.getpid()})
    for line in requests:
        request = json.loads(line)
        try:
            reply(getattr(worker, request.pop("op"))(**request))
        except Exception as error:  # ORT's exceptions share no other base class.
            reply({"error": str(error) or type(error).__name__})
