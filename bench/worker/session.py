"""Apply a Plan. deploy/session.py gets copies of the helpers here, so they use only their arguments and imports."""

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .placement import set_cpus, set_memory_policy

ENUMS = {"execution_mode": ort.ExecutionMode, "graph_optimization_level": ort.GraphOptimizationLevel}


def prepare_process(launch: dict[str, Any], replica: int) -> None:
    place = launch["replicas"][replica]
    if place["cpus"]:
        set_cpus(place["cpus"])
    if place["memory"]:
        set_memory_policy(place["memory"]["mode"], place["memory"]["nodes"])
    if launch["global_threads"] is not None:
        ort.set_global_thread_pool_sizes(launch["global_threads"], 1)
    if launch["shared_arena"]:
        share_arena()


def build_session(spec: dict[str, Any], pins: list[int]) -> Any:
    if spec["preload_cuda"]:
        preload_cuda()
    for module in spec["preload_modules"]:
        preload_module(module)

    options = ort.SessionOptions()
    for name, value in spec["options"].items():
        setattr(options, name, getattr(ENUMS[name], value) if name in ENUMS else value)
    for key, value in spec["config_entries"].items():
        options.add_session_config_entry(key, value)
    for name, size in spec["fixed_dims"].items():
        options.add_free_dimension_override_by_name(name, size)
    for library in spec["custom_ops"]:
        options.register_custom_ops_library(library)
    if pins:
        pin_pool(options, pins)

    providers = [(entry["name"], entry["options"]) for entry in spec["providers"]]
    if spec["cache_dir"]:
        providers = with_cache_dir(providers, Path(spec["cache_dir"]))
    model = Path(spec["model"]).read_bytes() if spec["from_bytes"] else spec["model"]
    if library := library_of(spec["providers"][0]):
        add_plugin(options, library, spec["providers"][0]["device"], *providers[0])
        return open_session(model, options, None, providers[0][0])
    return open_session(model, options, providers, providers[0][0])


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
    return plugin_library(entry["module"]) if entry["module"] else entry["library"]


def plugin_library(module: str) -> str:
    return str(importlib.import_module(module).get_library_path())


def add_plugin(options: Any, library: str, index: int, name: str, provider_options: dict[str, Any]) -> None:
    """Put one device of a plug-in provider on the session."""
    if not any(device.ep_name == name for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(name, library)
    devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
    if index >= len(devices):
        offered = ", ".join(sorted({device.ep_name for device in ort.get_ep_devices()}))
        raise RuntimeError(f"{name} has no device {index}: it has {len(devices)}. Other devices are for: {offered}.")
    options.add_provider_for_devices([devices[index]], {key: str(value) for key, value in provider_options.items()})
