"""Tensors on disk: the feed of a call, and the outputs of a request."""

import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.core.request import SessionCall

Outputs = Mapping[str, NDArray[Any]]


class SavedArrays(Outputs):
    """The arrays of an .npz file, read on demand so that memory does not grow with the samples."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path, self._places = path, {name: place for place, name in enumerate(names)}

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
    """Two files are cached, since one sample's outputs are compared with another model's."""
    return read_arrays(path)


def as_input(array: Any) -> Any:
    """Turn a saved array into what a session takes. Sequences and maps are saved as records, which need no pickle."""
    if array.dtype.names == ("item",):
        return [as_input(np.array(item)) for item in array["item"]]
    if array.dtype.names and array.ndim == 1:
        return dict(array.tolist())
    if array.dtype.names:
        return [dict(row) for row in array.tolist()]
    return array.astype(object) if array.dtype.kind == "U" else array


def read_arrays(file: str | Path) -> list[NDArray[Any]]:
    with np.load(file) as archive:
        return [*archive.values()]


def read_feed(call: SessionCall) -> dict[str, Any]:
    """The inputs of a call, as its session takes them."""
    return dict(zip(call.inputs, map(as_input, read_arrays(call.feed)), strict=True))


def count_chunks(samples: Iterable[Outputs]) -> int:
    """Count the chunks in outputs whose first axis is that of the calls."""
    return sum(max(map(len, outputs.values())) for outputs in samples)
