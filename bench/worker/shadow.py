"""Inside the user's tuned program: give each call's inputs to the program's own session too, and pass on both outputs.

Both sessions get the very same inputs, so the program need not be deterministic. `bench.quality.calls` judges them.
"""

from __future__ import annotations

import functools
import itertools
import os
import time
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from .bound_feeds import Bindings, Buffer
from .intercept import call_after, copy_options, watch_options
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


class Shadow:
    def __init__(self, folder: str, tuned: Any) -> None:
        """`tuned` is the TUNED of a deploy/session.py. Call its `apply()` after this, and then `install`."""
        self._folder, self._tuned = Path(folder), tuned
        self._added, self._added_to_runs = watch_options(ort.SessionOptions), watch_options(ort.RunOptions)
        self._create, self._run = ort.InferenceSession.__init__, ort.InferenceSession.run
        self._twins: Any = weakref.WeakKeyDictionary()
        """For each tuned session, its model's name and the session that the program asked for."""
        self._numbers, self._has_reader = itertools.count(), True

    def install(self) -> None:
        after = functools.partial(call_after, on_failure=self._note_unread)
        after(ort.InferenceSession, "__init__", self._make_twin)
        after(ort.InferenceSession, "set_providers", self._make_twin)
        after(ort.InferenceSession, "run_with_ortvaluevector", self._refuse_vector)
        self._bindings = Bindings(after)
        for name, (position, keyword) in FEEDS.items():
            if hasattr(ort.InferenceSession, name):
                self._before_calls(name, position, keyword)

    def _before_calls(self, name: str, position: int, keyword: str) -> None:
        """Compare before each call of this method, since its outputs can be bound to the memory of its inputs."""
        original = getattr(ort.InferenceSession, name)

        @functools.wraps(original)
        def call(session: Any, *given: Any, **named: Any) -> Any:
            if session in self._twins and self._has_reader:
                fed = given[position] if position < len(given) else named.get(keyword)
                options = next((each for each in (*given, *named.values()) if isinstance(each, ort.RunOptions)), None)
                try:
                    self._compare(session, fed, options)
                except Exception as error:
                    self._note_unread(error)
            return original(session, *given, **named)

        setattr(ort.InferenceSession, name, call)

    def _note_unread(self, error: Exception) -> None:
        """Tell bench that a call was not compared. Whatever fails here, the program goes on."""
        (self._folder / "unread").touch()

    def _refuse_vector(self, session: Any, *_: Any, **__: Any) -> None:
        if session in self._twins:
            raise ValueError("the inputs of this call cannot be read")

    def _make_twin(self, session: Any, *_: Any, **__: Any) -> None:
        self._twins.pop(session, None)
        if session not in self._tuned:
            return
        name, model, theirs, asked = self._tuned[session]
        options = copy_options(theirs, self._added, ())
        # Where a process has a global thread pool, ORT requires every session to use it.
        options.use_per_session_threads = session.get_session_options().use_per_session_threads
        twin = object.__new__(ort.InferenceSession)
        self._create(twin, model, options, **asked)
        self._twins[session] = name, twin

    def _run_options(self, theirs: Any) -> Any:
        """Copy the program's RunOptions for a call that waits for its outputs and that no graph captures."""
        options = ort.RunOptions()
        entries = {}
        for name, given, named in [] if theirs is None else self._added_to_runs.get(theirs, []):
            if name == "add_run_config_entry":
                entries[given[0]] = given[1]
            else:
                getattr(options, name)(*given, **named)
        for key, value in {**entries, "gpu_graph_id": "-1", "disable_synchronize_execution_providers": "0"}.items():
            options.add_run_config_entry(key, value)
        return options

    def _compare(self, session: Any, fed: Any, theirs: Any) -> None:
        model, twin = self._twins[session]
        options = self._run_options(theirs)
        given = self._bindings.feeds.get(fed, {}) if isinstance(fed, ort.IOBinding) else fed
        feed = {name: _on_the_host(value) for name, value in given.items()}
        try:
            expected = self._outputs(twin, feed, options)
        except Exception:  # ORT refuses these inputs, and the program is about to hear so.
            return
        try:
            actual = self._outputs(session, feed, options)
        except Exception:
            (self._folder / "failed").touch()
            return
        if expected.keys() == actual.keys() and all(np.array_equal(expected[name], actual[name]) for name in expected):
            with (self._folder / "equal").open("ab") as tally:
                tally.write(b".")
        else:
            self._pass_on(model, expected, actual)

    def _outputs(self, session: Any, feed: dict[str, Any], options: Any) -> dict[str, Any]:
        """Return all outputs, as the check of the replay does, whichever ones the program asks for."""
        return flatten([output.name for output in session.get_outputs()], self._run(session, None, feed, options))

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
