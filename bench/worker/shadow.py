"""Inside the user's tuned program: give each call's inputs to the program's own session too, and pass on both outputs.

Both sessions get the very same inputs, so the program need not be deterministic. `bench.quality.calls` judges them.
"""

from __future__ import annotations

import functools
import itertools
import os
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from .bound_feeds import Buffer, watch_bindings
from .intercept import copy_options, known_name, watch_options
from .outputs import flatten

# For each way to call a session, the position and the name of the argument that holds its inputs.
FEEDS = {
    "run": (1, "input_feed"),
    "run_async": (1, "input_feed"),
    "run_with_ort_values": (1, "input_dict_ort_values"),
    "run_with_iobinding": (0, "iobinding"),
}
# The program waits while this many pairs do, so that they cannot fill the disk. It does not wait for a dead reader.
MOST_WAITING, LONGEST_WAIT_S = 32, 120.0


def start(folder: str, apply: Callable[[], None], originals: dict[str, Any]) -> None:
    """`apply` and `originals` are those of a deploy/session.py."""
    shadow = Shadow(Path(folder), originals)
    apply()
    shadow.install()


class Shadow:
    def __init__(self, folder: Path, originals: dict[str, Any]) -> None:
        self._folder, self._originals, self._added = folder, originals, watch_options()
        self._create, self._run = ort.InferenceSession.__init__, ort.InferenceSession.run
        self._twins: Any = weakref.WeakKeyDictionary()
        """For each tuned session, its model's name and the session that the program asked for."""
        self._numbers, self._has_reader = itertools.count(), True

    def install(self) -> None:
        self._after(ort.InferenceSession, "__init__", self._make_twin)
        self._bound = watch_bindings(self._after)
        for name, (position, keyword) in FEEDS.items():
            if hasattr(ort.InferenceSession, name):
                self._before_calls(name, position, keyword)

    def _after(self, owner: Any, name: str, then: Callable[..., object]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*given: Any, **named: Any) -> Any:
            result = original(*given, **named)
            self._guarded(then, *given, **named)
            return result

        setattr(owner, name, call)

    def _before_calls(self, name: str, position: int, keyword: str) -> None:
        """Before, since a call's outputs can be bound to the memory of its inputs."""
        original = getattr(ort.InferenceSession, name)

        @functools.wraps(original)
        def call(session: Any, *given: Any, **named: Any) -> Any:
            if session in self._twins and self._has_reader:
                self._guarded(self._compare, session, given[position] if given[position:] else named.get(keyword))
            return original(session, *given, **named)

        setattr(ort.InferenceSession, name, call)

    def _guarded(self, work: Callable[..., object], *given: Any, **named: Any) -> None:
        """Whatever fails here, the program goes on, and bench learns that a call was not compared."""
        try:
            work(*given, **named)
        except Exception:
            (self._folder / "unread").touch()

    def _make_twin(self, session: Any, path_or_bytes: Any, sess_options: Any = None, *given: Any, **named: Any) -> None:
        if name := known_name(path_or_bytes, self._originals):
            options = copy_options(sess_options or ort.SessionOptions(), self._added, ())
            # Where a process has a global thread pool, ORT requires every session to use it.
            options.use_per_session_threads = session.get_session_options().use_per_session_threads
            twin = object.__new__(ort.InferenceSession)
            self._create(twin, path_or_bytes, options, *given, **named)
            self._twins[session] = name, twin

    def _compare(self, session: Any, fed: Any) -> None:
        model, twin = self._twins[session]
        given = self._bound.get(fed, {}) if isinstance(fed, ort.IOBinding) else fed
        feed = {name: _on_the_host(value) for name, value in given.items()}
        try:
            expected = self._outputs(twin, feed)
        except Exception:  # ORT refuses these inputs, and the program is about to hear so.
            return
        try:
            actual = self._outputs(session, feed)
        except Exception:
            (self._folder / "failed").touch()
            return
        if expected.keys() == actual.keys() and all(np.array_equal(expected[name], actual[name]) for name in expected):
            with (self._folder / "equal").open("ab") as tally:
                tally.write(b".")
        else:
            self._pass_on(model, expected, actual)

    def _outputs(self, session: Any, feed: dict[str, Any]) -> dict[str, Any]:
        return flatten([output.name for output in session.get_outputs()], self._run(session, None, feed))

    def _pass_on(self, model: str, expected: dict[str, Any], actual: dict[str, Any]) -> None:
        folder, deadline = self._folder / "pairs", time.monotonic() + LONGEST_WAIT_S
        while self._has_reader and len([*folder.iterdir()]) >= MOST_WAITING:
            time.sleep(0.005)
            self._has_reader = time.monotonic() < deadline
        if not self._has_reader:
            raise TimeoutError
        path = folder / f"{model}.{os.getpid()}-{next(self._numbers):09}.partial"
        with path.open("wb") as file:
            np.savez(file, [*expected], [*actual], *expected.values(), *actual.values())
        path.replace(path.with_suffix(".npz"))


def _on_the_host(value: Any) -> Any:
    if isinstance(value, Buffer) and value.device_type != "cpu":
        raise ValueError("an input that is bound by its address on a device cannot be read")
    return value.numpy() if isinstance(value, (ort.OrtValue, Buffer)) else value
