"""The outputs of one request, as a worker saved them."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Outputs = Mapping[str, NDArray[Any]]


class SavedArrays(Outputs):
    """Those of an .npz file, read when they are asked for, so that memory does not grow with the samples."""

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
    """Two, since one sample's outputs are compared with another model's."""
    with np.load(path) as archive:
        return [*archive.values()]
