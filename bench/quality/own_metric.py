"""The user's own metric, FILE:FUNCTION."""

import math
import runpy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from bench.core.errors import BenchError
from bench.core.outputs import Outputs


@cache
def user_function(location: str) -> Callable[..., Any]:
    """The file runs, so the caller must have the user's permission."""
    file, _, name = location.rpartition(":")
    try:
        found = runpy.run_path(file).get(name)
    except Exception as error:  # The user's code.
        raise BenchError("bad_code", f"{file} does not run: {error!r}. Fix that error.") from None
    if not callable(found):
        raise BenchError("bad_code", f"{file} has no function '{name}'. Check the name.")
    return found  # type: ignore[no-any-return]


def own_metric(location: str, outputs: Sequence[Outputs], samples: Sequence[str]) -> float:
    function = user_function(location)
    try:
        value = float(function(_ReadOnDemand(outputs), list(samples)))
    except Exception as error:  # The user's code.
        message = f"{location} failed: {error!r}. It takes (outputs, samples), and returns a number."
        raise BenchError("bad_code", message) from None
    if not math.isfinite(value):
        raise BenchError("bad_code", f"{location} returned {value}. It must return a finite number.")
    return value


class _ReadOnDemand(Sequence[Any]):
    """A dict of arrays for each sample, which is in memory only while the user's function holds it."""

    def __init__(self, outputs: Sequence[Outputs]) -> None:
        self._outputs = outputs

    def __len__(self) -> int:
        return len(self._outputs)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return _ReadOnDemand(self._outputs[index])
        return dict(self._outputs[index])
