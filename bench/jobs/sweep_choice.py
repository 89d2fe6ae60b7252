"""Which of a sweep's models nothing beats, and which is the best that meets the constraints."""

from collections.abc import Mapping
from typing import NamedTuple

from bench.core.metric import Metric
from bench.core.result import Difference
from bench.race.criteria import Criteria, shortfalls
from bench.race.evidence import Evidence
from bench.store.sweep import SweepRow

# Sizes and qualities that differ by less than these shares are a tie.
SAME_SIZE, SAME_QUALITY = 0.02, 1e-4


class Standard(NamedTuple):
    criteria: Criteria
    is_gated: bool
    more_is_better: bool
    """Which way the measure of quality runs."""


def choose(rows: Mapping[str, SweepRow], evidence: Evidence, standard: Standard) -> dict[str, SweepRow]:
    """Mark rows that did the same work. They are keyed by their names in the race, and have their `quality`."""
    objective, limits = standard.criteria.objective, standard.criteria.limits
    timed = {}
    for name, row in rows.items():
        if not row.error and evidence.has(name, objective):
            missed = [each.text for each in shortfalls(evidence, name, limits) if each.share > 0]
            timed[name] = row.replace(unmet=(*missed, *row.unmet))
    judge, best = _Judge(timed, evidence, standard), None
    for name in (name for name, row in timed.items() if not row.unmet):
        if best is None or judge.prefers(name, best):
            best = name
    marked = {
        name: row.replace(pareto=not any(judge.beats(other, name) for other in timed), best=name == best)
        for name, row in timed.items()
    }
    return {**rows, **marked}


class _Judge:
    """Each comparison is 1 where the first row is better, -1 where it is worse, and 0 where neither is shown."""

    def __init__(self, rows: Mapping[str, SweepRow], evidence: Evidence, standard: Standard) -> None:
        self._rows, self._standard = rows, standard
        self._evidence = evidence.shared_by(len(rows) - 1)

    def prefers(self, one: str, other: str) -> bool:
        """Only `accuracy` says how much quality may be traded for the objective. Without it none is."""
        objective, quality = self._by(self._standard.criteria.objective, one, other), self._by_quality(one, other)
        return ((objective, quality) if self._standard.is_gated else (quality, objective)) > (0, 0)

    def beats(self, one: str, other: str) -> bool:
        objective = self._standard.criteria.objective
        found = [self._by(objective, one, other), self._by(Metric.MEMORY, one, other), self._by_quality(one, other)]
        found.append(_sign(1 - (self._rows[one].file_mb or 1) / (self._rows[other].file_mb or 1), SAME_SIZE))
        return min(found) >= 0 and max(found) > 0

    def _by(self, metric: Metric, one: str, other: str) -> int:
        gain = self._evidence.gain(one, other, metric)
        difference = gain.difference(self._standard.criteria.threshold) if gain else Difference.INCONCLUSIVE
        return {Difference.FASTER: 1, Difference.SLOWER: -1}.get(difference, 0)

    def _by_quality(self, one: str, other: str) -> int:
        """A row whose quality is unknown is worse than any whose quality is known."""
        own, theirs = self._rows[one].quality, self._rows[other].quality
        if own is None or theirs is None:
            return (own is not None) - (theirs is not None)
        lead = own - theirs if self._standard.more_is_better else theirs - own
        return _sign(lead, SAME_QUALITY * max(abs(own), abs(theirs)))


def _sign(lead: float, tie: float) -> int:
    if abs(lead) <= tie:
        return 0
    return 1 if lead > 0 else -1
