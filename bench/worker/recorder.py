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
import sysconfig
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from .bound_feeds import Bindings, Buffer
from .call_log import CallLog, Samples, count_sleeps
from .intercept import asked_providers, call_after, content_hash, option_values, session_fingerprint, watch_options

# Of one session. A program can ask for ever other outputs, or give each call a config entry of its own.
MOST_WAYS = 256

CallArguments = tuple[Any, Any, Any]
"""The names of the outputs, the feed and the RunOptions."""


class Watched(NamedTuple):
    key: str
    """The name of its model with its options."""
    samples: Samples
    overridable: frozenset[str]
    """The inputs that have an initializer as their default."""
    ways: dict[object, str]
    """For each way in which it was called, the name of the file that describes that."""


class Recorder:
    def __init__(self, folder: str, spares_time: bool = True) -> None:
        self._folder, self._spares_time = Path(folder), spares_time
        self._added, self._added_to_runs = watch_options(ort.SessionOptions), watch_options(ort.RunOptions)
        self._sessions: dict[int, Watched] = {}
        """The keys are the ids of the sessions."""
        self._made_from: Any = weakref.WeakKeyDictionary()
        """For each session, the model and the SessionOptions that `set_providers` makes it from again."""
        self._samples: dict[str, Samples] = {}
        self._logs: dict[str, CallLog] = {}
        self._hashes: dict[object, str] = {}
        self._creation_s: dict[int, float] = {}
        self._global_threads = 0

    def install(self) -> None:
        after = functools.partial(call_after, on_failure=self._note_failure)
        session, bindings = ort.InferenceSession, Bindings(after)

        def bound(iobinding: Any, run_options: Any = None) -> CallArguments:
            return bindings.outputs.get(iobinding), bindings.feeds.get(iobinding, {}), run_options

        self._time_creation()
        after(session, "__init__", self._made)
        after(session, "set_providers", self._made_again)
        after(session, "set_ep_dynamic_options", self._changed_while_running)
        self._timed("run", _of_run)
        self._timed("run_with_ort_values", _of_run_with_ort_values)
        self._timed("run_with_iobinding", bound)
        for method in ("run_async", "run_with_ortvaluevector"):
            after(session, method, functools.partial(self._note_unrecorded, method))
        after(ort, "set_global_thread_pool_sizes", self._sized_pool)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._logs.clear)

    def _time_creation(self) -> None:
        original = ort.InferenceSession.__init__

        @functools.wraps(original)
        def create(session: Any, *given: Any, **named: Any) -> None:
            began = time.perf_counter()
            original(session, *given, **named)
            self._creation_s[id(session)] = time.perf_counter() - began

        ort.InferenceSession.__init__ = create

    def _timed(self, name: str, arguments_of: Callable[..., CallArguments]) -> None:
        original, clock, cpu = getattr(ort.InferenceSession, name), time.perf_counter_ns, time.thread_time_ns

        @functools.wraps(original)
        def call(session: Any, *given: Any, **named: Any) -> Any:
            arrived, cpu_before, sleeps_before, size = clock(), cpu(), count_sleeps(), 0
            # After a call the caches are cold, and each function of Python that runs here adds some µs.
            watched = self._sessions.get(id(session))
            try:
                # Before the call, whose outputs can be bound to the same memory.
                outputs, feed, run_options = arguments_of(*given, **named)
                for value in feed.values():
                    size += value.size if type(value) is np.ndarray else _size(value)
                if watched:
                    way = self._way(watched, outputs, feed, run_options)
                    if watched.samples.wants_next():
                        watched.samples.save(lambda: self._arrays(session, feed), way)
            except Exception as error:
                self._note_failure(error)
            began = clock()
            result = original(session, *given, **named)
            ended = clock()
            try:
                if watched:
                    key = watched.key
                    log = self._logs.get(key) or self._logs.setdefault(key, CallLog(self._folder / "calls", key))
                    thread = threading.get_ident()
                    log.add(began, ended, arrived, thread, size, cpu_before, cpu(), sleeps_before, count_sleeps())
            except Exception as error:
                self._note_failure(error)
            return result

        setattr(ort.InferenceSession, name, call)

    def _way(self, watched: Watched, outputs: Any, feed: Any, run_options: Any) -> str:
        """The name of the file that says what a call has beside its inputs. It is written on the first such call."""
        fed = watched.overridable.intersection(feed) if watched.overridable else ()
        entries, unknown = ((), ()) if run_options is None else self._of_run_options(run_options)
        key = tuple(outputs or ()), fed, entries, unknown
        if key in watched.ways:
            return watched.ways[key]
        if len(watched.ways) >= MOST_WAYS:
            return self._write_way(watched, unknown=[f"over {MOST_WAYS} different output lists or RunOptions"])
        facts = {"outputs": key[0], "fed": sorted(fed), "run_options": dict(entries), "unknown": unknown}
        return watched.ways.setdefault(key, self._write_way(watched, **facts))

    def _of_run_options(self, run_options: Any) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        """Return the config entries of the RunOptions as pairs, and the names of what else was added to it."""
        added = self._added_to_runs.get(run_options, ())
        entries = dict(given for name, given, _ in added if name == "add_run_config_entry")
        if run_options.only_execute_path_to_fetches:
            entries["only_execute_path_to_fetches"] = "1"
        return tuple(entries.items()), tuple(sorted({name for name, *_ in added} - {"add_run_config_entry"}))

    def _write_way(self, watched: Watched, **facts: Any) -> str:
        text = json.dumps({"session": watched.key, **facts})
        self._write(f"ways/{_short_hash(text)}.json", lambda file: file.write_text(text, encoding="utf-8"))
        return _short_hash(text)

    def _changed_while_running(self, session: Any, *_: Any, **__: Any) -> None:
        self._write_way(self._sessions[id(session)], unknown=["set_ep_dynamic_options"])

    def _made_again(self, session: Any, providers: Any = None, provider_options: Any = None) -> None:
        """Record the session after `set_providers`. ORT keeps the model and options, but not the further keywords."""
        model, sess_options = self._made_from[session]
        self._made(session, model, sess_options, providers, provider_options)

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
        self._made_from[session] = path or path_or_bytes, sess_options
        options, asked = sess_options or ort.SessionOptions(), asked_providers(providers, provider_options)
        fingerprint = session_fingerprint(options, self._added, asked, more)
        added = [call for call in self._added.get(options, ()) if call[0] != "add_session_config_entry"]
        for call in [call for call in added if _takes_the_only_device(*call)]:
            (device,), device_options = call[1]
            asked[device.ep_name] = device_options
            added.remove(call)
        libraries = [str(Path(given[0]).absolute()) for name, given, _ in added if name.startswith("register_")]
        unknown = {name for name, *_ in added if not name.startswith("register_")}
        if more.get("disabled_optimizers"):
            unknown.add("disabled_optimizers")
        facts = {
            "model": self._keep(path or path_or_bytes),
            "path": str(path) if path else None,
            "options": option_values(options, self._added),
            "global_threads": self._global_threads,
            "custom_ops": libraries,
            "unknown": sorted(unknown),
            "providers": {name: _as_text(asked.get(name, {})) for name in session.get_providers()},
            "fingerprint": fingerprint,
            "python": sys.executable,
            "version": ort.__version__,
            "distributions": _distributions(),
        }
        # Two files can be equal and have other weights beside them.
        model = _short_hash(facts["model"] + (str(path.parent) if path and self._has_neighbours(path) else ""))
        text = json.dumps({**facts, "samples": model}, default=str)
        self._write(f"sessions/{_short_hash(text)}.json", lambda file: file.write_text(text, encoding="utf-8"))
        if (seconds := self._creation_s.pop(id(session), None)) is not None:
            with (self._folder / "creations" / str(os.getpid())).open("a", encoding="utf-8") as log:
                log.write(json.dumps([model, seconds, _program_lines()]) + "\n")
        samples = self._samples.setdefault(model, Samples(self._folder / "samples" / model, self._spares_time))
        overridable = frozenset(entry.name for entry in session.get_overridable_initializers())
        self._sessions[id(session)] = Watched(_short_hash(text), samples, overridable, {})
        weakref.finalize(session, self._sessions.pop, id(session), None).atexit = False

    def _has_neighbours(self, path: Path) -> bool:
        """Whether it may name weight files. Only a file that is mostly a graph does."""
        return path.stat().st_size < 1 << 26 and b"\n\x08location\x12" in path.read_bytes()

    def _keep(self, model: Any) -> str:
        """Copy the model, since the program may delete its file, and return its hash."""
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
        for entry in (*session.get_inputs(), *session.get_overridable_initializers()):
            if (value := feed.get(entry.name)) is None:
                continue
            if "seq" in entry.type or "map" in entry.type:
                raise TypeError(f"input '{entry.name}' is a {entry.type}, and only tensors are recorded")
            if isinstance(value, Buffer) and value.device_type != "cpu":
                self._note("Inputs that were bound by their address on a device are recorded as zeros")
            array = np.asarray(value.numpy() if isinstance(value, (ort.OrtValue, Buffer)) else value)
            arrays[entry.name] = array.astype(str) if array.dtype == object else array
        return arrays

    def _write(self, name: str, write: Callable[[Path], object]) -> None:
        """Write a file atomically, unless some process has written it already."""
        if not (path := self._folder / name).exists():
            partial = path.with_name(f".{os.getpid()}-{threading.get_ident()}")
            write(partial)
            partial.replace(path)

    def _note(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._write(f"notes/{_short_hash(text)[:2]}", lambda file: file.write_text(text, encoding="utf-8"))

    def _note_failure(self, error: Exception) -> None:
        self._note(f"Something could not be recorded: {getattr(error, 'strerror', None) or error}")

    def _note_unrecorded(self, method: str, /, *_: Any, **__: Any) -> None:
        self._note(f"Calls of {method} are not recorded")


def _program_lines() -> list[str]:
    """Say where the program is now, as FILE:LINE from the innermost call. Its own code counts before a library's."""
    skipped = (str(Path(__file__).parent), str(Path(ort.__file__).parent), "<frozen")
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
    frames = [frame for frame in frames if not frame[0].startswith(skipped)]
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    own = [frame for frame in frames if not frame[0].startswith(libraries)]
    return [f"{Path(file).name}:{line}" for file, line in (own or frames)[:2]]


def _of_run(output_names: Any, input_feed: Any, run_options: Any = None) -> CallArguments:
    return output_names, input_feed, run_options


def _of_run_with_ort_values(output_names: Any, input_dict_ort_values: Any, run_options: Any = None) -> CallArguments:
    return output_names, input_dict_ort_values, run_options


def _takes_the_only_device(method: str, given: Any, named: Any) -> bool:
    """Whether this call of a SessionOptions adds a plug-in provider that has just one device."""
    if method != "add_provider_for_devices" or named:
        return False
    return len(given[0]) == 1 and [each.ep_name for each in ort.get_ep_devices()].count(given[0][0].ep_name) == 1


def _as_text(options: dict[Any, Any]) -> dict[str, str]:
    return {str(key): str(value) for key, value in options.items()}


def _size(value: Any) -> int:
    if isinstance(value, ort.OrtValue):
        return int(np.prod(value.shape()))
    return int(value.size if hasattr(value, "size") else np.size(value))


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


@functools.cache
def _distributions() -> list[str]:
    """Name the installed ORT wheels by the folders beside it, which is quicker than reading all metadata."""
    beside = Path(ort.__file__).parent.parent.glob("onnxruntime*.dist-info")
    return [each.name.partition("-")[0].replace("_", "-") for each in beside if f"-{ort.__version__}" in each.name]
