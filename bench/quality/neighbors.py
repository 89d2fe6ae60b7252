"""Whether a search by an embedding model still finds the same samples."""

from collections.abc import Sequence

import numpy as np

from bench.core.errors import BenchError
from bench.quality.tensors import Tensors, class_axis, finite
from bench.scenario.values import Array

NEIGHBORS = 10
# Among fewer samples than this, most of the ten nearest would be the same for any model.
ENOUGH_SAMPLES = 32
# Cosines this near each other are a tie, as those of copies of one sample are.
TIE = 1e-6


def embedding_outputs(example: Tensors) -> list[str]:
    """The outputs that are named as embeddings, or else the first that holds floats."""
    floats = [name for name, array in example.items() if array.dtype.kind == "f" and array.size > 1]
    if not floats:
        raise BenchError("bad_scenario", "`min_neighbors` needs an output that holds an embedding. Use `min_cosine`.")
    return [name for name in floats if "embed" in name.lower()] or floats[:1]


def pooled(output: Array, mask: Array | None) -> Array:
    """A vector for each row of the batch: the mean over an image's positions, or over the tokens that `mask` marks."""
    values = np.atleast_2d(finite(output))
    if mask is not None and values.ndim == 3 and mask.shape == values.shape[:2]:
        values = values * (mask != 0)[..., None]
    channels = class_axis(values.shape)
    return np.asarray(values.sum(tuple(axis for axis in range(1, values.ndim) if axis != channels)))


class Neighbors:
    """Compares the nearest neighbours by one output. It keeps one vector of each sample for each side."""

    def __init__(self) -> None:
        self._want: list[Array] = []
        self._got: list[Array] = []

    def add(self, want: Array, got: Array, mask: Array | None) -> None:
        """Where a batch is filled with copies of one sample, that counts once."""
        before, after = pooled(want, mask), pooled(got, mask)
        distinct = np.unique(before, axis=0, return_index=True)[1]
        self._want.append(before[distinct].astype(np.float32))
        self._got.append(after[distinct].astype(np.float32))

    def overlap(self) -> float | None:
        if len({vectors.shape[1] for vectors in self._want}) > 1:
            raise BenchError("bad_scenario", "`min_neighbors` needs embeddings of one size. Use `min_cosine`.")
        if sum(map(len, self._want)) < 2:
            return None
        before, after = _unit(self._want), _unit(self._got)
        count, kept = min(NEIGHBORS, len(before) - 1), 0
        for sample in range(len(before)):
            true, own = _cosines(before, sample), _cosines(after, sample)
            found = np.argsort(-own, kind="stable")[:count]
            kept += int(np.sum(true[found] >= np.partition(true, -count)[-count] - TIE))
        return kept / (count * len(before))


def _unit(batches: Sequence[Array]) -> Array:
    vectors = np.concatenate(batches).astype(np.float64)
    return np.asarray(vectors / np.maximum(np.sqrt((vectors * vectors).sum(axis=1, keepdims=True)), 1e-300))


def _cosines(vectors: Array, sample: int) -> Array:
    # Not a matrix product, whose BLAS threads would go on spinning into the next measurement.
    cosines: Array = np.einsum("ij,j->i", vectors, vectors[sample])
    cosines[sample] = -np.inf
    return cosines
