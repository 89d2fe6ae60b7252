"""What bench does inside a user's program once that has imported ONNX Runtime. `site/sitecustomize.py` runs this."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


def apply() -> None:
    folder, tasks = os.environ["BENCH_HOOK_DIR"], os.environ["BENCH_HOOK_TASKS"].split(",")
    if "meter" in tasks:
        _worker_module("meter").Meter(folder).install()
    if "record" in tasks:
        # A server's requests are bench's own, so it does not matter what saving them costs.
        _worker_module("recorder").Recorder(folder, spares_time="meter" not in tasks).install()
    if "apply" in tasks:
        _session(folder)["apply"]()
    if "compare" in tasks:
        session = _session(folder)
        shadow = _worker_module("shadow").Shadow(folder, session["TUNED"])
        session["apply"]()
        shadow.install()


def _worker_module(name: str) -> ModuleType:
    """Import a module of the worker by its path, since bench itself may not be installed here."""
    spec = importlib.util.spec_from_file_location("bench_worker", Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules.setdefault("bench_worker", importlib.util.module_from_spec(spec))
    return importlib.import_module(f"bench_worker.{name}")


def _session(folder: str) -> dict[str, Any]:
    """Read the candidate's session.py. Each model that it tunes leaves a mark in the folder."""

    class Marker(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if model := getattr(record, "model", None):
                Path(folder, f"applied-{model}").touch()

    session = runpy.run_path(str(Path(folder, "session.py")))
    session["LOG"].addHandler(Marker())
    # What the program prints is compared, and its own log may go there.
    session["LOG"].propagate = False
    return session
