from bench.core.metric import Metric
from bench.core.result import Trial
from bench.race.criteria import Criteria
from bench.race.ranking import choose_finalists, pareto_front, ranked
from bench.race.selection import plausible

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


def finalists(trials, was_raced, criteria=CRITERIA):
    return [trial.number for trial in choose_finalists(ranked(trials[1:]), trials[0], criteria, was_raced)]


def test_a_leader_that_was_not_raced_must_beat_its_simpler_self():
    trials = trials_of(
        (0.5, {"replicas": 2}), (0.43, {"replicas": 2, "memory_pattern": False}), (0.9, {"spinning": False})
    )
    assert (finalists(trials, False), finalists(trials, True)) == ([2, 1], [2])


def test_another_provider_races_its_own_defaults():
    trials = trials_of((0.8, {"provider": "x"}), (0.3, {"provider": "x", "x.graph": True}))
    assert finalists(trials, True) == [2, 1]


def test_a_leader_near_its_limit_is_confirmed_beside_one_that_is_safe():
    trials = trials_of((0.5, {"replicas": 2}), (0.6, {"spinning": False}), (0.7, {"intra_threads": 1}))
    trials = [trial.replace(violation=v) for trial, v in zip(trials, (0.5, -0.01, -0.05, -0.4), strict=True)]
    assert finalists(trials, True, Criteria(Metric.LATENCY_P50, 0.02, {Metric.MEMORY: 100})) == [1, 3]


def test_a_trial_that_one_slow_process_could_explain_is_plausible():
    trials = trials_of((0.5, {"a": 1}), (0.7, {"b": 1}), (0.8, {"c": 1}))
    assert [trial.number for trial in plausible(trials)] == [1, 2]


def test_the_front_keeps_every_trade_off():
    keys = ("latency_p50_ms", "throughput_per_s", "cpu_ms_per_request", "peak_memory_mb")
    figures = [(1, 10, 2, 50), (2, 10, 1, 50), (2, 10, 2, 50), (2, 20, 2, 99)]
    trials = [
        trial.model_copy(update={"metrics": dict(zip(keys, own, strict=True))})
        for trial, own in zip(trials_of(*[(1.0, {})] * 3), figures, strict=True)
    ]
    assert pareto_front(trials, paced=False) == [0, 1, 3]
    assert pareto_front(trials, paced=True) == [0, 1]
