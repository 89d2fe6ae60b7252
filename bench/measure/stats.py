"""Intervals over processes. Calls within a process are not independent evidence, so nothing here counts calls."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from bench.core.result import Difference, Interval
from bench.measure.sample import Floats

ALPHA = 0.05
MIN_PAIRS = 5
# Now and then a process is an outlier. Trimming pays from about ten of them, and costs too much with five.
TRIM_FROM = 10


def log_interval(logs: Sequence[float], comparisons: int = 1) -> Interval:
    """A 95% interval for exp of their mean: Student's, or Yuen's 20% trimmed one, with Bonferroni's correction."""
    ordered = np.sort(logs)
    count = len(ordered)
    cut = count // 5 if count >= TRIM_FROM else 0
    kept = ordered[cut : count - cut]
    winsorized = np.clip(ordered, kept[0], kept[-1])
    error = math.sqrt((count - 1) * winsorized.var(ddof=1) / (len(kept) * (len(kept) - 1)))
    margin = float(stdtrit(len(kept) - 1, 1 - ALPHA / 2 / comparisons)) * error
    centre = float(kept.mean())
    return Interval(value=math.exp(centre), low=math.exp(centre - margin), high=math.exp(centre + margin))


def quantile_interval(processes: Sequence[Floats], quantile: float) -> Interval:
    """A quantile of all the calls, with Woodruff's interval for clustered samples.

    The share of calls beyond the estimate differs between processes. Its interval, taken on the logit scale because the
    share is small, is mapped back through the pooled calls. That is too narrow where a few slow processes make the
    tail, so it is widened to the spread of the processes' own quantiles.
    """
    pooled = np.concatenate(processes)
    value = float(np.quantile(pooled, quantile))
    tail, count = 1 - quantile, len(processes)
    beyond = np.array([np.sum(calls > value) for calls in processes])
    residuals = beyond - beyond.sum() / len(pooled) * np.array([len(calls) for calls in processes])
    variance = max(count / (count - 1) * np.sum(residuals**2) / len(pooled) ** 2, quantile * tail / len(pooled))
    margin = float(stdtrit(count - 1, 1 - ALPHA / 2)) * math.sqrt(variance) / (quantile * tail)
    low, high = (1 / (1 + tail / quantile * math.exp(shift)) for shift in (margin, -margin))
    own = log_interval([math.log(np.quantile(calls, quantile)) for calls in processes if len(calls)])
    return Interval(
        value=value,
        low=min(float(np.quantile(pooled, low)), value * own.low / own.value),
        high=max(float(np.quantile(pooled, high)), value * own.high / own.value),
    )


def classify(improvement: Interval, threshold: float) -> Difference:
    """`improvement` is above 1 where the new side is better."""
    margin = 1 + threshold
    if improvement.low > 1 and improvement.value > margin:
        return Difference.FASTER
    if improvement.high < 1 and improvement.value < 1 / margin:
        return Difference.SLOWER
    if 1 / margin <= improvement.low and improvement.high <= margin:
        return Difference.SAME
    return Difference.INCONCLUSIVE


def effort_to_settle(improvement: Interval, threshold: float) -> float:
    """How many times as many pairs would show the gain or rule it out, if the estimate stays where it is."""
    estimate, edge = math.log(improvement.value), math.log1p(threshold)
    # An estimate just under the threshold would need endless pairs, but it will not stay exactly there.
    room = estimate if estimate > edge else max(edge - estimate, edge / 2)
    return max(1.5, ((math.log(improvement.high) - estimate) / room) ** 2)
