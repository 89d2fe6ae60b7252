"""Ask ORT and the OS what really happened."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as native

from .protocol import ProcessFacts, RuntimeFacts

# After a call, the wait that is left for its outputs may be this share of the call, plus these seconds.
WAIT_SHARE, WAIT_S = 0.25, 2e-4
WAIT_TRIES = 5


def runtime(config_keys: list[str]) -> RuntimeFacts:
    from importlib import metadata  # Slow to import, and a timed worker has no use for it.

    installed = {str(dist.metadata["Name"]).lower().replace("_", "-"): dist for dist in metadata.distributions()}
    wheels = [
        name
        for name, dist in installed.items()
        if name.startswith("onnxruntime") and any(str(file) == "onnxruntime/__init__.py" for file in dist.files or ())
    ]
    plugins = [name for name in installed if re.match("onnxruntime-(ep-|qnn)", name) and name not in wheels]
    # ORT accepts a config entry that it does not know, so only the binary can tell which ones it reads.
    binary = Path(native.__file__).read_bytes()
    return {
        "distributions": sorted(wheels),
        "version": ort.__version__,
        "providers": ort.get_available_providers(),
        "plugins": [f"{name}=={installed[name].version}" for name in sorted(plugins)],
        "config_keys": [key for key in config_keys if key.encode() in binary],
    }


def devices(query: str) -> list[str]:
    return [str(device) for device in getattr(native, query)()] if hasattr(native, query) else []


def plugin_devices(name: str) -> list[str]:
    """Name a plug-in's devices, such as `GPU: NVIDIA`. ORT gives a software adapter the type CPU."""
    found = [each.device for each in ort.get_ep_devices() if each.ep_name == name]
    return [
        f"{each.type.name}: {each.metadata.get('Description') or each.vendor or hex(each.vendor_id)}" for each in found
    ]


def unknown_keys(keys: list[str], library: str | None) -> list[str]:
    """List the keys that the provider's binaries lack. Many providers silently ignore an unknown option."""
    files = [Path(library)] if library else [*Path(native.__file__).parent.glob("*onnxruntime_p*")]
    if not keys:
        return []
    for file in files:
        binary = file.read_bytes()
        keys = [key for key in keys if not _holds(binary, key.encode())]
    return keys


def _holds(binary: bytes, name: bytes) -> bool:
    """Whether the binary holds the name. A compiler can split it into pieces of 8 bytes, whose last two overlap."""
    pieces = [name[start : start + 8] for start in range(0, len(name) - 8, 8)]
    return name + b"\0" in binary or (len(name) >= 8 and all(piece in binary for piece in (*pieces, name[-8:])))


def output_shapes(session: Any) -> dict[str, list[int]]:
    """Give each output's shape, with -1 for a dynamic size. It is empty for a scalar and for an unknown rank."""
    return {each.name: [size if isinstance(size, int) else -1 for size in each.shape] for each in session.get_outputs()}


def assignment(session: Any) -> list[list[str]]:
    """A provider and an operator for each node before compilation, where this ORT can tell."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return []
    parts = session.get_provider_graph_assignment_info()
    return [[part.ep_name, node.op_type] for part in parts for node in part.get_nodes()]


def process(nodes: list[list[str]]) -> ProcessFacts:
    """What the OS says of this process. `nodes` is the assignment of its sessions' nodes."""
    facts = ProcessFacts(peak_bytes=None, masks=[], memory_policy=None, pages_by_node={}, assignment=nodes)
    if sys.platform == "darwin":
        import resource

        facts["peak_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    elif sys.platform == "linux":
        # Not ru_maxrss, which starts from the parent's.
        status = Path("/proc/self/status").read_text()
        facts["peak_bytes"] = 1024 * int(status.split("VmHWM:" if "VmHWM:" in status else "VmRSS:")[1].split()[0])
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                facts["masks"].append(sorted(os.sched_getaffinity(int(thread.name))))
        with contextlib.suppress(OSError):  # A kernel without NUMA has no such file.
            numa_maps = Path("/proc/self/numa_maps").read_text(errors="replace")
            facts["memory_policy"], facts["pages_by_node"] = _memory(numa_maps)
    return facts


def _memory(numa_maps: str) -> tuple[str | None, dict[str, int]]:
    """The policy and nodes of private memory. Mapped files lie wherever the page cache first put them."""
    private = [line for line in numa_maps.splitlines() if " anon=" in line and " file=" not in line]
    pages: Counter[str] = Counter()
    for line in private:
        pages.update({node: int(count) for node, count in re.findall(r" N(\d+)=(\d+)", line)})
    policies = Counter(line.split()[1] for line in private)
    return max(policies, key=policies.__getitem__, default=None), pages


def require_waiting(run: Callable[[Any], Any], feed: Any) -> None:
    """Raise if a call returns before the device is done. Only the first fetch of its outputs then waits for that."""
    # Noise only adds time, so the least of each counts.
    call_s, fetch_s, refetch_s = map(min, zip(*(_time_fetches(run, feed) for _ in range(WAIT_TRIES))))
    left_s = fetch_s - refetch_s
    if left_s > WAIT_SHARE * call_s + refetch_s + WAIT_S:
        seen = f"a call returns after {1e3 * call_s:.3g} ms with {1e3 * left_s:.3g} ms of its work still to do"
        raise RuntimeError(f"{seen}, so its time would be too low. Use `io: host`")


def _time_fetches(run: Callable[[Any], Any], feed: Any) -> list[float]:
    began = time.perf_counter()
    outputs = run(feed)
    ends = [time.perf_counter()]
    for _ in range(2):
        for output in outputs:
            output.numpy()
        ends.append(time.perf_counter())
    return [end - start for start, end in zip([began, *ends], ends)]
