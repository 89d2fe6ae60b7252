"""Describe and compare intermediate tensors, and find the first that diverges."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from bench.core.workload import dtype_name
from bench.graph.edges import ancestors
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
    lengths = [math.sqrt(np.sum(part * part)) for part in (a, b, a - b)]
    return {
        "max_error": float(np.abs(a - b).max(initial=0.0)),
        "relative_error": lengths[2] / (lengths[0] or lengths[1] or 1.0),
        "cosine": float(np.sum(a * b)) / (lengths[0] * lengths[1]) if all(lengths[:2]) else float(not lengths[2]),
    }


def sketch(array: Array) -> dict[str, Any] | None:
    """A histogram and, where it has two axes or more, a small picture of the last two, averaged over the others."""
    finite = array[np.isfinite(array)].astype(np.float64) if array.dtype.kind == "f" else np.empty(0)
    if finite.size < BINS or finite.min() == finite.max():
        return None
    low, high = float(finite.min()), float(finite.max())
    counts = np.bincount(np.minimum((finite - low) / (high - low) * BINS, BINS - 1).astype(int), minlength=BINS)
    found: dict[str, Any] = {"low": low, "high": high, "counts": counts.tolist()}
    plane = np.nan_to_num(array.squeeze().astype(np.float64), posinf=high, neginf=low)
    if plane.ndim > 1:
        plane = plane.reshape(-1, *plane.shape[-2:]).mean(0)
        steps = [math.ceil(side / MAP_SIDE) for side in plane.shape]
        plane = plane[:: steps[0], :: steps[1]]
        found["map"] = np.round(99 * (plane - plane.min()) / (np.ptp(plane) or 1)).astype(int).tolist()
    return found


def first_alone(graph: onnx.GraphProto, order: Sequence[str], output: str, diverges: Callable[[str], bool]) -> str:
    """Bisect the ancestors of an output that diverges, exposing one at a time so that the fusions before it stay."""
    current, clean = output, set[str]()
    while suspects := list(filter((ancestors(graph, current) - clean).__contains__, order)):
        middle = suspects[len(suspects) // 2]
        if diverges(middle):
            current = middle
        else:
            clean |= {middle} | ancestors(graph, middle)
    return current
