"""Bring two models' outputs into a form in which they can be compared."""

import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from bench.core.outputs import Outputs
from bench.scenario.values import Array

Tensors = dict[str, Array]

# Exporters rule a class or a position out by adding a huge negative number to its logit.
MASKED, LARGEST_LOGIT = -5e3, 500.0


def base_name(name: str) -> str:
    """The name of the output that an item of a sequence belongs to."""
    return re.sub(r"\[\d+\].*", "", name)


def paired(expected: Outputs, actual: Outputs, ignored: Collection[str] = ()) -> tuple[Tensors, Tensors]:
    """Put both sides under the names of the first, without the outputs that `ignored` names."""
    want, got = _stacked(expected), _stacked(actual)
    want, got = _with_maps_as_tensors(want, got), _with_maps_as_tensors(got, want)
    if len(want) == len(got) and want.keys() != got.keys():
        # An exporter may rename outputs. Those that kept their names need not have kept their places.
        renamed = zip([name for name in want if name not in got], [n for n in got if n not in want], strict=True)
        for old, new in renamed:
            got[old] = got.pop(new)
    for name in [*want, *got]:
        if name.removesuffix(".values").removesuffix(".keys") in ignored or base_name(name) in ignored:
            want.pop(name, None)
            got.pop(name, None)
    for name in want.keys() & got.keys():
        want[name], got[name] = _unmasked(want[name], got[name])
    return want, got


def _stacked(outputs: Outputs) -> Tensors:
    """Make one tensor of each sequence whose items have one shape."""
    items = defaultdict[str, list[str]](list)
    for name in outputs:
        items[re.sub(r"\[\d+\]", "", name, count=1)].append(name)
    found = {}
    for joint, names in items.items():
        if names != [joint] and len({outputs[name].shape for name in names}) == 1:
            found[joint] = np.stack([outputs[name] for name in names])
        else:
            found |= {name: outputs[name] for name in names}
    return found


def _with_maps_as_tensors(outputs: Tensors, like: Tensors) -> Tensors:
    """Turn each sequence of maps that `like` has as a tensor into one: a row for each map, by its sorted keys."""
    found = dict(outputs)
    for name in like:
        if f"{name}.values" in found:
            found[name] = found.pop(f"{name}.values").astype(like[name].dtype)
            del found[f"{name}.keys"]
    return found


def _unmasked(want: Array, got: Array) -> tuple[Array, Array]:
    """Put 0 in place of the logits that both sides mask, since those would dwarf all others."""
    if want.dtype.kind != "f" or got.dtype.kind != "f" or want.shape != got.shape:
        return want, got
    is_masked = want <= MASKED
    if not is_masked.any() or is_masked.all() or np.abs(want[~is_masked]).max() >= LARGEST_LOGIT:
        return want, got
    in_both = is_masked & (got <= -LARGEST_LOGIT)
    return np.where(in_both, 0, want), np.where(in_both, 0, got)


def finite(array: Array) -> Array:
    """Convert to double precision, with 0 in place of NaN and infinity."""
    return np.where(np.isfinite(array), array, 0).astype(np.float64)


def has_other_nans(want: Array, got: Array) -> bool:
    """Whether NaN or infinity is in other places, or of another kind."""
    is_odd = ~np.isfinite(want)
    return not np.isfinite(got[~is_odd]).all() or not np.array_equal(want[is_odd], got[is_odd], equal_nan=True)


def class_axis(shape: tuple[int, ...]) -> int:
    """The axis of the classes or channels: the last, or the second of an image-like output with channels first."""
    last = len(shape) - 1
    if len(shape) == 3 and shape[2] == 1:
        return 1
    if len(shape) < 4 or shape[-1] > 4 * shape[-2]:
        return last
    if shape[-2] == shape[-1] != shape[1]:
        return 1
    if shape[1] == shape[2]:
        return last
    return 1 if shape[1] < shape[-1] else last
