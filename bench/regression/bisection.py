"""Find the first bad release, given a way to compare any two."""

import math
from collections.abc import Callable, Sequence

from bench.core.comparison import Comparison, Step
from bench.core.result import Difference

Compare = Callable[[str, str, float], Comparison]
"""Takes the old and the new release, and the share of the budget to spend."""

# A large regression shows in a short race, so each step starts small. It is repeated while it settles nothing.
SHARES = (0.3, 1.0, 2.0)


def settled(compare: Compare, old: str, new: str) -> Comparison:
    for share in SHARES[1:]:
        comparison = compare(old, new, share)
        if comparison.verdict is not Difference.INCONCLUSIVE or comparison.ratio is None:
            break
    return comparison


def narrow(releases: Sequence[str], slowdown: float, compare: Compare, on_step: Callable[[Step], None]) -> list[str]:
    """`releases` run from the good one to the bad one. Returns the last good, any that were skipped, and the first bad.

    A release is bad where it has more than half of the slowdown, so that a small change on the way does not mislead.
    """
    low, high, skipped = 0, len(releases) - 1, set()
    while left := [index for index in range(low + 1, high) if index not in skipped]:
        middle = min(left, key=lambda index: abs(2 * index - low - high))
        step = _judge(releases[0], releases[middle], math.sqrt(slowdown), compare)
        on_step(step)
        if step.outcome == "skipped":
            skipped.add(middle)
        else:
            low, high = (middle, high) if step.outcome == "good" else (low, middle)
    return list(releases[low : high + 1])


def _judge(good: str, release: str, halfway: float, compare: Compare) -> Step:
    for share in SHARES:
        comparison = compare(good, release, share)
        ratio = comparison.ratio
        if ratio is None:
            return Step(version=release, outcome="skipped", note=comparison.new.error or comparison.old.error)
        if not ratio.low <= halfway <= ratio.high:
            return Step(version=release, outcome="bad" if ratio.low > halfway else "good", ratio=ratio)
    return Step(version=release, outcome="skipped", ratio=ratio, note="It stayed between good and bad in every race.")
