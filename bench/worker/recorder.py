"""Record the sessions and calls of the user's program, from inside it.

All is written as it happens, since a process can be killed. Whatever fails here, the program goes on.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import shutil
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from .bound_feeds import Buffer, watch_bindings
from .call_log import CallLog, Samples
from .intercept import asked_providers, content_hash, option_values, watch_options

# The methods that take the names of the outputs, and then a feed under this name.
FED = {"run": "input_feed", "run_with_ort_values": "input_dict_ort_values"}


def start(folder: str) -> None:
    Recorder(Path(folder)).install()


class Recorder:
    def __init__(self, folder: Path) -> None:
        self._folder, self._added = folder, watch_options()
        self._sessions: dict[int, tuple[str, Samples]] = {}
        """By the id of each, the name of its model with its options, and where its inputs are sampled."""
        self._samples: dict[str, Samples] = {}
        self._logs: dict[str, CallLog] = {}
        self._hashes: dict[object, str] = {}
        self._global_threads = 0

    def install(self) -> None:
        session, bound = ort.InferenceSession, watch_bindings(self._after)
        self._after(session, "__init__", self._made)
        for name, argument in FED.items():
            self._timed(name, lambda given, named, argument=argument: given[1] if given[1:] else named[argument])  # type: ignore[misc]
        self._timed("run_with_iobinding", lambda given, named: bound.get([*given, named.get("iobinding")][0], {}))
        self._after(session, "run_async", lambda *_, **__: self._note("Calls of run_async are not recorded"))
        self._after(ort, "set_global_thread_pool_sizes", self._sized_pool)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._logs.clear)

    def _after(self, owner: Any, name: str, then: Callable[..., object]) -> None:
        original: Any = getattr(owner, name, None)

        @functools.wraps(original)
        def call(*given: Any, **named: Any) -> Any:
            result = original(*given, **named)
            with self._harmless():
                then(*given, **named)
            return result

        if original:
            setattr(owner, name, call)

    def _timed(self, name: str, feed_of: Callable[[Any, Any], Any]) -> None:
        original, clock, cpu = getattr(ort.InferenceSession, name), time.perf_counter_ns, time.thread_time_ns

        @functools.wraps(original)
        def call(session: Any, *given: Any, **named: Any) -> Any:
            arrived, cpu_before, size = clock(), cpu(), 0
            # After a call the caches are cold, and each function of Python that runs here adds some µs.
            key, samples = self._sessions.get(id(session), ("", None))
            try:
                # Before the call, whose outputs can be bound to the same memory.
                feed = feed_of(given, named)
                for value in feed.values():
                    size += value.size if type(value) is np.ndarray else _size(value)
                if samples and samples.wants_next():
                    samples.save(lambda: self._arrays(session, feed))
            except Exception as error:
                self._note_failure(error)
            began = clock()
            result = original(session, *given, **named)
            ended = clock()
            try:
                if key:
                    log = self._logs.get(key) or self._logs.setdefault(key, CallLog(self._folder / "calls", key))
                    log.add(threading.get_ident(), arrived, began, ended, cpu_before, cpu(), size)
            except Exception as error:
                self._note_failure(error)
            return result

        setattr(ort.InferenceSession, name, call)

    def _made(
        self,
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **more: Any,
    ) -> None:
        path = None if isinstance(path_or_bytes, bytes) else Path(os.fsdecode(path_or_bytes)).absolute()
        options = sess_options or ort.SessionOptions()
        added = [call for call in self._added.get(options, ()) if call[0] != "add_session_config_entry"]
        libraries = [str(Path(given[0]).absolute()) for name, given, _ in added if name.startswith("register_")]
        facts = {
            "model": self._keep(path or path_or_bytes),
            "path": path and str(path),
            "options": option_values(options, self._added),
            "global_threads": self._global_threads,
            "custom_ops": libraries,
            "unknown": sorted(
                {name for name, *_ in added if not name.startswith("register_")}
                | {*filter(more.get, ["disabled_optimizers"])}
            ),
            "providers": {
                name: asked_providers(providers, provider_options).get(name, {}) for name in session.get_providers()
            },
            "python": sys.executable,
            "version": ort.__version__,
            "distributions": _distributions(),
        }
        # Two files can be equal and have other weights beside them.
        model = _short_hash(facts["model"] + (str(path.parent) if path and self._has_neighbours(path) else ""))
        text = json.dumps({**facts, "samples": model}, default=str)
        self._write(f"sessions/{_short_hash(text)}.json", lambda file: file.write_text(text, encoding="utf-8"))
        samples = self._samples.setdefault(model, Samples(self._folder / "samples" / model))
        self._sessions[id(session)] = _short_hash(text), samples
        weakref.finalize(session, self._sessions.pop, id(session), None).atexit = False

    def _has_neighbours(self, path: Path) -> bool:
        """Whether it may name weight files. Only a file that is mostly a graph does."""
        return path.stat().st_size < 1 << 26 and b"\n\x08location\x12" in path.read_bytes()

    def _keep(self, model: Any) -> str:
        """A copy, since the program may delete its file. Returns its hash."""
        if isinstance(model, bytes):
            self._write(f"models/{(sha256 := content_hash(model))}", lambda file: file.write_bytes(model))
            return sha256
        facts = model.stat()
        if (key := (model, facts.st_size, facts.st_mtime_ns, facts.st_ino)) not in self._hashes:
            self._hashes[key] = content_hash(model)
            self._write(f"models/{self._hashes[key]}", lambda file: shutil.copyfile(model, file))
        return self._hashes[key]

    def _sized_pool(self, intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
        self._global_threads = intra_op_num_threads

    def _arrays(self, session: Any, feed: dict[str, Any]) -> dict[str, Any]:
        arrays = {}
        for entry in (entry for entry in session.get_overridable_initializers() if entry.name in feed):
            self._note(f"The program feeds '{entry.name}', which has a default, and the replay uses the default")
        for entry in (entry for entry in session.get_inputs() if feed.get(entry.name) is not None):
            value = feed[entry.name]
            if "seq" in entry.type or "map" in entry.type:
                raise TypeError(f"input '{entry.name}' is a {entry.type}, and only tensors are recorded")
            if isinstance(value, Buffer) and value.device_type != "cpu":
                self._note("Inputs that were bound by their address on a device are recorded as zeros")
            array = np.asarray(value.numpy() if isinstance(value, (ort.OrtValue, Buffer)) else value)
            arrays[entry.name] = array.astype(str) if array.dtype == object else array
        return arrays

    def _write(self, name: str, write: Callable[[Path], object]) -> None:
        """Whole or not at all, and once for all processes."""
        if not (path := self._folder / name).exists():
            partial = path.with_name(f".{os.getpid()}-{threading.get_ident()}")
            write(partial)
            partial.replace(path)

    def _note(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._write(f"notes/{_short_hash(text)[:2]}", lambda file: file.write_text(text, encoding="utf-8"))

    def _note_failure(self, error: Exception) -> None:
        self._note(f"Something could not be recorded: {getattr(error, 'strerror', None) or error}")

    @contextlib.contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._note_failure(error)


def _size(value: Any) -> int:
    if isinstance(value, ort.OrtValue):
        return int(np.prod(value.shape()))
    return int(value.size if hasattr(value, "size") else np.size(value))


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


@functools.cache
def _distributions() -> list[str]:
    """From the names of the folders beside it, which is quicker than to read all metadata."""
    beside = Path(ort.__file__).parent.parent.glob("onnxruntime*.dist-info")
    return [each.name.partition("-")[0].replace("_", "-") for each in beside if f"-{ort.__version__}" in each.name]
