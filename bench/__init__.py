"""Find, confirm and deploy the best ONNX Runtime configuration for a model on this machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.core.errors import BenchError
    from bench.fleet.suites import run_suite
    from bench.jobs.bisect import bisect
    from bench.jobs.capacity import capacity
    from bench.jobs.compare import compare
    from bench.jobs.diff import diff
    from bench.jobs.inspect import inspect
    from bench.jobs.layers import layers
    from bench.jobs.resume import resume
    from bench.jobs.run import run
    from bench.jobs.trace import read_trace
    from bench.regression.history import history
    from bench.store.run import Run, load

__all__ = [
    "BenchError",
    "Run",
    "bisect",
    "capacity",
    "compare",
    "diff",
    "history",
    "inspect",
    "layers",
    "load",
    "read_trace",
    "resume",
    "run",
    "run_suite",
]

# pandas and Optuna take seconds to import, and neither a provider nor `bench --help` needs them.
_HOMES = {
    "BenchError": "bench.core.errors",
    "Run": "bench.store.run",
    "capacity": "bench.jobs.capacity",
    "bisect": "bench.jobs.bisect",
    "compare": "bench.jobs.compare",
    "history": "bench.regression.history",
    "diff": "bench.jobs.diff",
    "inspect": "bench.jobs.inspect",
    "layers": "bench.jobs.layers",
    "read_trace": "bench.jobs.trace",
    "load": "bench.store.run",
    "resume": "bench.jobs.resume",
    "run_suite": "bench.fleet.suites",
    "run": "bench.jobs.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
