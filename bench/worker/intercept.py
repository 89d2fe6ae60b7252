"""Step into the sessions that a program makes itself. deploy/session.py gets copies of these functions."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort


def call_after(owner: Any, name: str, hook: Callable[..., object], on_failure: Callable[[Exception], None]) -> None:
    """Call `hook` with the arguments of each later call of this method, once that has returned. It never raises."""
    original: Any = getattr(owner, name, None)

    @functools.wraps(original)
    def call(*given: Any, **named: Any) -> Any:
        result = original(*given, **named)
        try:
            hook(*given, **named)
        except Exception as error:
            on_failure(error)
        return result

    if original:
        setattr(owner, name, call)


def watch_options(kind: Any) -> Any:
    """From now on, note what is added to each SessionOptions or RunOptions, which ORT can neither list nor copy."""
    added: Any = weakref.WeakKeyDictionary()

    def watched(name: str, method: Any) -> Any:
        def call(options: Any, *arguments: Any, **named: Any) -> Any:
            result = method(options, *arguments, **named)
            added.setdefault(options, []).append((name, arguments, named))
            return result

        return call

    for name in dir(kind):
        if name.startswith(("add_", "register_", "set_")):
            setattr(kind, name, watched(name, getattr(kind, name)))
    return added


def attributes_of(options: Any) -> dict[str, Any]:
    names = [name for name, each in vars(ort.SessionOptions).items() if isinstance(each, property) and each.fset]
    return {name: getattr(options, name) for name in names}


def option_values(options: Any, added: Any) -> dict[str, Any]:
    """Its attributes that are not ORT's defaults, with enums by name, and its config entries."""
    usual = attributes_of(ort.SessionOptions())
    changed = {name: getattr(own, "name", own) for name, own in attributes_of(options).items() if own != usual[name]}
    entries = [arguments for name, arguments, _ in added.get(options, ()) if name == "add_session_config_entry"]
    return {**changed, **dict(entries)}


def copy_options(options: Any, added: Any, without: Any) -> Any:
    """A program can use one SessionOptions for several models. `without` are attributes, entries and methods."""
    copy = ort.SessionOptions()
    for name, value in attributes_of(options).items():
        if name not in without:
            setattr(copy, name, value)
    for name, arguments, named in added.get(options, ()):
        if (arguments[0] if name == "add_session_config_entry" else name) not in without:
            getattr(copy, name)(*arguments, **named)
    return copy


def asked_providers(providers: Any, provider_options: Any) -> dict[str, dict[str, Any]]:
    """Each one's options, from either way of giving them."""
    pairs: list[Any] = [(entry, {}) if isinstance(entry, str) else entry for entry in providers or ()]
    return {**dict(pairs), **dict(zip((name for name, _ in pairs), provider_options or ()))}


def session_fingerprint(options: Any, added: Any, asked: dict[str, dict[str, Any]], more: dict[str, Any]) -> str:
    """Equal for the sessions that a program sets up in the same way. `more` are the further keyword arguments."""
    values = {key: own for key, own in option_values(options, added).items() if not key.startswith("log")}
    methods = {name for name, _, _ in added.get(options, ())} - {"add_session_config_entry"}
    providers = [(name, sorted((str(key), str(value)) for key, value in own.items())) for name, own in asked.items()]
    facts = sorted(values.items()), sorted(methods), providers, sorted(more.get("disabled_optimizers") or ())
    return "s" + content_hash(repr(facts).encode())[:15]


def content_hash(model: Any, external: Any = ()) -> str:
    """Of a model's bytes, or of its file and then these weight files beside it."""
    import hashlib  # It takes 4 MB and 10 ms, which a program that never calls apply() is spared.

    if isinstance(model, bytes):
        return hashlib.sha256(model).hexdigest()
    digest, path = hashlib.sha256(), Path(os.fsdecode(model))
    for name in (path.name, *external):
        with (path.parent / name).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()


def known_name(model: Any, originals: dict[str, tuple[str, list[str]]]) -> str | None:
    """Which of these it is. Each has its hash and its weight files."""
    hashes: dict[tuple[str, ...], str | None] = {}
    for name, (sha256, external) in originals.items():
        if tuple(external) not in hashes:
            try:
                hashes[tuple(external)] = content_hash(model, external)
            except (OSError, TypeError, ValueError):  # ORT will say what is wrong with it, if anything is.
                hashes[tuple(external)] = None
        if hashes[tuple(external)] == sha256:
            return name
    return None
