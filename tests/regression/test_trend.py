"""Steps and creep, by seeded simulation."""

import numpy as np
import pytest

from bench.jobs.history_trend import find_trend


def trends(level, noise=0.02, repeats=100, memory=0.0):
    rng = np.random.default_rng(len(level))
    for _ in range(repeats):
        shocks = rng.normal(0, noise, len(level))
        for day in range(1, len(level)):
            shocks[day] += memory * shocks[day - 1]
        yield find_trend(np.asarray(level) * np.exp(shocks), np.full(len(level), noise), 0.02)


@pytest.mark.parametrize(("runs", "memory"), [(2, 0), (5, 0), (12, 0), (40, 0), (300, 0), (300, 0.5)])
def test_a_flat_series_rarely_shows_anything(runs, memory):
    assert sum(bool(trend.shifts or trend.creep) for trend in trends([1.0] * runs, memory=memory)) <= 7


@pytest.mark.parametrize(("before", "after"), [(2, 2), (10, 10), (50, 3), (20, 1)])
def test_a_step_is_found_where_it_is(before, after):
    found = [
        [(s.index, s.provisional) for s in t.shifts] for t in trends([1.0] * before + [1.2] * after) if not t.creep
    ]
    assert found.count([(before, after == 1)]) >= 90


def test_creep_is_not_cut_into_steps():
    found = list(trends(1.004 ** np.arange(60)))
    assert sum(bool(t.creep and not t.shifts and t.creep.low < 1.004**59 < t.creep.high) for t in found) >= 85


def test_a_step_is_told_from_the_creep_around_it():
    level = 1.003 ** np.arange(80) * np.where(np.arange(80) >= 50, 0.7, 1)
    assert sum(bool(t.creep and t.creep.value > 1 and [s.index for s in t.shifts] == [50]) for t in trends(level)) >= 90


@pytest.mark.parametrize(("height", "indices"), [(1.2, []), (5.0, [15, 16])])
def test_one_bad_day_is_no_change_but_one_bad_release_is(height, indices):
    level = [1.0] * 15 + [height] + [1.0] * 15
    assert sum([shift.index for shift in trend.shifts] == indices for trend in trends(level)) >= 90
