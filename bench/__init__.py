"""Find, confirm and deploy the best ONNX Runtime configuration for a model on this machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.core.errors import BenchError as BenchError
    from bench.fleet.suites import run_suite as run_suite
    from bench.jobs.bisect import bisect as bisect
    from bench.jobs.capacity import capacity as capacity
    from bench.jobs.compare import compare as compare
    from bench.jobs.convert import convert as convert
    from bench.jobs.diff import diff as diff
    from bench.jobs.history import history as history
    from bench.jobs.inspect import inspect as inspect
    from bench.jobs.layers import layers as layers
    from bench.jobs.measure import measure as measure
    from bench.jobs.record import record as record
    from bench.jobs.run import resume as resume
    from bench.jobs.run import run as run
    from bench.jobs.sweep import sweep as sweep
    from bench.jobs.trace import read_trace as read_trace
    from bench.jobs.verify import verify as verify
    from bench.report.notebook import Run as Run
    from bench.report.notebook import load as load

# pandas and Optuna take seconds to import, and neither a provider nor `bench --help` needs them.
_JOBS = ("bisect", "capacity", "compare", "convert", "diff", "history", "inspect", "layers", "measure", "record")
_MODULES = {name: f"bench.jobs.{name}" for name in (*_JOBS, "run", "sweep", "verify")} | {
    "BenchError": "bench.core.errors",
    "Run": "bench.report.notebook",
    "load": "bench.report.notebook",
    "read_trace": "bench.jobs.trace",
    "resume": "bench.jobs.run",
    "run_suite": "bench.fleet.suites",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
