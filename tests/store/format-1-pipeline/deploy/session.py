"""The ONNX Runtime sessions that bench measured. README.md says what to install and how to start."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import warnings
import weakref
from pathlib import Path
from typing import Any

# These are read when the libraries load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort  # noqa: E402

HERE = Path(__file__).resolve().parent
MEASURED_WITH = '1.32.0'
MODELS = {
    'a': HERE / 'model/a/a.onnx',
    'b': HERE / 'model/b/b.onnx',
}
REPLICAS = 1


def create_sessions(replica: int = 0) -> dict[str, ort.InferenceSession]:
    """The recommended session of each model, by its name.
    """
    _prepare_process(replica)
    return {name: _open(name, str(path), replica) for name, path in MODELS.items()}


def apply(replica: int = 0) -> None:
    """From now on, each InferenceSession that this process makes for one of these models gets the recommendation.

    Models are known by their content. What it changes is logged, as a warning of the logger `bench.session`.
    """
    create = ort.InferenceSession.__init__
    if getattr(create, "applies", None) == str(HERE):
        return
    _prepare_process(replica)
    added = watch_options()

    @functools.wraps(create)
    def create_tuned(
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **more: Any,
    ) -> None:
        name, theirs = known_name(path_or_bytes, ORIGINALS), sess_options or ort.SessionOptions()
        if name is None:
            create(session, path_or_bytes, sess_options, providers, provider_options, **more)
            return
        options, asked = copy_options(theirs, added, REPLACED), asked_providers(providers, provider_options)
        model, wanted, chosen = SET_UP[name](str(MODELS[name]) if name in OWN_FILES else path_or_bytes, options, replica)
        create(session, model, options, chosen and [(key, {**asked.get(key, {}), **own}) for key, own in chosen], **more)
        require_provider(session, wanted)
        before, after = option_values(theirs, added), option_values(options, added)
        changed = [f"{key}={after.get(key, 'default')}" for key in {**before, **after} if before.get(key) != after.get(key)]
        changed += [f"provider={wanted}"] * (wanted != next(iter(asked), "CPUExecutionProvider"))
        changed += [f"model={MODELS[name]}"] * (name in OWN_FILES)
        LOG.warning("Tuned the session of %s: %s", name, ", ".join(changed) or "no change", extra={"model": name})

    create_tuned.applies = str(HERE)
    ort.InferenceSession.__init__ = create_tuned


def _set_up_a(model: Any, options: Any, replica: int) -> tuple[Any, str, Any]:
    """Set the options. Returns what to load, the provider that must take it, and the providers to ask for."""
    options.intra_op_num_threads = 1
    providers = [('CPUExecutionProvider', {})]
    return model, providers[0][0], providers


def _set_up_b(model: Any, options: Any, replica: int) -> tuple[Any, str, Any]:
    """Set the options. Returns what to load, the provider that must take it, and the providers to ask for."""
    options.intra_op_num_threads = 1
    providers = [('CPUExecutionProvider', {})]
    return model, providers[0][0], providers


SET_UP = {
    'a': _set_up_a,
    'b': _set_up_b,
}
# For apply(): the hash and the weight files of each model that was tuned, those that load a file of this folder in its
# place, and what is not taken over from the program's own options.
ORIGINALS = {'a': ('ee39d14b32e88a55cbb5533dd2f53e9ba7151ad9070ff6dd911885c4c0bba2cf', []),
 'b': ('58d1cff62c23ad5604e5bc422a7f829ebed905cd65fab2acddf838a87244c050', [])}
OWN_FILES = []
REPLACED = ['intra_op_num_threads',
 'inter_op_num_threads',
 'execution_mode',
 'graph_optimization_level',
 'enable_cpu_mem_arena',
 'enable_mem_pattern',
 'mlas.enable_gemm_fastmath_arm64_bfloat16',
 'mlas.use_lut_gemm',
 'optimization.enable_gelu_approximation',
 'session.disable_prepacking',
 'session.dynamic_block_base',
 'session.enable_saved_runtime_optimizations',
 'session.force_spinning_stop',
 'session.inter_op.allow_spinning',
 'session.intra_op.allow_spinning',
 'session.intra_op.spin_backoff_max',
 'session.intra_op.spin_duration_us',
 'session.set_denormal_as_zero',
 'session.use_env_allocators']
LOG = logging.getLogger("bench.session")


def _open(name: str, path: str, replica: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    model, wanted, providers = SET_UP[name](path, options, replica)
    return open_session(model, options, providers, wanted)


def _prepare_process(replica: int) -> None:
    if not 0 <= replica < REPLICAS:
        raise ValueError(f"There is no replica {replica}: the layout has {REPLICAS}, counted from 0.")
    if ort.__version__ != MEASURED_WITH:
        warnings.warn(f"This was measured with ONNX Runtime {MEASURED_WITH}, not {ort.__version__}.", stacklevel=3)


def open_session(model: str | bytes, options: Any, providers: Any, wanted: str) -> Any:
    """Create the session, and refuse every one of ORT's silent fallbacks to the CPU."""
    session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
    session.disable_fallback()
    require_provider(session, wanted)
    return session


def require_provider(session: Any, wanted: str) -> None:
    got = session.get_providers()
    if got[0] != wanted:
        raise RuntimeError(f"ONNX Runtime {ort.__version__} did not start {wanted}, and fell back to {got[0]}.")


def watch_options() -> Any:
    """From now on, note what is added to each SessionOptions, since ORT can neither list that nor copy it."""
    added: Any = weakref.WeakKeyDictionary()

    def watched(name: str, method: Any) -> Any:
        def call(options: Any, *arguments: Any, **named: Any) -> Any:
            result = method(options, *arguments, **named)
            added.setdefault(options, []).append((name, arguments, named))
            return result

        return call

    for name in dir(ort.SessionOptions):
        if name.startswith(("add_", "register_", "set_")):
            setattr(ort.SessionOptions, name, watched(name, getattr(ort.SessionOptions, name)))
    return added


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


def attributes_of(options: Any) -> dict[str, Any]:
    names = [name for name, each in vars(ort.SessionOptions).items() if isinstance(each, property) and each.fset]
    return {name: getattr(options, name) for name in names}


def content_hash(model: Any, external: Any = ()) -> str:
    """Of a model's bytes, or of its file and then these weight files beside it."""
    if isinstance(model, bytes):
        return hashlib.sha256(model).hexdigest()
    digest, path = hashlib.sha256(), Path(os.fsdecode(model))
    for name in (path.name, *external):
        with (path.parent / name).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
