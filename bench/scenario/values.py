"""Fill an input with values that are valid for it."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from bench.core.config import Value, show
from bench.core.errors import BenchError
from bench.core.limits import TENSOR_ELEMENTS
from bench.scenario.model import ModelInput
from bench.scenario.schema import Input

Array = NDArray[Any]
Shape = tuple[int, ...]
SAMPLE_RATE = r"(^|_)(sr|sampl(e|ing)_?rate)$"
# A generated map holds at most this many of its keys, as a text has few of a vocabulary's words.
MAP_ENTRIES = 64


def dtype_of(entry: ModelInput) -> np.dtype[Any]:
    if entry.elem_type == onnx.TensorProto.STRING:
        return np.dtype(str)
    if entry.kind in ("tensor", "optional", "sequence", "map") and entry.elem_type:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(entry.elem_type)
        if dtype.isbuiltin == 1 and dtype.kind in "biuf":
            return dtype
    kind = onnx.TensorProto.DataType.Name(entry.elem_type).lower() if entry.elem_type else entry.kind
    message = f"Input '{entry.name}' is of type {kind}, which bench cannot feed. Export it with a plain tensor."
    raise BenchError("unsupported_input", message)


def count_elements(name: str, shape: Shape) -> int:
    """Raises where they are too many. An empty axis counts as 1, since numpy refuses vast sizes beside it too."""
    if (elements := math.prod(max(1, size) for size in shape)) > TENSOR_ELEMENTS:
        message = f"Input '{name}' would have {elements:,} elements, and the limit is {TENSOR_ELEMENTS:,}."
        raise BenchError("bad_input", f"{message} Check its dimensions.")
    return elements


def length_for(entry: ModelInput, shapes: Mapping[str, Shape]) -> int:
    """The length of the inputs' sequence. ONNX's recurrent operators put time first, and exporters the batch."""
    if shapes.get(entry.length_of or ""):
        return shapes[entry.length_of or ""][0]
    return next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)


def generate(entry: ModelInput, shape: Shape, spec: Input, length: int, rng: Generator) -> tuple[Array, str]:
    """An array, and its content in words. `length` is that of the sequence which the model's inputs hold."""
    dtype = dtype_of(entry)
    count_elements(entry.name, shape)
    if spec.value is not None:
        return _constant(entry, shape, spec.value)
    if spec.range is not None:
        return _uniform(entry, shape, spec.range, rng)
    if entry.keys[MAP_ENTRIES:] and dtype.kind != "U":
        present = rng.permutation(len(entry.keys)) < MAP_ENTRIES
        return np.broadcast_to(present, shape).astype(dtype), f"{MAP_ENTRIES} of its {len(entry.keys):,} keys"
    if known := dict(entry.categories):
        other = known.get(None, "text" if dtype.kind == "U" else 1)
        row: list[Value] = [known.get(column, other) for column in range(shape[-1] if shape else 1)]
        return _constant(entry, shape, row if len(set(row)) > 1 else row[:1] or [other])
    if (constant := _value_from_name(entry, dtype.kind, length)) is not None:
        return _constant(entry, shape, [constant])
    if dtype.kind in "iu" and "position" in entry.name.lower() and shape:
        positions = np.arange(shape[-1]) % (entry.index_limit or 2**31)
        return np.broadcast_to(positions, shape).astype(dtype), "0, 1, 2, ..."
    if entry.index_limit:
        top = entry.index_limit - 1 if dtype.kind == "f" else min(entry.index_limit - 1, np.iinfo(dtype).max)
        return _uniform(entry, shape, (0, top), rng)
    if dtype.kind == "f":
        return _uniform(entry, shape, (0, 1), rng)
    # Bytes are pixels. A wider integer could be a divisor, a count or an index, and 1 is safe as any of them.
    if dtype.itemsize == 1 and not entry.divides:
        return _uniform(entry, shape, (np.iinfo(dtype).min, np.iinfo(dtype).max), rng)
    return _constant(entry, shape, [1])


def packed(entry: ModelInput, array: Array) -> Array:
    """A sequence or a map as records, which need no pickle. `as_input` unpacks them."""
    if entry.keys:
        # To a DictVectorizer a key that is absent is zero.
        kept = np.atleast_2d(array != array.dtype.type()).any(axis=0) | (np.arange(len(entry.keys)) == 0)
        keys = np.broadcast_to(np.array(entry.keys), array.shape)
        return np.rec.fromarrays([keys[..., kept], array[..., kept]], names="key,value")  # type: ignore[call-overload,no-any-return]
    if entry.kind != "sequence":
        return array
    items = np.empty(len(array), [("item", array.dtype, array.shape[1:])])
    items["item"] = array
    return items


def follows_from_name(entry: ModelInput) -> bool:
    """Whether it is a mask, a length or the like, which samples need not hold."""
    kind = dtype_of(entry).kind
    if re.search("mask|token_type|segment_ids|position_ids", entry.name.lower()):
        return True
    return kind in "iu" and _value_from_name(entry, kind, 1) is not None


def _value_from_name(entry: ModelInput, kind: str, length: int) -> Value | None:
    name = entry.name.lower()
    if kind == "U":
        return "text"
    if "mask" in name:
        return 1
    if kind == "b":
        return name == "use_cache_branch"  # A merged decoder, which is given a past.
    if re.search(SAMPLE_RATE, name):
        return 16000
    if kind == "f":
        return 1 if re.search("scale|speed|temperature", name) else None
    if re.search("token_type|segment", name):
        return 0
    is_length = entry.length_of or re.search(r"len(gth)?s?($|_)", name)
    return length if is_length and len(entry.dims or ()) <= 1 else None


def _constant(entry: ModelInput, shape: Shape, values: list[Value]) -> tuple[Array, str]:
    dtype, words = dtype_of(entry), ", ".join(map(show, values))
    kind = {"b": bool, "f": float, "U": str}.get(dtype.kind, int)
    try:
        row = np.array([TypeAdapter(kind).validate_python(show(v) if kind is str else v) for v in values], dtype=dtype)
    except (ValidationError, OverflowError):
        message = f"Input '{entry.name}' holds {dtype.name}, and {words} is not one. Change it."
        raise BenchError("bad_input", message) from None
    if len(values) == 1:
        return np.full(shape, row[0]), f"all {words}"
    if shape[-1:] != row.shape:
        problem = f"Input '{entry.name}' has shape {list(shape)}, but got {len(values)} values."
        raise BenchError("bad_input", f"{problem} Give one, or fill its last axis.")
    return np.broadcast_to(row, shape).copy(), words


def _uniform(entry: ModelInput, shape: Shape, bounds: tuple[float, float], rng: Generator) -> tuple[Array, str]:
    dtype, (low, high) = dtype_of(entry), bounds
    try:
        if dtype.kind == "f":
            array = rng.uniform(low, high, shape)
        else:
            array = rng.integers(math.ceil(low), math.floor(high), shape, dtype=dtype, endpoint=True)
    except (TypeError, ValueError, OverflowError):
        problem = f"Input '{entry.name}' holds {dtype.name}, which has no values from {low:g} to {high:g}."
        raise BenchError("bad_input", f"{problem} Change the range.") from None
    return np.asarray(array, dtype=dtype), f"random {low:g} to {high:g}"
