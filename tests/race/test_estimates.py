"""Costs from heats that hold different candidates, by seeded simulation."""

import numpy as np
import pytest

from bench.race.estimates import estimate

TRUTH = {"a": 0.0, "b": -0.03, "c": 0.1, "d": 0.02}
HEATS = ["abcd", "abcd", "abd", "ab"]


def estimated(seed, spreads, stated):
    rng = np.random.default_rng(seed)
    drifts = rng.normal(0, 0.3, len(HEATS))
    return estimate(
        [
            {name: (TRUTH[name] + drift + rng.normal(0, spreads[name]), stated**2) for name in names}
            for names, drift in zip(HEATS, drifts, strict=True)
        ]
    )


def test_drift_cancels_although_the_candidates_ran_at_different_times():
    found = estimated(0, dict.fromkeys(TRUTH, 0.0), 0.01)
    assert [found.cost(name) - found.cost("a") for name in TRUTH] == pytest.approx([*TRUTH.values()], abs=1e-9)


@pytest.mark.parametrize("spreads", [[0.01] * 4, [0.02] * 4, [0.01, 0.01, 0.01, 0.02]])
@pytest.mark.parametrize("name", ["b", "d"])
def test_the_bound_on_a_gain_holds_also_where_the_stated_errors_are_too_small(spreads, name):
    found = [estimated(seed, dict(zip(TRUTH, spreads, strict=True)), 0.01) for seed in range(300)]
    missed = sum(each.cost("a") - each.cost(name) + each.margin("a", name) < -TRUTH[name] for each in found)
    assert missed <= 0.075 * len(found)
    assert np.median([each.margin("a", name) for each in found]) < 2.5 * max(spreads)
