import pytest

from bench.core.comparison import Comparison, Side
from bench.core.result import Interval
from bench.regression.bisection import narrow


def bisected(times, unsure=()):
    """`times` are those of releases 0, 1, ..., and None is one that does not load."""
    steps, asked = [], []

    def compare(old, new, share):
        asked.append(new)
        value, width = times[int(new)], 3 if new in unsure and share < 1 else 1.02
        ratio = value and Interval(value=value, low=value / width, high=value * width)
        sides = {"old": Side(label=old), "new": Side(label=new, error=None if value else "cannot load")}
        common = {"name": "", "verdict": "same", "basis": "race", "objective": "latency_p50", "threshold": 0.02}
        return Comparison(ratio=ratio, **sides, **common)

    return narrow([str(n) for n in range(len(times))], times[-1], compare, steps.append), steps, asked


@pytest.mark.parametrize("first_bad", range(1, 17))
def test_it_finds_any_release_in_a_few_steps(first_bad):
    span, steps, _ = bisected([1.0] * first_bad + [2.0] * (17 - first_bad))
    assert span == [str(first_bad - 1), str(first_bad)]
    assert len(steps) == 4


def test_a_release_that_does_not_load_is_skipped_and_named():
    span, steps, _ = bisected([1.0, 1.0, None, 2.0, 2.0])
    assert span == ["1", "2", "3"]
    assert (steps[0].outcome, steps[0].note) == ("skipped", "cannot load")


def test_a_step_that_settles_nothing_is_repeated():
    assert bisected([1.0, 2.0, 2.0], unsure=["1"])[::2] == (["0", "1"], ["1", "1"])


def test_a_small_change_on_the_way_does_not_mislead():
    assert bisected([1.0, 1.1, 1.1, 4.0, 4.0])[0] == ["2", "3"]
