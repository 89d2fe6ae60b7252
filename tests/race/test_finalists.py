import pytest

from bench.core.metric import Metric
from bench.core.result import Trial
from bench.race.criteria import Criteria
from bench.race.ranking import choose_finalists, pareto_front

CRITERIA = Criteria(Metric.LATENCY_P50, 0.02)


def trials_of(*rows):
    return [
        Trial(
            number=n,
            config={"provider": "cpu"} | changes,
            changes=changes,
            plan_key="",
            runtime="",
            state="complete",
            ratio=ratio,
        )
        for n, (ratio, changes) in enumerate([(1.0, {}), *rows])
    ]


def test_a_lucky_leader_must_beat_its_simpler_self():
    trials = trials_of(
        (0.5, {"replicas": 2}), (0.43, {"replicas": 2, "memory_pattern": False}), (0.9, {"spinning": False})
    )
    assert [trial.number for trial in choose_finalists(trials, CRITERIA).needed] == [2, 1]


@pytest.mark.parametrize(("first", "second", "needed"), [(0.75, 0.756, [1, 2]), (0.75, 0.8, [1]), (0.95, 0.96, [1])])
def test_a_tie_well_ahead_of_the_baseline_is_left_to_the_race(first, second, needed):
    trials = trials_of((first, {"spinning": False}), (second, {"intra_threads": 1}))
    assert [trial.number for trial in choose_finalists(trials, CRITERIA).needed] == needed


def test_another_provider_races_its_own_defaults():
    trials = trials_of((0.8, {"provider": "x"}), (0.3, {"provider": "x", "x.graph": True}))
    assert [trial.number for trial in choose_finalists(trials, CRITERIA).needed] == [2, 1]


def test_the_front_keeps_every_trade_off():
    keys = ("latency_p50_ms", "throughput_per_s", "cpu_ms_per_request", "peak_memory_mb")
    figures = [(1, 10, 2, 50), (2, 10, 1, 50), (2, 10, 2, 50), (2, 20, 2, 99)]
    trials = [
        trial.model_copy(update={"metrics": dict(zip(keys, own, strict=True))})
        for trial, own in zip(trials_of(*[(1.0, {})] * 3), figures, strict=True)
    ]
    assert pareto_front(trials, paced=False) == [0, 1, 3]
    assert pareto_front(trials, paced=True) == [0, 1]
