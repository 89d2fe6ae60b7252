"""The real engine, on a simulated machine that drifts, has outliers and is disturbed."""

import statistics
from dataclasses import replace

import pytest

from bench.core.failure import Failure, WorkerFailure
from bench.core.metric import OBJECTIVES, Metric
from bench.race.constants import ALPHA
from bench.race.criteria import Criteria
from bench.race.questions import HasItMostOfTheSlowdown, IsItSlower, Question, WhatToDeploy
from bench.race.verdict import recommend
from benchmarks.simulated.executor import Noise, SimulatedExecutor
from benchmarks.simulated.runs import Simulation

ROUGH = Noise(process=0.03, outliers=0.05, call=0.1)
BETTER, NO_SPINNING = {"memory_arena": False}, {"spinning": False}


def machine(gain=1.0, objective=Metric.LATENCY_P50, **limits):
    criteria = Criteria(objective, 0.02, {Metric(name): limit for name, limit in limits.items()})
    return Simulation(lambda config: 2.0 if config["memory_arena"] else 2.0 / gain, criteria, ROUGH)


def tuned(simulation, finalists, seed, seconds=10):
    question = WhatToDeploy(simulation.criteria)
    return recommend(simulation.race([{}, *finalists], seconds, seed, question), simulation.criteria)


@pytest.mark.parametrize(("load", "loaded_heats"), [(0, 0), (0.25, 1), (0.5, 0.3), (1, 1)])
def test_of_equals_that_load_treats_unequally_none_is_called_better(load, loaded_heats):
    simulation = machine().under(load=load, loaded_heats=loaded_heats)
    results = [tuned(simulation, [NO_SPINNING, {"intra_threads": 1}], seed) for seed in range(40)]
    assert sum(result.verdict == "improved" for result in results) <= (0 if loaded_heats == 1 else 3)  # 1 is expected.
    if loaded_heats == 1:  # Without its margin, the load would have made a gain of nearly every run.
        assert sum(result.finalists[0].improvement.value > 1.1 for result in results) >= 35


def test_a_true_gain_is_recommended_under_load_and_a_clear_one_ends_the_race_early():
    simulation = machine(3).under(load=0.25, outliers=0)
    results = [tuned(simulation, [BETTER | NO_SPINNING], seed, seconds=120) for seed in range(10)]
    assert {(result.verdict, result.best.processes <= 12) for result in results} == {("improved", True)}


def test_intervals_hold_the_truth_although_a_race_stops_when_it_likes_what_it_sees():
    simulation = machine(1.06)
    question = IsItSlower(simulation.criteria)
    races = [simulation.under(outliers=0, process=0.01).race([{}, BETTER], 20, seed, question) for seed in range(60)]
    gains = [evidence.gain("1", "0", Metric.LATENCY_P50).measured for evidence in races]
    assert sum(gain.low <= 1.06 <= gain.high for gain in gains) >= 56
    assert len({len(evidence.heats) for evidence in races}) > 1


def test_all_the_looks_of_a_race_share_one_chance_of_an_error():
    looks = []

    class NeverSettled(IsItSlower):
        def is_settled(self, evidence):
            looks.append((len(evidence.heats), evidence.alpha))

    last = machine().race([{}, BETTER], 40, 0, NeverSettled(machine().criteria))
    assert [heats for heats, _ in looks] == [5, 10, 20]
    assert sum(alpha for _, alpha in looks) + last.alpha == pytest.approx(ALPHA)
    assert sum(1 / machine().criteria.for_race(number).comparisons for number in range(1, 1000)) < 1


OF_PAGES = (Metric.WARM_START, Metric.DOWNLOAD)


@pytest.mark.parametrize("metric", [metric for metric in OBJECTIVES if not metric.needs and metric not in OF_PAGES])
@pytest.mark.parametrize("seconds", [5, 60])
def test_a_ratio_is_that_of_the_two_figures_beside_it(metric, seconds):
    result = tuned(machine(1.1, metric).under(outliers=0.2), [BETTER, NO_SPINNING], 1, seconds)
    for finalist in result.finalists:
        ratio = result.baseline.metrics.of(metric).value / finalist.metrics.of(metric).value
        assert finalist.improvement.value == pytest.approx(1 / ratio if metric.higher_is_better else ratio)


def test_an_unsettled_constraint_gets_more_heats():
    heats = {limit: tuned(machine(latency_p50=limit), [], 0, 60).baseline for limit in (1, 2, 4)}
    assert [(len(each.unmet), len(each.unsettled)) for each in heats.values()] == [(1, 0), (0, 1), (0, 0)]
    assert heats[2].processes > 2 * max(heats[1].processes, heats[4].processes)


@pytest.mark.parametrize(("cost", "bad"), [(1.0, False), (1.1, False), (2.0, None), (4.0, True)])
def test_a_release_is_bad_where_it_has_most_of_the_slowdown(cost, bad):
    simulation = machine(1 / cost)
    question = HasItMostOfTheSlowdown(simulation.criteria.for_race(3), slowdown=4.0)
    assert question.answer(simulation.race([{}, BETTER], 20, 0, question)) is bad


def test_a_disturbed_heat_is_repeated_and_no_heat_is_lost():
    races = [machine().under(load=0.5, loaded_heats=0.2).race([{}], 0, seed) for seed in range(20)]
    assert {len(evidence.heats) for evidence in races if not evidence.disturbed} == {5}
    assert {len(evidence.all_heats) for evidence in races} == {5, 6, 7}


def test_a_candidate_that_fails_is_dropped_and_the_others_keep_their_heats(monkeypatch):
    failures = {2: Failure.KILLED, 4: Failure.KILLED}
    real, calls = SimulatedExecutor.heat, []

    def heat(executor, candidates, size):
        calls.append(len(candidates))
        if len(calls) in failures:
            raise WorkerFailure("killed", "2", kind=failures[len(calls)])
        return real(executor, candidates, size)

    monkeypatch.setattr(SimulatedExecutor, "heat", heat)
    evidence = machine().race([{}, BETTER, NO_SPINNING], 0, 0)
    assert (evidence.names, len(evidence.heats), calls) == (["0", "1"], 5, [3, 3, 3, 3, 2, 2, 2])
    assert evidence.failures == {"2": "killed"}


def test_heats_grow_where_the_noise_lies_within_a_process():
    def rounds(**noise):
        races = [machine().under(outliers=0, **noise).race([{}, BETTER], 40, seed) for seed in range(3)]
        return statistics.mean(heat.rounds for evidence in races for heat in evidence.heats[5:])

    assert rounds(process=0.001, block=0.05) > 1.5 * rounds(process=0.05, block=0.005)


@pytest.mark.parametrize("load_s", [0.02, 0.25])
def test_most_of_a_race_is_timed_calls_and_it_ends_in_time(load_s):
    evidence = replace(machine(), load_s=load_s).race([{}, BETTER], 20, 0)
    timed_s = sum(block.wall_s for heat in evidence.heats for own in heat.samples.values() for block in own.blocks)
    assert 0.6 * evidence.seconds < timed_s < evidence.seconds < 21.5


def test_a_race_that_can_no_longer_show_anything_ends():
    class Hopeless(Question):
        def is_futile(self, heats):
            return True

    assert len(machine().race([{}, BETTER], 60, 0, Hopeless()).heats) == 2
