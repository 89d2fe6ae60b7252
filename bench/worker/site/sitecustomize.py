"""Python imports this first in each process that has this folder on PYTHONPATH.

It does nothing more until the program imports ONNX Runtime. Then it calls `apply()` of the session.py beside its
folder, or of the script that BENCH_HOOK names.
"""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
IS_DEPLOYED = os.path.exists(os.path.join(HERE, "..", "plan.json"))
SCRIPT = os.environ.get("BENCH_HOOK") or (os.path.join(HERE, "..", "session.py") if IS_DEPLOYED else None)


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
            if SCRIPT and self in sys.meta_path:
                import runpy

                sys.meta_path.remove(self)
                runpy.run_path(SCRIPT)["apply"]()

        spec.loader.exec_module = then_step_in  # type: ignore[method-assign]
        return spec


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
if SCRIPT:
    sys.meta_path.insert(0, AfterImport())
# This tells `bench record` that it has reached a Python.
with contextlib.suppress(KeyError, OSError):
    os.close(os.open(os.path.join(os.environ["BENCH_HOOK_DIR"], "python"), os.O_CREAT | os.O_WRONLY, 0o600))

# The environment's own module of this name, which this one hides.
hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
if hidden and hidden.loader:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
    hidden.loader.exec_module(sys.modules["sitecustomize"])
