"""The loops that a request can name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .caller import Caller, Loop
from .calls import CallLoop
from .generation import GenerationLoop
from .streams import StreamLoop

LOOPS: dict[str, type[Loop]] = {"calls": CallLoop, "generation": GenerationLoop, "stream": StreamLoop}


class Loops:
    """One loop of each kind, for one calling thread. In its methods, `feeds` are keyed by their ids."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._loops = {name: loop(caller) for name, loop in LOOPS.items()}

    def of(self, request: dict[str, Any]) -> Loop:
        return self._loops[request["loop"]]

    def bind(self, request: dict[str, Any], feeds: dict[str, Any]) -> Callable[..., Any]:
        return self.of(request).bind(request, [feeds[call["feed"]] for call in request["calls"]])

    def outputs(self, request: dict[str, Any], feeds: dict[str, Any]) -> dict[str, Any]:
        return self.of(request).outputs(request, [feeds[call["feed"]] for call in request["calls"]])
