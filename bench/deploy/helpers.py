"""Copy functions and classes out of the worker, so that a deployment runs the very code that was measured."""

import ast
import re
from functools import cache

from bench.core.disk import WORKER_DIR

MODULES = ("placement.py", "session.py", "binding.py", "intercept.py", "generation.py", "slots.py", "batcher.py")
STDLIB = "contextlib ctypes functools importlib.util logging os platform sys threading time warnings weakref zlib"
# The text in the code that calls for each import.
IMPORTS = {
    **{f"{module.partition('.')[0]}.": f"import {module}" for module in STDLIB.split()},
    "Future": "from concurrent.futures import Future",
    "partial(": "from functools import partial",
    "Path(": "from pathlib import Path",
    "Any": "from typing import Any",
    "np.": "import numpy as np",
}


@cache
def _functions() -> dict[str, str]:
    sources = [(WORKER_DIR / module).read_text(encoding="utf-8") for module in MODULES]
    return {
        node.name: ast.get_source_segment(source, node) or ""
        for source in sources
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def helpers_for(code: str) -> list[str]:
    """The source of each worker function that the code calls, directly or not."""
    called = _called(code)
    for name in called:
        called += [inner for inner in _called(_functions()[name]) if inner not in called]
    return [_functions()[name] for name in called]


def imports_for(code: str) -> list[str]:
    return [line for mark, line in IMPORTS.items() if re.search(rf"(?<![\w.]){re.escape(mark)}", code)]


def _called(code: str) -> list[str]:
    names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    return [name for name in _functions() if name in names]
