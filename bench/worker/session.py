"""Build the sessions of a Plan.

The worker, `apply()` and `deploy/session.py` all call `build_session`, so what is deployed is what was measured.
`deploy/session.py` gets copies of these functions, so they use only their arguments, their imports and each other.
"""

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .placement import set_cpus, set_memory_policy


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


def share_arena() -> None:
    """Register one CPU arena, with ORT's default sizes, for the sessions that ask for the environment's."""
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))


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
