"""Give every dynamic dimension a size: the user's if there is one, else 1 for a batch, else a guess that is shown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from bench.core.errors import BenchError
from bench.scenario.model import Dim, ModelInput

NEW_TOKENS = r"(decoder_)?seq(uence)?(_len(gth)?)?"
# Whisper and similar models take 30 s of audio, and nothing else.
WHISPER_FRAMES = 3000
SEQUENCE_ITEMS = 4


@dataclass
class Sizes:
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)
    guesses: dict[str, str] = field(default_factory=dict)
    """Maps the flag that would set each guessed size to the guess."""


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
    names = [dim for entry in inputs for dim in entry.dims or () if isinstance(dim, str)]
    for entry in inputs:
        for axis, size in entry.implied:
            if isinstance(dim := (entry.dims or ())[axis], str):
                sizes.dims.setdefault(dim, size)
    # A sum is sized after its terms, wherever they stand.
    sums = {name: terms for name in names if name not in sizes.dims and (terms := _terms(name, names))}
    for entry in sorted(inputs, key=lambda entry: bool(sums.keys() & set(entry.dims or ()))):
        sizes.shapes[entry.name] = given[entry.name] if entry.name in given else _size(entry, sizes, names, sums)
    sizes.shapes = {entry.name: sizes.shapes[entry.name] for entry in inputs}
    return sizes


def _terms(name: str, names: list[str]) -> list[str]:
    """A decoder's mask spans its past and its new tokens. Exporters write that sum out, or call it the total."""
    terms = [term.strip() for term in name.split("+")]
    if terms[1:] and all(term.isdecimal() or term in names for term in terms):
        return terms
    past, new = _past(names), next((each for each in names if re.fullmatch(NEW_TOKENS, each)), "1")
    return [past, new] if past and re.search("total.*(seq|len)", name) else []


def _past(names: list[str]) -> str | None:
    return next((name for name in names if re.fullmatch(r"past\w*(seq|len)\w*", name)), None)


def _size(entry: ModelInput, sizes: Sizes, names: list[str], sums: Mapping[str, list[str]]) -> tuple[int, ...]:
    if entry.dims is None:
        flag = f"--shape {entry.name}=1x3x224x224"
        raise BenchError("unknown_shape", f"The model gives no shape for input '{entry.name}'. Set one, as in {flag}.")
    shape, guessed = [], False
    for axis, declared in enumerate(entry.dims):
        dim = dict(entry.implied).get(axis) if declared is None else declared
        if isinstance(dim, str) and dim in sums and all(t.isdecimal() or t in sizes.dims for t in sums[dim]):
            sizes.dims[dim] = sum(int(term) if term.isdecimal() else sizes.dims[term] for term in sums[dim])
        if isinstance(dim, int) or dim in sizes.dims:
            shape.append(dim if isinstance(dim, int) else sizes.dims[dim])
            continue
        is_batch = bool(re.search("batch", dim or "", re.IGNORECASE)) or (axis == 0 and len(entry.dims) > 1)
        if entry.kind == "sequence" and axis == 0 and not entry.keys:
            size, is_batch = SEQUENCE_ITEMS, False
        else:
            size = 1 if is_batch else _guess(entry.name, entry.dims, axis, names)
        shape.append(size)
        if dim is not None:
            sizes.dims[dim] = size
            if not is_batch:
                sizes.guesses[f"--dim {dim}=N"] = f"{dim}={size}"
        guessed |= dim is None and not is_batch
    if guessed:
        sizes.guesses[f"--shape {entry.name}=..."] = f"{entry.name}={format_shape(tuple(shape))}"
    return tuple(shape)


def _guess(name: str, dims: tuple[Dim, ...], axis: int, names: list[str]) -> int:
    if _past(names) and re.fullmatch(NEW_TOKENS, str(dims[axis])):
        return 1
    if name == "input_features" and len(dims) == 3 and axis == 2:
        return WHISPER_FRAMES
    if re.search("seq|len|token|past", str(dims[axis]), re.IGNORECASE):
        return 128
    if len(dims) == 4:
        return 3 if axis == 1 and dims[3] not in (1, 3) else 224
    # [layers, ?, width] is the usual state of a recurrent model, with the batch in the middle.
    is_state = len(dims) == 3 and axis == 1 and all(isinstance(dim, int) for dim in dims[::2]) and dims[0] != 1
    return 1 if is_state or len(dims) == 1 else 128
