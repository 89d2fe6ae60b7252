"""The arithmetic by which `benchmarks.peer_contest` scores the tools."""

import math

import pytest

from benchmarks.peers.ground_truth import Truth
from benchmarks.peers.scores import score
from benchmarks.peers.task import Answer, Point

BEST, SLOW = Point(1), Point(1, "extended")
COSTS = {Point(): 1.0, BEST: 0.8, SLOW: 1.1}
# The machine's speed changes from round to round and from heat to heat, for all alike.
TRUTH = Truth(
    {point: [math.log(cost) + heat, math.log(cost) - 1] for point, cost in COSTS.items()} for heat in range(3)
)


def test_a_true_claim_and_a_false_one():
    leaders = [(1.0, BEST), (2.0, SLOW), (3.0, BEST)]
    good = score(Answer("a", "defaults", BEST, 9.0, 1.25, (BEST, 1.2, 1.25, 1.3), leaders), TRUTH)
    assert (good.regret, good.near_after_s, good.kept, good.holds, good.agrees) == (0, 3, pytest.approx(1), True, True)
    bad = score(Answer("b", "defaults", SLOW, 9.0, 1.1, (SLOW, 1.05, 1.1, 1.15), leaders), TRUTH)
    assert (bad.regret, bad.kept) == pytest.approx((0.375, -1))
    assert (bad.near_after_s, bad.holds, bad.agrees) == (math.inf, False, False)
