"""Give every dynamic dimension a size: the user's if there is one, else 1 for a batch, else a guess that is shown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from bench.core.errors import BenchError
from bench.scenario.model import Dim, ModelInput


@dataclass
class Sizes:
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)
    guesses: dict[str, str] = field(default_factory=dict)
    """The flag that would set it, to what was guessed."""


def format_shape(dims: tuple[Dim, ...]) -> str:
    return "x".join("?" if dim is None else str(dim) for dim in dims) or "scalar"


def check_shape(entry: ModelInput, shape: tuple[int, ...], source: str) -> None:
    if entry.dims is None:
        return
    fixed = [(dim, size) for dim, size in zip(entry.dims, shape, strict=False) if isinstance(dim, int)]
    if len(shape) != len(entry.dims) or any(dim != size for dim, size in fixed):
        wanted = ", ".join("?" if dim is None else str(dim) for dim in entry.dims)
        message = f"Input '{entry.name}' takes [{wanted}], but {source} has {list(shape)}. Make them agree."
        raise BenchError("bad_input", message)


def size_inputs(inputs: list[ModelInput], dims: Mapping[str, int], given: Mapping[str, tuple[int, ...]]) -> Sizes:
    sizes = Sizes(dims=dict(dims))
    for entry in (entry for entry in inputs if entry.name in given):
        check_shape(entry, given[entry.name], "the shape given")
        for dim, size in zip(entry.dims or (), given[entry.name], strict=False):
            if isinstance(dim, str) and dims.get(dim, size) != size:
                message = f"Input '{entry.name}' is given {dim}={size}, but `dims` says {dims[dim]}. Keep one of them."
                raise BenchError("bad_input", message)
            if isinstance(dim, str):
                sizes.dims.setdefault(dim, size)
    for entry in inputs:
        sizes.shapes[entry.name] = given[entry.name] if entry.name in given else _size(entry, sizes)
    return sizes


def _size(entry: ModelInput, sizes: Sizes) -> tuple[int, ...]:
    if entry.dims is None:
        flag = f"--shape {entry.name}=1x3x224x224"
        raise BenchError("unknown_shape", f"The model gives no shape for input '{entry.name}'. Set one, as in {flag}.")
    shape, guessed = [], False
    for axis, dim in enumerate(entry.dims):
        if isinstance(dim, int) or dim in sizes.dims:
            shape.append(dim if isinstance(dim, int) else sizes.dims[dim])
            continue
        is_batch = bool(re.search("batch", dim or "", re.IGNORECASE)) or (axis == 0 and len(entry.dims) > 1)
        shape.append(1 if is_batch else _guess(entry.dims, axis))
        if dim is not None:
            sizes.dims[dim] = shape[-1]
            if not is_batch:
                sizes.guesses[f"--dim {dim}=N"] = f"{dim}={shape[-1]}"
        guessed |= dim is None and not is_batch
    if guessed:
        sizes.guesses[f"--shape {entry.name}=..."] = f"{entry.name}={format_shape(tuple(shape))}"
    return tuple(shape)


def _guess(dims: tuple[Dim, ...], axis: int) -> int:
    if re.search("seq|len|token|past", str(dims[axis]), re.IGNORECASE):
        return 128
    if len(dims) == 4:
        return 3 if axis == 1 and dims[3] not in (1, 3) else 224
    # [layers, ?, width] is the usual state of a recurrent model, with the batch in the middle.
    is_state = len(dims) == 3 and axis == 1 and all(isinstance(dim, int) for dim in dims[::2]) and dims[0] != 1
    return 1 if is_state or len(dims) == 1 else 128
