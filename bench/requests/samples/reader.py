"""What every kind of sample needs: the inputs to fill, the shapes that they should have, and a Reader."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bench.core.errors import BenchError
from bench.core.progress import Notices
from bench.requests.samples.items import Item
from bench.requests.samples.model_files import ModelFiles
from bench.scenario.model import ModelInput
from bench.scenario.schema import Input, Scenario
from bench.scenario.shapes import format_shape
from bench.scenario.values import Array

if TYPE_CHECKING:
    from PIL.Image import Image

Arrays = dict[str, Array]
Wanted = tuple[int | None, ...]
"""A shape in which a free axis is None."""


@dataclass(frozen=True)
class Destination:
    """The model that samples are read for."""

    inputs: tuple[ModelInput, ...]
    files: ModelFiles
    notices: Notices

    @property
    def scenario(self) -> Scenario:
        return self.files.source.scenario

    @property
    def open_inputs(self) -> list[ModelInput]:
        """The inputs whose values the scenario leaves to the data."""
        return [entry for entry in self.inputs if not self.scenario.sets(entry.name) and entry.kind != "optional"]

    def open_input(self, name: str) -> ModelInput | None:
        return next((entry for entry in self.open_inputs if entry.name == name), None)

    def wanted(self, entry: ModelInput) -> Wanted | None:
        """The input's shape by the scenario, else by the model. It is None where even the rank is unknown."""
        dims = dict(self.scenario.dims)
        for other in self.inputs:
            shape = self.scenario.inputs.get(other.name, Input()).shape
            if shape is not None and other.name == entry.name:
                return shape
            for dim, size in zip(other.dims or (), shape or (), strict=False):
                if isinstance(dim, str):
                    dims[dim] = size
        if entry.dims is None:
            return None
        implied = dict(entry.implied)
        sizes = [dim if isinstance(dim, int) else dims.get(dim or "") for dim in entry.dims]
        return tuple(size or implied.get(axis) for axis, size in enumerate(sizes))

    def refusal(self, samples: str, needed: str) -> BenchError:
        has = ", ".join(f"'{entry.name}' {format_shape(entry.dims or ())}" for entry in self.open_inputs[:6]) or "none"
        problem = f"`data` holds {samples}, which need {needed}."
        return BenchError("bad_data", f"{problem} The model has {has}. Check `data`.")


class Reader:
    """Turns the Items of one kind into the model's inputs."""

    def read(self, item: Item) -> Arrays:
        raise NotImplementedError

    def steps(self) -> list[str]:
        """What it did to the samples, in sentences."""
        return []

    def describe(self, arrays: Arrays) -> str:
        """Describe one prepared sample for the report."""
        values = [(name, array[0] if array.ndim > 1 and len(array) else array) for name, array in arrays.items()]
        return "; ".join(f"{name}: {_gist(array)}" for name, array in values[:8])

    def draw(self, arrays: Arrays) -> "Image | None":
        return None


def _gist(array: Array) -> str:
    if array.size > 12 and array.dtype.kind in "iuf":
        return f"{format_shape(array.shape)}, from {array.min():.3g} to {array.max():.3g}"
    return ", ".join(f"{value:.6g}" if isinstance(value, float) else str(value) for value in array.flat[:12].tolist())


def tally(samples: str, adjusted: Counter[str]) -> list[str]:
    """A sentence on how many samples needed each adjustment, if any did."""
    counts = ", ".join(f"{count:,} {what}" for what, count in adjusted.items() if count)
    return [f"Of {samples}, {counts}."] if counts else []


def as_request(array: Array, wanted: Wanted | None) -> Array:
    """One sample with the axes of its input. Where the batch is larger than 1, each row is that sample."""
    if wanted is None:
        return array
    if array.ndim != len(wanted):
        inner = [size or 1 for size in wanted[1:]] if wanted[1:] else [array.size] * len(wanted)
        if array.ndim == len(wanted) - 1 and (wanted[1:] or not array.ndim):
            array = array[None]
        elif array.size == math.prod(inner):
            array = array.reshape([1, *inner] if len(wanted) > 1 else inner)
    return repeated(array, wanted[0]) if wanted and array.ndim == len(wanted) else array


def repeated(array: Array, batch: int | None) -> Array:
    return np.repeat(array, batch, axis=0) if batch and array.ndim and len(array) == 1 else array
