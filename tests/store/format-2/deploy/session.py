"""The ONNX Runtime sessions that bench measured. README.md says what to install and how to start."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import logging
import os
import platform
import sys
import warnings
import weakref
from pathlib import Path
from typing import Any

# These are read when the libraries load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort  # noqa: E402

HERE = Path(__file__).resolve().parent
MEASURED_WITH = '1.32.0'
# What was measured, as in plan.json. Paths start from this folder.
SESSIONS = {'a': {'model': 'model/a/a.onnx',
       'from_bytes': False,
       'providers': [{'name': 'CPUExecutionProvider',
                      'options': {},
                      'library': None,
                      'module': None,
                      'device': 0,
                      'unset': []}],
       'options': {'intra_op_num_threads': 1},
       'config_entries': {},
       'fixed_dims': {},
       'custom_ops': [],
       'preload_cuda': False,
       'preload_modules': [],
       'cache_dir': None},
 'b': {'model': 'model/b/b.onnx',
       'from_bytes': False,
       'providers': [{'name': 'CPUExecutionProvider',
                      'options': {},
                      'library': None,
                      'module': None,
                      'device': 0,
                      'unset': []}],
       'options': {'intra_op_num_threads': 1},
       'config_entries': {},
       'fixed_dims': {},
       'custom_ops': [],
       'preload_cuda': False,
       'preload_modules': [],
       'cache_dir': None}}
PLACES = [{'cpus': [], 'pins': [], 'memory': None}]
MODELS = {name: HERE / spec["model"] for name, spec in SESSIONS.items()}
REPLICAS = len(PLACES)


def create_sessions(replica: int = 0) -> dict[str, ort.InferenceSession]:
    """The recommended session of each model, by its name.
    """
    _prepare_process(replica)
    _share_once()
    return {name: build_session(_spec_of(name, str(path)), PLACES[replica]["pins"]) for name, path in MODELS.items()}


def apply(replica: int = 0) -> None:
    """From now on, each InferenceSession that this process makes for one of these models gets the recommendation.

    Models are known by their content. What it changes is logged, as a warning of the logger `bench.session`.
    """
    create, set_providers = ort.InferenceSession.__init__, ort.InferenceSession.set_providers
    if getattr(create, "applies", None) == str(HERE):
        return
    _prepare_process(replica)
    added = watch_options(ort.SessionOptions)
    made_from: Any = weakref.WeakKeyDictionary()

    def create_as_asked(session: Any, model: Any, theirs: Any, arguments: dict[str, Any]) -> None:
        TUNED.pop(session, None)
        create(session, model, theirs, **arguments)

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
        arguments = {"providers": providers, "provider_options": provider_options, **more}
        _share_once()
        if name is None:
            create_as_asked(session, path_or_bytes, sess_options, arguments)
            return
        made_from[session], asked = (path_or_bytes, sess_options), asked_providers(providers, provider_options)
        options = copy_options(theirs, added, REPLACED)
        wanted = SESSIONS[name]["providers"][0]["name"]

        def create_in_place(model: Any, options: Any, chosen: Any) -> Any:
            merged = chosen and [(provider, {**_kept(name, provider, asked), **own}) for provider, own in chosen]
            create(session, model, options, merged, **more)
            return session

        spec = _spec_of(name, str(MODELS[name]) if name in OWN_FILES else path_or_bytes)
        build_session(spec, PLACES[replica]["pins"], options, create_in_place)
        TUNED[session] = name, path_or_bytes, theirs, arguments
        before, after = option_values(theirs, added), option_values(options, added)
        changed = [f"{key}={after.get(key, 'default')}" for key in {**before, **after} if before.get(key) != after.get(key)]
        if wanted != next(iter(asked), "CPUExecutionProvider"):
            changed.append(f"provider={wanted}")
        if name in OWN_FILES:
            changed.append(f"model={MODELS[name]}")
        LOG.warning("Tuned the session of %s: %s", name, ", ".join(changed) or "no change", extra={"model": name})

    @functools.wraps(set_providers)
    def set_tuned_providers(session: Any, providers: Any = None, provider_options: Any = None) -> None:
        """ONNX Runtime would make the session again from the tuned options, but with the program's providers."""
        if session not in made_from:
            set_providers(session, providers, provider_options)
            return
        may_fall_back = session._enable_fallback
        if providers is session._fallback_providers:  # ONNX Runtime's own call, after the tuned provider has failed.
            create_as_asked(session, *made_from[session], {"providers": providers})
        else:
            create_tuned(session, *made_from[session], providers, provider_options)
        if not may_fall_back:
            session.disable_fallback()

    create_tuned.applies = str(HERE)
    ort.InferenceSession.__init__ = create_tuned
    ort.InferenceSession.set_providers = set_tuned_providers


# The size of each variant, and the optimization level that its file holds already.
VARIANTS = {}
# For apply(): the hash and the weight files of each model that was tuned, those that load a file of this folder in its
# place, and what is not taken over from the program's own SessionOptions.
ORIGINALS = {'a': ('ee39d14b32e88a55cbb5533dd2f53e9ba7151ad9070ff6dd911885c4c0bba2cf', []),
 'b': ('58d1cff62c23ad5604e5bc422a7f829ebed905cd65fab2acddf838a87244c050', [])}
OWN_FILES = [name for name, spec in SESSIONS.items() if name in VARIANTS or spec["cache_dir"]]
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
 'session.use_env_allocators',
 'add_provider_for_devices']
# For each session that apply() has tuned: its model's name, and the model, options and arguments that the program gave.
TUNED: Any = weakref.WeakKeyDictionary()
LOG = logging.getLogger("bench.session")


def _spec_of(name: str, model: Any) -> dict[str, Any]:
    """One of SESSIONS with its paths on this machine, for this model."""
    spec = {**SESSIONS[name], "model": model}
    spec["custom_ops"] = [str(HERE / library) for library in spec["custom_ops"]]
    size, level = VARIANTS.get(name, (None, None))
    if size and Path(model).stat().st_size != size:
        warnings.warn(f"What was measured is a variant in {HERE}, and {model} is another file.", stacklevel=3)
        if level:
            spec["options"] = {**spec["options"], "graph_optimization_level": level}
    if spec["cache_dir"]:
        spec["cache_dir"] = HERE / spec["cache_dir"]
        # An engine is named after the model's file, not its weights, so another file gets a cache of its own.
        if Path(model).resolve() != MODELS[name]:
            facts = Path(model).stat()
            spec["cache_dir"] /= f"{facts.st_size}-{facts.st_mtime_ns}"
    return spec


def _kept(name: str, provider: str, asked: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The options that the program gave a provider, without those that the recommendation leaves to ONNX Runtime."""
    unset = [key for entry in SESSIONS[name]["providers"] if entry["name"] == provider for key in entry["unset"]]
    return {key: value for key, value in asked.get(provider, {}).items() if key not in unset}


def _prepare_process(replica: int) -> None:
    if not 0 <= replica < REPLICAS:
        raise ValueError(f"There is no replica {replica}: the layout has {REPLICAS}, counted from 0.")
    if ort.__version__ != MEASURED_WITH:
        warnings.warn(f"This was measured with ONNX Runtime {MEASURED_WITH}, not {ort.__version__}.", stacklevel=3)
    place_process(PLACES[replica])


@functools.cache
def _share_once() -> None:
    """It waits for the first session, since threads do not outlive a fork."""
    share_between_sessions(None, False)


def place_process(replica: dict[str, Any]) -> None:
    """Keep this process on the CPUs and NUMA nodes of one replica."""
    if replica["memory"]:
        set_memory_policy(replica["memory"]["mode"], replica["memory"]["nodes"])
    if replica["cpus"]:
        set_cpus(replica["cpus"])


def share_between_sessions(global_threads: int | None, shared_arena: bool) -> None:
    """Make the thread pool and the arena that all sessions of this process use. ORT allows that only once."""
    if global_threads is not None:
        ort.set_global_thread_pool_sizes(global_threads, 1)
    if shared_arena:
        share_arena()


def build_session(spec: dict[str, Any], pins: list[int], options: Any = None, create: Any = None) -> Any:
    """Build one session of a Plan. It raises where ORT falls back to another provider.

    `pins` has a CPU for each thread of ORT's pool. `options` are SessionOptions to start from.
    `create` takes the model, the options and the providers, in place of `open_session`.
    """
    if spec["preload_cuda"]:
        preload_cuda()
    for module in spec["preload_modules"]:
        preload_module(module)

    options = options or ort.SessionOptions()
    set_options(options, spec)
    if pins:
        pin_pool(options, pins)

    first = spec["providers"][0]
    providers = [(entry["name"], entry["options"]) for entry in spec["providers"]]
    if spec["cache_dir"]:
        providers = with_cache_dir(providers, Path(spec["cache_dir"]))
    library = library_of(first)
    if library:
        add_plugin(options, library, first["device"], *providers[0])

    model = spec["model"]
    if spec["from_bytes"] and not isinstance(model, bytes):
        model = Path(model).read_bytes()
    session = (create or open_session)(model, options, None if library else providers)
    require_provider(session, first["name"])
    return session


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


def set_cpus(cpus: list[int]) -> None:
    """Keep every thread of this process, and those that it starts later, on these CPUs."""
    if sys.platform == "win32":
        current_process, mask = ctypes.c_void_p(-1), ctypes.c_size_t(sum(1 << cpu for cpu in cpus))
        if not ctypes.windll.kernel32.SetProcessAffinityMask(current_process, mask):
            raise ctypes.WinError()
    else:
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cpus)


def set_memory_policy(mode: str, nodes: list[int]) -> None:
    """Place the memory that this thread, and those that it starts later, touch from now on."""
    set_mempolicy = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "ppc64le": 261}[platform.machine()]
    mask = (ctypes.c_ulong * (max(nodes) // 64 + 1))()
    for node in nodes:
        mask[node // 64] |= 1 << node % 64
    libc = ctypes.CDLL(None, use_errno=True)
    # The kernel reads one bit fewer than it is told.
    if libc.syscall(set_mempolicy, {"bind": 2, "interleave": 3}[mode], mask, ctypes.c_ulong(64 * len(mask) + 1)):
        raise OSError(ctypes.get_errno(), f"set_mempolicy: {os.strerror(ctypes.get_errno())}")


def share_arena() -> None:
    """Register one CPU arena, with ORT's default sizes, for the sessions that ask for the environment's."""
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))


def set_options(options: Any, spec: dict[str, Any]) -> None:
    enums = {"execution_mode": ort.ExecutionMode, "graph_optimization_level": ort.GraphOptimizationLevel}
    for name, value in spec["options"].items():
        setattr(options, name, getattr(enums[name], value) if name in enums else value)
    for key, value in spec["config_entries"].items():
        options.add_session_config_entry(key, value)
    for name, size in spec["fixed_dims"].items():
        options.add_free_dimension_override_by_name(name, size)
    for library in spec["custom_ops"]:
        options.register_custom_ops_library(library)


def open_session(model: str | bytes, options: Any, providers: Any) -> Any:
    """Create a session that never falls back to the CPU provider when a call fails."""
    session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
    session.disable_fallback()
    return session


def require_provider(session: Any, wanted: str) -> None:
    got = session.get_providers()
    if got[0] != wanted:
        raise RuntimeError(f"ONNX Runtime {ort.__version__} did not start {wanted}, and fell back to {got[0]}.")


def pin_pool(options: Any, cpus: list[int]) -> None:
    """Give each thread of ORT's pool one CPU. ORT counts CPUs from 1."""
    options.add_session_config_entry("session.intra_op_thread_affinities", ";".join(str(cpu + 1) for cpu in cpus))


def preload_cuda() -> None:
    """Load the NVIDIA libraries that pip installed, which are not on the system's search path."""
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()


def preload_module(name: str) -> None:
    """Import a package that loads a provider's libraries, unless those are the system's and there is no package."""
    if importlib.util.find_spec(name):
        importlib.import_module(name)


def with_cache_dir(providers: list[tuple[str, dict[str, Any]]], folder: Path) -> list[tuple[str, dict[str, Any]]]:
    """Fill in the cache folder, with forward slashes because some options hold it inside JSON text."""
    folder.mkdir(parents=True, exist_ok=True)

    def fill(value: Any) -> Any:
        return value.replace("{cache_dir}", folder.as_posix()) if isinstance(value, str) else value

    return [(name, {key: fill(value) for key, value in options.items()}) for name, options in providers]


def library_of(entry: dict[str, Any]) -> str | None:
    """The file of a plug-in provider."""
    if entry["module"]:
        return str(importlib.import_module(entry["module"]).get_library_path())
    return str(entry["library"]) if entry["library"] else None


def add_plugin(options: Any, library: str, index: int, name: str, provider_options: dict[str, Any]) -> None:
    """Put one device of a plug-in provider on the session."""
    if not any(device.ep_name == name for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(name, library)
    devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
    if index >= len(devices):
        offered = ", ".join(sorted({device.ep_name for device in ort.get_ep_devices()}))
        raise RuntimeError(f"{name} has no device {index}: it has {len(devices)}. Other devices are for: {offered}.")
    options.add_provider_for_devices([devices[index]], {key: str(value) for key, value in provider_options.items()})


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
