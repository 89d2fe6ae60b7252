"""Find the patterns of `core.variant.REPAIRS` in a model, and repair them. Each is the module of its name."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

import onnx

from bench.core.result import Finding
from bench.core.text import counted
from bench.core.variant import REPAIRS
from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph


class Repair(Protocol):
    CAUSE: str
    REMEDY: str
    NOTE: str
    """What was done, or what callers lose by it. It and the cause are followed by the number of places."""

    def find(self, graph: Graph) -> Sequence[Any]:
        """The places that have the pattern. It reads no large weight whole."""

    def apply(self, editor: Editor, place: Any) -> None: ...


def repair_of(name: str) -> Repair:
    return cast(Repair, import_module(f"bench.model.repair_{name}"))


def find_patterns(model: onnx.ModelProto, folder: Path) -> list[Finding]:
    graph, found = Graph(model, folder), []
    for name in REPAIRS:
        repair = repair_of(name)
        if places := repair.find(graph):
            remedy = f"{repair.REMEDY} `bench run` measures `repair={name}`, and `bench convert --set` applies it."
            found.append(Finding(code=name, cause=_with_count(repair.CAUSE, places), remedy=remedy))
    return found


def apply_repair(model: onnx.ModelProto, name: str) -> str | None:
    """Repair in place a model whose weights are loaded. Return what was done, or None where it lacks the pattern."""
    graph, repair = Graph(model, Path()), repair_of(name)
    places = repair.find(graph)
    if not places:
        return None
    editor = Editor(graph)
    for place in places:
        repair.apply(editor, place)
    editor.commit()
    return _with_count(repair.NOTE, places)


def _with_count(words: str, places: Sequence[Any]) -> str:
    return f"{words} ({counted(len(places), 'place')})."
