"""Error rates, by seeded simulation. A pair's log-ratio is noise of 2%, with an outlier now and then."""

import math

import numpy as np
import pytest

from bench.core.interval import Interval
from bench.core.result import Difference
from bench.race.stats import classify, effort_to_settle, log_interval, quantile_interval, quantile_ratio

REPEATS = 2000


def pairs(rng, count, gain=1.0, noise=0.02):
    return math.log(gain) + rng.normal(0, noise, count) * np.where(rng.random(count) < 0.08, 5, 1)


def share(outcomes):
    return sum(outcomes) / REPEATS


@pytest.mark.parametrize("count", [5, 8, 10, 12, 30])
def test_intervals_hold_the_truth(count):
    rng = np.random.default_rng(count)
    intervals = [log_interval(pairs(rng, count, 1.3)) for _ in range(REPEATS)]
    assert 0.93 <= share(i.low <= 1.3 <= i.high for i in intervals) <= 0.98


@pytest.mark.parametrize("count", [5, 12])
def test_the_best_of_three_equals_is_rarely_a_gain(count):
    rng = np.random.default_rng(1)

    def any_gain():
        baseline = pairs(rng, count, noise=0.05)
        gains = [log_interval(baseline - pairs(rng, count, noise=0.05), alpha=0.05 / 3) for _ in range(3)]
        return any(classify(gain, 0.02) is Difference.FASTER for gain in gains)

    assert share(any_gain() for _ in range(REPEATS)) <= 0.03


def test_a_real_difference_is_found_and_never_called_the_same():
    rng = np.random.default_rng(2)
    verdicts = [classify(log_interval(pairs(rng, 10, 1 / 1.05)), 0.02) for _ in range(REPEATS)]
    assert share(v is Difference.SLOWER for v in verdicts) >= 0.85
    assert not {Difference.SAME, Difference.FASTER} & set(verdicts)


@pytest.mark.parametrize(
    ("low", "value", "high", "verdict"),
    [
        (1.001, 1.01, 1.019, "same"),
        (1.001, 1.015, 1.03, "inconclusive"),
        (0.99, 1.1, 1.2, "inconclusive"),
        (1.001, 1.03, 1.06, "faster"),
        (0.9, 0.95, 0.999, "slower"),
    ],
)
def test_a_difference_needs_both_the_interval_and_the_threshold(low, value, high, verdict):
    assert classify(Interval(value=value, low=low, high=high), 0.02) == verdict


def test_the_effort_that_is_named_usually_settles_it():
    rng, settled = np.random.default_rng(3), []
    while len(settled) < 300:
        first = log_interval(pairs(rng, 8, 1.06, noise=0.06))
        if classify(first, 0.02) is Difference.INCONCLUSIVE:
            again = log_interval(pairs(rng, math.ceil(8 * effort_to_settle(first, 0.02)), 1.06, noise=0.06))
            settled.append(classify(again, 0.02) is not Difference.INCONCLUSIVE)
    assert np.mean(settled) >= 0.8


def test_a_tail_interval_allows_for_processes_that_differ():
    rng = np.random.default_rng(4)
    truth = math.exp(2.3263 * math.hypot(0.3, 0.1))

    def holds():
        interval = quantile_interval([rng.lognormal(rng.normal(0, 0.1), 0.3, 200) for _ in range(8)], 0.99)
        return interval.low <= truth <= interval.high

    assert share(holds() for _ in range(REPEATS)) >= 0.92


@pytest.mark.parametrize("count", [5, 12, 30])
def test_the_interval_of_a_ratio_of_tails_holds_the_truth(count):
    """The new side has the same median, but stalls in 2% of its calls."""
    rng = np.random.default_rng(count)

    def calls(size, stalls):
        return rng.lognormal(rng.normal(0, 0.1), 0.2, size) * np.where(rng.random(size) < stalls, 3, 1)

    old, new = (np.quantile(np.concatenate([calls(500, s) for _ in range(4000)]), 0.99) for s in (0, 0.02))
    sides = [[[calls(1250 // count, stalls) for _ in range(count)] for stalls in (0.02, 0)] for _ in range(200)]
    assert np.mean([(i := quantile_ratio(*both, 0.99, 0.05)).low <= new / old <= i.high for both in sides]) >= 0.9
