"""Python imports this first in each process of a user's command, since its folder leads PYTHONPATH.

It does nothing more until the program imports ONNX Runtime.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

HERE = os.path.dirname(os.path.abspath(__file__))
FOLDER, TASK = os.environ.get("BENCH_HOOK_DIR", ""), os.environ.get("BENCH_HOOK")


def mark(name: str) -> None:
    with contextlib.suppress(OSError):
        os.close(os.open(os.path.join(FOLDER, name), os.O_CREAT | os.O_WRONLY, 0o600))


def worker_module(name: str) -> ModuleType:
    """Import a module of the worker by its path, since bench itself may not be installed here."""
    spec = importlib.util.spec_from_file_location("bench_worker", os.path.join(HERE, "..", "__init__.py"))
    assert spec is not None
    sys.modules["bench_worker"] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"bench_worker.{name}")


def step_in() -> None:
    if TASK == "record":
        worker_module("recorder").Recorder(FOLDER).install()
    elif TASK in ("apply", "compare"):
        import logging
        import runpy

        class Marker(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                mark(f"applied-{getattr(record, 'model', '')}")

        session = runpy.run_path(os.path.join(FOLDER, "session.py"))
        session["LOG"].addHandler(Marker())
        # What the program prints is compared, and its own log may go there.
        session["LOG"].propagate = False
        if TASK == "compare":
            shadow = worker_module("shadow").Shadow(FOLDER, session["TUNED"])
            session["apply"]()
            shadow.install()
        else:
            session["apply"]()


class AfterImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name != "onnxruntime":
            return None
        # A program may only ask whether ORT is there, so this finder stays.
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, None) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def then_step_in(module: object) -> None:
            execute(module)  # type: ignore[arg-type]
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                step_in()

        spec.loader.exec_module = then_step_in  # type: ignore[method-assign]
        return spec


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
if FOLDER:
    mark("python")
    sys.meta_path.insert(0, AfterImport())

# The environment's own module of this name, which this one hides.
hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
if hidden and hidden.loader:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
    hidden.loader.exec_module(sys.modules["sitecustomize"])
