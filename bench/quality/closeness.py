"""How near one float output stays to the original's over all samples, and the guards on each of its parts."""

import math
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from bench.core.accuracy import Gate, Guard
from bench.quality.classes import ClearPicks, Labels
from bench.quality.parts import Part, fitting
from bench.quality.similarity import Similarity
from bench.quality.tensors import finite
from bench.scenario.values import Array

# The least similarity of a part where the gate names no `min_cosine`. An output that no key of the gate reads has only
# this to protect it. One that a key reads may change on some samples, so only a loss throughout is refused.
LEAST_MEAN, LEAST_WORST, LEAST_MEAN_IF_READ = 0.98, 0.9, 0.9
# Around its mean a part is less alike than with it. So it gets this limit, within these multiples of the allowance.
LEAST_VARIATION, VARIATION_ALLOWANCES = 0.9, (5, 10)


class Role(Enum):
    """What the gate's other keys make of an output."""

    UNREAD = auto()
    READ = auto()
    """They judge it, as `min_top1` does a classifier's scores."""
    LABELLED = auto()
    """A task metric holds it against the labels, so a model with other values can be as right."""


class Closeness:
    def __init__(self, output: str, parts: list[Part], gate: Gate, role: Role, is_of_matches: bool) -> None:
        """`is_of_matches` says that it is given matched rows. One sample has few, so all are judged together."""
        self._output, self._parts, self._gate, self._role = output, parts, gate, role
        self.is_of_matches = is_of_matches
        self._similarities: dict[Part, Similarity] = {}
        self._products, self._worst_cosine = np.zeros(3), 1.0
        self.max_error = 0.0
        typical = max((part.typical for part in parts), default=0.0)
        # Twice the size of the noise that the least similarity allows.
        noise = math.sqrt(2 * (1 - (gate.min_cosine or LEAST_MEAN))) * typical
        has_one_meaning = len(parts) == 1 or all(part.is_scores for part in parts)
        is_guarded = role is Role.UNREAD and not is_of_matches and has_one_meaning
        self._decisions: list[ClearPicks | Labels] = []
        """What users would decide from the values."""
        if is_guarded and noise:
            self._decisions.append(ClearPicks(output, 2 * noise))
        if parts and all(part.is_scores for part in parts) and not (is_of_matches or role is Role.LABELLED):
            self._decisions.append(Labels(output))

    def add(self, want: Array, got: Array) -> None:
        """Both have an axis of chunks in front."""
        a, b = finite(want), finite(got)
        # Not numpy's dot or norm, whose BLAS threads would go on spinning into the next measurement.
        products = np.array([np.sum(a * b), np.sum(a * a), np.sum(b * b)])
        self._products += products
        self._worst_cosine = min(self._worst_cosine, _cosine(products))
        self.max_error = max(self.max_error, float(np.abs(a - b).max(initial=0.0)))
        for part in fitting(self._parts, a.shape[1:]):
            if part not in self._similarities:
                self._similarities[part] = Similarity(self._output, part)
            self._similarities[part].add(a, b)
        for decisions in self._decisions:
            decisions.add(a, b)

    @property
    def worst_cosine(self) -> float:
        return _cosine(self._products) if self.is_of_matches else self._worst_cosine

    @property
    def distortion(self) -> float:
        return max((1 - similarity.mean for similarity in self._similarities.values()), default=0.0)

    def guards_of_each_sample(self) -> Iterator[Guard]:
        """No later sample can make up for missing one of these."""
        least = self._gate.min_cosine or (LEAST_WORST if self._role is Role.UNREAD else None)
        if least is not None and not self.is_of_matches:
            for own in self._similarities.values():
                yield Guard(what=f"the worst similarity of {own.name}", value=own.worst, least=least)

    def guards_of_all_samples(self) -> Iterator[Guard]:
        min_cosine, is_one_part = self._gate.min_cosine, len(self._parts) < 2
        if self._role is Role.LABELLED and is_one_part and not min_cosine:
            return
        least = min_cosine or (LEAST_MEAN if self._role is Role.UNREAD else LEAST_MEAN_IF_READ)
        least_variation = _least_variation(min_cosine)
        is_read_whole = self._gate.is_empty or (self._role is not Role.UNREAD and is_one_part)
        for decisions in self._decisions:
            yield from decisions.guards()
        for own in self._similarities.values():
            yield Guard(what=f"the mean similarity of {own.name}", value=own.mean, least=least)
            if least_variation > 0 and not is_read_whole:
                yield from own.variation(least_variation)
                yield from own.slices()


def _least_variation(min_cosine: float | None) -> float:
    if min_cosine is None:
        return LEAST_VARIATION
    strictest, loosest = (1 - times * (1 - min_cosine) for times in VARIATION_ALLOWANCES)
    return round(max(loosest, min(LEAST_VARIATION, strictest)), 6)


def _cosine(products: Array) -> float:
    """Compute a cosine from the sums of a times b, of a squared and of b squared."""
    product, first, second = products
    lengths = math.sqrt(first * second)
    return float(product / lengths) if lengths else float(first == second)
