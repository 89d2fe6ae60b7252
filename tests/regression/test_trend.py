"""Steps and creep, by seeded simulation."""

import numpy as np
import pytest

from bench.jobs.history_trend import find_trend


def trends(level, noise=0.02, repeats=100, memory=0.0, explained=()):
    rng = np.random.default_rng(len(level))
    for _ in range(repeats):
        shocks = rng.normal(0, noise, len(level))
        for day in range(1, len(level)):
            shocks[day] += memory * shocks[day - 1]
        yield find_trend(np.asarray(level) * np.exp(shocks), np.full(len(level), noise), 0.02, explained)


@pytest.mark.parametrize(("runs", "memory"), [(2, 0), (5, 0), (12, 0), (40, 0), (300, 0), (300, 0.5)])
def test_a_flat_series_rarely_shows_anything(runs, memory):
    assert sum(bool(trend.shifts or trend.creep) for trend in trends([1.0] * runs, memory=memory)) <= 7


@pytest.mark.parametrize(("before", "after"), [(3, 3), (4, 4), (10, 10), (50, 3), (10, 2)])
def test_a_step_of_a_tenth_is_found_where_it_is(before, after):
    found = [[s.index for s in t.shifts] for t in trends([1.0] * before + [1.1] * after, 0.01, 50) if not t.creep]
    assert found.count([before]) >= 45


NOISY_DAYS = {
    "wide": lambda rng, runs: rng.normal(0, 0.2, runs),
    "bad days": lambda rng, runs: rng.normal(0, 0.02, runs) + (rng.random(runs) < 0.2) * rng.uniform(0.15, 0.7, runs),
    "two speeds": lambda rng, runs: rng.normal(0, 0.04, runs) + (rng.random(runs) < 0.4) * 0.45,
}


@pytest.mark.parametrize("days", NOISY_DAYS)
def test_noisy_days_raise_few_alarms_however_precise_each_run_is(days):
    rng, lengths = np.random.default_rng(0), [4, 6, 8, 12, 20] * 40
    found = [find_trend(np.exp(NOISY_DAYS[days](rng, runs)), np.full(runs, 0.01), 0.02) for runs in lengths]
    assert sum(bool(trend.shifts or trend.creep) for trend in found) <= 0.05 * len(found)


def test_days_that_disagree_are_the_spread_and_are_not_dropped():
    trend = find_trend(np.array([1.69, 1.58, 1.14, 1.96, 1.06, 1.18]), np.full(6, 0.01), 0.02)
    assert (trend.shifts, trend.creep, trend.outliers) == ((), None, ())


def test_creep_is_not_cut_into_steps():
    found = list(trends(1.004 ** np.arange(60)))
    assert sum(bool(t.creep and not t.shifts and t.creep.low < 1.004**59 < t.creep.high) for t in found) >= 85


def test_a_step_is_told_from_the_creep_around_it():
    level = 1.003 ** np.arange(80) * np.where(np.arange(80) >= 50, 0.7, 1)
    assert sum(bool(t.creep and t.creep.value > 1 and [s.index for s in t.shifts] == [50]) for t in trends(level)) >= 90


@pytest.mark.parametrize(
    ("level", "explained", "shifts", "outliers"),
    [
        ([1.0] * 15 + [1.3] + [1.0] * 15, (), [], (15,)),
        ([1.0] * 15 + [1.3] + [1.0] * 15, (15, 16), [(15, True), (16, False)], ()),
        ([1.0] * 15 + [1.3], (), [], (15,)),
        ([1.0] * 15 + [1.3], (15,), [(15, True)], ()),
        ([1.0] * 15 + [3.0], (), [(15, True)], ()),
    ],
)
def test_one_run_is_a_bad_day_unless_a_change_explains_it_or_the_newest_is_far_off(level, explained, shifts, outliers):
    found = trends(level, repeats=20, explained=explained)
    assert [([(s.index, s.provisional) for s in t.shifts], t.outliers) for t in found].count((shifts, outliers)) >= 17


def test_two_runs_that_are_too_few_for_a_step_are_named():
    found = find_trend(np.array([1, 1.01, 0.99, 1, 1.9, 1.91]), np.full(6, 0.015), 0.02)
    assert (found.shifts, found.outliers) == ((), (4, 5))
    assert found.level[-1] == pytest.approx(1, abs=0.01)
