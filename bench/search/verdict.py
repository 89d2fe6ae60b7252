"""From confirmed figures to the answer."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from bench.core.result import Difference, Interval, Measured, Result, Verdict
from bench.measure.stats import classify

Versus = Callable[[Measured, Measured], Interval | None]
"""The improvement of one over another, or None where either was overloaded."""

NO_CHANGE = Interval(value=1.0, low=1.0, high=1.0)
# The ends of an interval that are this far apart do not say what a gain is worth.
VAGUE = 1.5


def decide(baseline: Measured, finalists: Sequence[Measured], versus: Versus, threshold: float) -> Result:
    feasible = [finalist for finalist in finalists if not finalist.unmet]
    winners = feasible if baseline.unmet else [f for f in feasible if f.difference is Difference.FASTER]
    result = partial(Result, baseline=baseline, finalists=tuple(finalists))
    if winners:
        best = _simplest_unbeaten(winners, versus, threshold)
        verdict = Verdict.MEETS_CONSTRAINTS if baseline.unmet else Verdict.IMPROVED
        return result(verdict=verdict, best=best, improvement=best.improvement)
    if baseline.unmet:
        nearest = min([baseline, *finalists], key=lambda measured: measured.violation)
        return result(verdict=Verdict.INFEASIBLE, best=None, nearest=nearest, improvement=None)
    verdict = Verdict.INCONCLUSIVE if unsettled(finalists, threshold) else Verdict.KEEP_BASELINE
    return result(verdict=verdict, best=baseline, improvement=NO_CHANGE)


def doubted(result: Result, only_slow: Callable[[Measured], bool]) -> Result:
    """Of a disturbed race. `only_slow` tells those whose every miss is one of time, which load can cause."""
    blamed = {
        Verdict.INFEASIBLE: [result.baseline, *result.finalists],
        Verdict.MEETS_CONSTRAINTS: [result.baseline],
        Verdict.KEEP_BASELINE: [f for f in result.finalists if f.swayed or f.difference is Difference.FASTER],
    }
    if not any(measured.unmet and only_slow(measured) for measured in blamed.get(result.verdict, ())):
        return result
    unsure = {"verdict": Verdict.INCONCLUSIVE, "best": result.baseline, "nearest": None, "improvement": NO_CHANGE}
    return result.model_copy(update=unsure)


def unsettled(finalists: Sequence[Measured], threshold: float) -> list[Measured]:
    """Those that may be better than the baseline by more than the threshold."""
    return [f for f in finalists if not f.unmet and f.improvement and (f.swayed or f.improvement.high > 1 + threshold)]


def may_be_beaten(result: Result, threshold: float) -> bool:
    """Whether a finalist seems better than the winner by more than the threshold, which the race could not show."""
    won = result.improvement.value if result.improvement and result.verdict is Verdict.IMPROVED else math.inf
    return any(f.improvement and f.improvement.value > won * (1 + threshold) for f in result.finalists if not f.unmet)


def is_vague(result: Result) -> bool:
    gain = result.improvement
    return gain is not None and result.verdict is Verdict.IMPROVED and gain.high > VAGUE * gain.low


def _simplest_unbeaten(winners: Sequence[Measured], versus: Versus, threshold: float) -> Measured:
    """More options are recommended only where they are shown to be better than fewer."""
    first, *others = sorted(winners, key=lambda measured: len(measured.changes))
    for other in others:
        gain = versus(other, first)
        as_simple = len(other.changes) == len(first.changes)
        if gain and (gain.value > 1 if as_simple else classify(gain, threshold) is Difference.FASTER):
            first = other
    return first
