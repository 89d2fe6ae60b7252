"""Check a Plan's outputs against the reference's and the baseline's."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.core.request import GENERATED, TOKEN_LOSS, TOP_TOKEN
from bench.core.text import counted

Outputs = Mapping[str, NDArray[Any]]
# These follow from a generation's logits, and only an accuracy gate reads them.
SCORED = (TOP_TOKEN, TOKEN_LOSS, GENERATED)


def output_prefix(model: str | None) -> str:
    """Several models can have an output of one name."""
    return f"{model}/" if model else ""


class SavedArrays(Outputs):
    """Those of an .npz file, read when they are asked for, so that memory does not grow with the samples."""

    def __init__(self, path: Path, names: Sequence[str], owner: object = None) -> None:
        """`owner` keeps the file from being deleted."""
        self.path, self._places, self._owner = path, {name: place for place, name in enumerate(names)}, owner

    def deleted_after_use(self) -> "SavedArrays":
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        return self

    def __getitem__(self, name: str) -> NDArray[Any]:
        place = self._places[name]
        return _arrays_in(self.path)[place]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


@lru_cache(maxsize=2)
def _arrays_in(path: Path) -> list[NDArray[Any]]:
    """Two, since one sample's outputs are compared with another model's."""
    with np.load(path) as archive:
        return [*archive.values()]


def without_prefix(outputs: Outputs, prefix: str) -> Outputs:
    names = [name.removeprefix(prefix) for name in outputs]
    if isinstance(outputs, SavedArrays):
        return SavedArrays(outputs.path, names, outputs)
    return dict(zip(names, outputs.values(), strict=True))


def as_tensors(outputs: Outputs, like: Outputs) -> dict[str, NDArray[Any]]:
    """With a tensor in place of each sequence of maps that `like` has as one: a row for a map, by its sorted keys."""
    found = dict(outputs)
    for name in (name for name in like if f"{name}[0].values" in found):
        rows = [*takewhile(lambda row: f"{row}.values" in found, (f"{name}[{number}]" for number in count()))]
        found[name] = np.stack([found.pop(f"{row}.values") for row in rows]).astype(like[name].dtype)
        for row in rows:
            del found[f"{row}.keys"]
    return found


@dataclass
class OutputCheck:
    rtol: float | None = None
    atol: float | None = None
    gated: bool = False
    """Whether lossy Plans are judged by an accuracy gate, and not here."""
    expected: dict[str, Outputs] = field(default_factory=dict)
    """The reference's, by feed. While it is empty, nothing is checked."""
    baseline: dict[str, Outputs] = field(default_factory=dict)
    """The baseline's, where they differ from those. They pass too."""
    varying: set[str] = field(default_factory=set)
    """Outputs that differ between two calls of the original, and so cannot be checked."""

    def learn(self, feed: str, first: Outputs, second: Outputs) -> None:
        self.expected[feed] = first
        names = first.keys() | second.keys()
        self.varying |= {name for name in names if self.tensor_difference(first.get(name), second.get(name))}

    def uninformative(self) -> list[str]:
        """Float outputs that hold NaN, or nothing that the tolerance could tell from zero."""
        floats = ((name, a) for outputs in self.expected.values() for name, a in outputs.items() if a.dtype.kind == "f")
        blank = {name for name, a in floats if a.size and not np.abs(a).max() > self._tolerances(a)[1]}
        return sorted(blank - {*SCORED})

    def mismatch(self, actual: dict[str, Outputs]) -> str | None:
        """`actual` are by feed."""

        def against(accepted: dict[str, Outputs]) -> str | None:
            return next(filter(None, (self.difference(accepted[feed], actual[feed]) for feed in actual)), None)

        problem = against(self.expected) if self.expected else None
        return None if problem and self.baseline and not against(self.baseline) else problem

    def difference(self, expected: Outputs, actual: Outputs) -> str | None:
        expected, actual = as_tensors(expected, actual), as_tensors(actual, expected)
        for name in (name for name in {**expected, **actual} if name not in SCORED and not self._varies(name)):
            if problem := self.tensor_difference(expected.get(name), actual.get(name)):
                return f"output '{name}' {problem}"
        return None

    def _varies(self, name: str) -> bool:
        """The items of a sequence vary together, and so does their number."""
        return name.partition("[")[0] in {varying.partition("[")[0] for varying in self.varying}

    def _tolerances(self, expected: NDArray[Any]) -> tuple[float, float]:
        """Rounding errors follow the size of the whole tensor, so the default floor grows with it."""
        rtol, atol = (1e-2, 1e-2) if expected.dtype == np.float16 else (1e-3, 1e-4)
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1.0))
        return rtol if self.rtol is None else self.rtol, atol * scale if self.atol is None else self.atol

    def tensor_difference(self, expected: NDArray[Any] | None, actual: NDArray[Any] | None) -> str | None:
        if expected is None or actual is None:
            return "is missing on one side"
        if expected.shape != actual.shape:
            return f"has shape {list(actual.shape)}, not {list(expected.shape)}"
        if expected.dtype.kind != "f":
            wrong = int(np.sum(expected != actual))
            return f"differs in {wrong} of {counted(expected.size, 'element')}" if wrong else None
        rtol, atol = self._tolerances(expected)
        want, got = expected.astype(np.float64), actual.astype(np.float64)
        if np.allclose(got, want, rtol=rtol, atol=atol, equal_nan=True):
            return None
        finite = np.isfinite(want)
        if not np.isfinite(got[finite]).all() or not np.array_equal(want[~finite], got[~finite], equal_nan=True):
            return "has NaN or infinity in other places than the original"
        want, got = want[finite], got[finite]
        return f"differs by up to {np.abs(got - want).max():.3g} (rtol {rtol:g}, atol {atol:.3g})"
