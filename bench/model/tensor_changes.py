"""Describe and compare intermediate tensors, and find the first that diverges."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from bench.core.workload import dtype_name
from bench.model.edges import ancestors
from bench.scenario.values import Array

# The tensors of one batch are all in memory at once, on each side.
BATCH_BYTES, UNKNOWN_BYTES = 256 * 10**6, 10**6
BINS, MAP_SIDE = 24, 48


def batches(names: Sequence[str], sizes: Mapping[str, int | None]) -> Iterator[list[str]]:
    batch: list[str] = []
    held = 0
    for name in names:
        size = sizes.get(name)
        size = UNKNOWN_BYTES if size is None else size
        if batch and held + size > BATCH_BYTES:
            yield batch
            batch, held = [], 0
        batch.append(name)
        held += size
    yield batch


def statistics(array: Array) -> dict[str, Any]:
    facts: dict[str, Any] = {"shape": list(array.shape), "dtype": dtype_name(array)}
    if array.dtype.kind not in "biuf":
        return facts
    finite = array[np.isfinite(array)].astype(np.float64)
    facts |= {"zeros": int(np.sum(array == 0)), "nan": int(np.isnan(array).sum()), "inf": int(np.isinf(array).sum())}
    if finite.size:
        with np.errstate(over="ignore", invalid="ignore"):
            figures = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "std": finite.std()}
        facts |= {name: float(value) for name, value in figures.items() if math.isfinite(value)}
    return facts


def errors(expected: Array, actual: Array) -> dict[str, float]:
    if expected.shape != actual.shape or not {expected.dtype.kind, actual.dtype.kind} <= set("biuf"):
        return {}
    both = np.isfinite(expected) & np.isfinite(actual)
    a, b = expected[both].astype(np.float64), actual[both].astype(np.float64)
    norm_a, norm_b, distance = (math.sqrt(np.sum(part * part)) for part in (a, b, a - b))
    return {
        "max_error": float(np.abs(a - b).max(initial=0.0)),
        "relative_error": distance / (norm_a or norm_b or 1.0),
        "cosine": float(np.sum(a * b)) / (norm_a * norm_b) if norm_a and norm_b else float(distance == 0),
    }


@dataclass(frozen=True)
class Distribution:
    """A tensor's finite values, in `BINS` equal bins from `low` to `high`."""

    low: float
    high: float
    counts: list[list[int]]
    """The counts of the bins, for each side that has the tensor."""
    not_finite: list[int]
    feature_map: Array | None
    """The last two axes, averaged over the others and scaled to 0..99, where it has two axes or more."""


def distribution(*sides: Array) -> Distribution:
    """The feature map is of the first side."""
    numeric = [side for side in sides if side.dtype.kind in "biuf"]
    finite = [side[np.isfinite(side)].astype(np.float64) for side in numeric]
    ends = [float(end) for values in finite if values.size for end in (values.min(), values.max())]
    low, high = min(ends, default=0.0), max(ends, default=0.0)
    # Dividing first keeps the widest range of doubles from overflowing.
    width = high / BINS - low / BINS or 1.0
    bins = [np.clip(values / width - low / width, 0, BINS - 1).astype(int) for values in finite]
    counts = [np.bincount(own, minlength=BINS).tolist() for own in bins]
    not_finite = [side.size - values.size for side, values in zip(numeric, finite, strict=True)]
    feature_map = _feature_map(sides[0], low, high) if sides[0].dtype.kind == "f" and low < high else None
    return Distribution(low, high, counts, not_finite, feature_map)


def _feature_map(array: Array, low: float, high: float) -> Array | None:
    plane = array.squeeze()
    if plane.ndim < 2 or not plane.size:
        return None
    steps = [math.ceil(side / MAP_SIDE) for side in plane.shape[-2:]]
    plane = plane[..., :: steps[0], :: steps[1]].astype(np.float64)
    plane = np.nan_to_num(plane, posinf=high, neginf=low) / max(-low, high)
    plane = plane.reshape(-1, *plane.shape[-2:]).mean(0)
    return np.asarray(np.round(99 * (plane - plane.min()) / (np.ptp(plane) or 1)), dtype=np.uint8)


def bisect_divergence(
    graph: onnx.GraphProto, order: Sequence[str], output: str, diverges: Callable[[str], bool]
) -> str:
    """Bisect the ancestors of an output that diverges, exposing one at a time so that the fusions before it stay."""
    current, clean = output, set[str]()
    while candidates := list(filter((ancestors(graph, current) - clean).__contains__, order)):
        middle = candidates[len(candidates) // 2]
        if diverges(middle):
            current = middle
        else:
            clean |= {middle} | ancestors(graph, middle)
    return current
