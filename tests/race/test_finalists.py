from types import SimpleNamespace

from bench.core.metric import Metric
from bench.core.provider import complete
from bench.core.quality import Quality
from bench.core.result import Trial
from bench.jobs.tuning.confirmation import race_finalists, size_for
from bench.jobs.tuning.trials import Trials
from bench.race.criteria import Criteria
from bench.race.ranking import choose_finalists, pareto_front, ranked
from bench.race.selection import plausible
from benchmarks.simulated.runs import CPU, Simulation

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


def test_a_rewritten_file_must_beat_the_one_that_it_was_made_from():
    trials = trials_of((0.46, {"precision": "int8_dynamic"}), (0.44, {"precision": "int8_dynamic", "format": "ort"}))
    assert finalists(trials, True) == [2, 1]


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


def test_a_finalist_that_fails_the_full_check_cannot_win_however_fast_it_is():
    simulation = Simulation(lambda config: 10.0 if config["memory_arena"] else 3.0)
    space, tuner = simulation.space(), simulation.tuner(60, 0)
    trials = Trials(tuner)
    _, fast = (trials.screen(space.candidate(complete(CPU, own))) for own in ({}, {"memory_arena": False}))
    passed = Quality(outputs=("y",), against="the original's", samples=1, extent="1 sample", worst="they are equal")
    tuner.executor.check = SimpleNamespace(
        check=lambda candidate: passed.replace(problem="'y' differs") if candidate.changes else passed
    )
    result = race_finalists(tuner, trials, [fast], size_for(tuner, trials, [fast], 20))
    assert (result.verdict, result.best.changes, result.finalists[0].unmet) == ("keep_baseline", {}, ("'y' differs",))
