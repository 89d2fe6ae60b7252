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
_HOMES = {
    "BenchError": "bench.core.errors",
    "Run": "bench.report.notebook",
    "capacity": "bench.jobs.capacity",
    "bisect": "bench.jobs.bisect",
    "compare": "bench.jobs.compare",
    "history": "bench.jobs.history",
    "measure": "bench.jobs.measure",
    "diff": "bench.jobs.diff",
    "inspect": "bench.jobs.inspect",
    "layers": "bench.jobs.layers",
    "read_trace": "bench.jobs.trace",
    "load": "bench.report.notebook",
    "convert": "bench.jobs.convert",
    "verify": "bench.jobs.verify",
    "record": "bench.jobs.record",
    "resume": "bench.jobs.run",
    "run_suite": "bench.fleet.suites",
    "sweep": "bench.jobs.sweep",
    "run": "bench.jobs.run",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
