"""Intervals over processes. Calls within a process are not independent evidence, so nothing here counts calls."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from bench.core.block import Floats
from bench.core.interval import Interval
from bench.core.result import Difference
from bench.race.constants import (
    ALPHA,
    DRIFT_SHARE,
    LARGEST_DRIFTING_GAIN,
    LEAST_DRIFT_SHARE,
    MOST_DRIFT_SHARE,
    PRECISE_SHARE,
    VAGUE,
)

MOST_JACKKNIFE_GROUPS = 20


def log_interval(logs: Sequence[float] | Floats, alpha: float = ALPHA) -> Interval:
    """Student's interval for exp of their mean."""
    return around(math.exp(np.mean(logs)), _margin(logs, alpha))


def around(value: float, log_margin: float) -> Interval:
    log_margin = min(log_margin, 100.0)
    return Interval(value=value, low=value / math.exp(log_margin), high=value * math.exp(log_margin))


def moved_to(value: float, interval: Interval) -> Interval:
    """Give another estimate of the same thing the interval's margins, and keep all that the interval held."""
    shift = value / interval.value
    return Interval(value=value, low=interval.low * min(1.0, shift), high=interval.high * max(1.0, shift))


def allowing_for_drift(ratio: Interval, drift: float) -> Interval:
    """Widen a ratio for a machine whose speed was seen to move by this standard deviation.

    Such a machine changes how large a difference is, and seldom which side is ahead. So the ends move by a share of the
    difference, and an interval that leaves out 1 still does.
    """
    if ratio.value < 1:
        return allowing_for_drift(ratio.inverse(), drift).inverse()
    share = min(MOST_DRIFT_SHARE, LEAST_DRIFT_SHARE + DRIFT_SHARE * drift)
    below, above = (min(max(1.0, end), LARGEST_DRIFTING_GAIN) ** share for end in (ratio.low, ratio.value))
    return ratio.replace(low=ratio.low / below, high=ratio.high * above)


def quantile_interval(processes: Sequence[Floats], quantile: float, alpha: float = ALPHA) -> Interval:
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
    margin = min(100.0, float(stdtrit(count - 1, 1 - alpha / 2)) * math.sqrt(variance) / (quantile * tail))
    low, high = np.quantile(pooled, [1 / (1 + tail / quantile * math.exp(shift)) for shift in (margin, -margin)])
    own = around(value, _margin([math.log(np.quantile(calls, quantile)) for calls in processes if len(calls)], alpha))
    return Interval(value=value, low=min(float(low), own.low), high=max(float(high), own.high))


def quantile_ratio(these: Sequence[Floats], those: Sequence[Floats], quantile: float, alpha: float) -> Interval:
    """The ratio of two such quantiles, from the processes of the same heats.

    Its interval is a jackknife's over the heats. That is erratic where few calls lie in the tail, so it too is widened
    to the spread of the heats' own ratios.
    """

    def log_ratio(heats: Sequence[int]) -> float:
        one, other = (np.quantile(np.concatenate([side[n] for n in heats]), quantile) for side in (these, those))
        return math.log(one / other)

    every, groups = range(len(these)), min(len(these), MOST_JACKKNIFE_GROUPS)
    left_out = [(groups - 1) * log_ratio([n for n in every if n % groups != group]) for group in range(groups)]
    margin = max(_margin(left_out, alpha), _margin([log_ratio([n]) for n in every], alpha))
    return around(math.exp(log_ratio(every)), margin)


def _margin(values: Sequence[float] | Floats, alpha: float) -> float:
    return float(stdtrit(len(values) - 1, 1 - alpha / 2) * np.std(values, ddof=1) / math.sqrt(len(values)))


def classify(gain: Interval, threshold: float) -> Difference:
    """`gain` is above 1 where the new side is better."""
    edge = 1 + threshold
    if gain.low > 1 and gain.value > edge:
        return Difference.FASTER
    if gain.high < 1 and gain.value < 1 / edge:
        return Difference.SLOWER
    return Difference.SAME if 1 / edge <= gain.low and gain.high <= edge else Difference.INCONCLUSIVE


def is_precise(ratio: Interval, threshold: float) -> bool:
    """Whether it says well enough how large a difference is that more heats would tell a user nothing."""
    wanted = min(PRECISE_SHARE * abs(math.log(ratio.value)), math.log(VAGUE))
    return math.log(ratio.high / ratio.low) <= max(wanted, 2 * math.log1p(threshold))


def effort_to_settle(gain: Interval, threshold: float) -> float:
    """How many times as many heats would show the gain or rule it out, if the estimate stays where it is."""
    estimate, edge = math.log(gain.value), math.log1p(threshold)
    # An estimate just under the threshold would need endless heats, but it will not stay exactly there.
    room = estimate if estimate > edge else max(edge - estimate, edge / 2)
    return max(1.5, ((math.log(gain.high) - estimate) / room) ** 2)
