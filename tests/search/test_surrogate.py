import pytest

from bench.core.provider import complete
from bench.core.result import Trial
from bench.search.surrogate import Surrogate
from tests.search.test_space import CPU


def config(**changes):
    return complete(CPU, changes)


def surrogate(*outcomes, helpful=()):
    """Each outcome is a ratio, or None for a failure, and the changes. The last is the leader."""
    trials = [
        Trial(
            number=number,
            state="complete" if ratio else "failed",
            ratio=ratio,
            config=config(**changes),
            changes=changes,
            plan_key="",
            runtime="",
        )
        for number, (ratio, changes) in enumerate(outcomes)
    ]
    return Surrogate(trials, trials[-1], helpful, cores=48)


def test_a_change_that_lost_or_failed_beside_an_earlier_leader_comes_after_the_untried():
    lead = {"denormal_as_zero": True}
    found = surrogate(
        (1.0, {}), (1.5, {"spinning": False}), (None, {"format": "ort"}), (0.9, lead), helpful=["memory_pattern"]
    )
    moves = [{"memory_pattern": False}, {"memory_arena": False}, {"spinning": False}, {"format": "ort"}]
    predicted = [found.predict(config(**lead, **move)) for move in moves]
    assert predicted[0] < predicted[1] < 0 < predicted[2] < predicted[3]


def test_layouts_near_good_ones_come_before_those_between_bad_ones():
    pinned = [(cost, {"intra_threads": n, "affinity": "cores"}) for n, cost in {1: 4, 3: 1.6, 24: 0.8, 8: 0.7}.items()]
    found = surrogate((1.0, {}), *pinned)
    predicted = {n: found.predict(config(intra_threads=n, affinity="cores")) for n in (1, 2, 16)}
    assert predicted[16] < 0 < predicted[2] < predicted[1] == pytest.approx(1, abs=0.1)
