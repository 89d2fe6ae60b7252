"""The loop of plain calls: one call, or several in order, each with its feed and any outputs of earlier ones."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import onnxruntime as ort

from .caller import Loop
from .outputs import flatten


class CallLoop(Loop):
    def bind(self, request: dict[str, Any], feeds: list[dict[str, Any]]) -> Callable[[], Any]:
        calls = request["calls"]
        runs = [_with_options(self.caller.runners[call["session"]], call["options"]) for call in calls]
        if len(calls) == 1:
            return partial(runs[0], feeds[0])

        steps = []
        for call, run, feed in zip(calls, runs, feeds):
            earlier = [(name, own["call"], self._position(calls, own)) for name, own in call["earlier"].items()]
            steps.append((_after_gap(run, call), feed, earlier))

        def in_order() -> Any:
            results: list[Any] = []
            for run, feed, earlier in steps:
                results.append(run({**feed, **{name: results[call][output] for name, call, output in earlier}}))
            return results[-1]

        return in_order

    def outputs(self, request: dict[str, Any], feeds: list[dict[str, Any]]) -> dict[str, Any]:
        calls: list[dict[str, Any]] = [{**call, "options": None} for call in request["calls"]]
        return flatten(self.caller.output_names[calls[-1]["session"]], self.bind({"calls": calls}, feeds)())

    def _position(self, calls: list[dict[str, Any]], earlier: dict[str, Any]) -> int:
        """Where an output lies among those that its call returns."""
        call = calls[earlier["call"]]
        asked = call["options"]["outputs"] if call["options"] else None
        return (asked or self.caller.output_names[call["session"]]).index(earlier["name"])


def _with_options(run: Callable[..., Any], given: dict[str, Any] | None) -> Callable[[Any], Any]:
    """Wrap `run` so that it passes the output names and RunOptions of a call's CallOptions."""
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
    """Wrap `run` to replay the program's own work before it, which holds a CPU and lets idle threads stop spinning."""
    work_s, wait_s = call["work_ms"] / 1e3, call["wait_ms"] / 1e3

    def later(feed: Any) -> Any:
        until = time.perf_counter() + work_s
        while time.perf_counter() < until:
            pass
        if wait_s:
            time.sleep(wait_s)
        return run(feed)

    return later if work_s or wait_s else run
