"""The real search and race, on simulated machines whose truth is known."""

import statistics

import pytest

from bench.core.metric import Metric
from benchmarks.simulated.executor import Noise, SimulatedExecutor
from benchmarks.simulated.runs import CPU, Simulation
from benchmarks.simulated.surface import SERVER, Surface


def flat(gain, **more):
    """Only `denormal_as_zero` matters."""
    return Simulation(lambda config: 10.0 / (gain if config["denormal_as_zero"] else 1), **more)


@pytest.mark.parametrize("load", [0, 0.25])
def test_of_equal_configurations_none_is_called_better(load):
    simulation = flat(1).under(load=load, outliers=0.05)
    assert "improved" not in {simulation.tune(simulation.space(), 30, seed)[0].verdict for seed in range(6)}


@pytest.mark.parametrize(("gain", "heats"), [(1.01, 1), (1.1, 2), (1.5, 1)])
def test_only_a_lead_that_matters_and_may_be_luck_is_screened_again(monkeypatch, gain, heats):
    screened, heat = [], SimulatedExecutor.heat

    def counted(executor, candidates, size, keep=None, *more):
        screened.extend(candidate.name for candidate in candidates if keep and candidate is not keep)
        return heat(executor, candidates, size, keep, *more)

    monkeypatch.setattr(SimulatedExecutor, "heat", counted)
    simulation = flat(gain, noise=Noise(process=0, block=0, drift=0), machine=SERVER)
    first = next(trial for trial in simulation.tune(simulation.space(), 90, 0)[1] if trial.config["denormal_as_zero"])
    assert (screened.count(f"trial {first.number}"), first.ratio) == (heats, pytest.approx(1 / gain))


def test_a_minute_finds_the_best_layout_of_a_large_machine():
    space, regrets = Surface(0).simulation(Metric.LATENCY_P50).space(), []
    for seed in range(5):
        surface = Surface(seed)
        best = min(surface.cost(space.point(layout, {})) for layout in space.layouts)
        regrets.append(surface.cost(surface.simulation(Metric.LATENCY_P50).tune(space, 60, seed)[0].best.config) / best)
    assert max(regrets) < 1.03


def test_a_candidate_whose_one_screening_was_unlucky_still_wins(monkeypatch):
    simulation, heat = flat(1.1, noise=Noise(process=0.005, block=0.005)), SimulatedExecutor.heat

    def unlucky(executor, candidates, size, keep=None, *more):
        executor.latency_ms = (
            (lambda config: 10.0 * (1.14 if config["denormal_as_zero"] else 1)) if keep else simulation.latency_ms
        )
        return heat(executor, candidates, size, keep, *more)

    monkeypatch.setattr(SimulatedExecutor, "heat", unlucky)
    limits = {name: (option.default,) for name, option in CPU.options.items()}
    limits |= dict.fromkeys(("denormal_as_zero", "memory_arena", "memory_pattern"), (False, True))
    result, trials = simulation.tune(simulation.space(limits), 60, 0)
    assert all(trial.ratio > 1.1 for trial in trials if trial.config["denormal_as_zero"])
    assert (result.verdict, result.best.changes) == ("improved", {"denormal_as_zero": True})


def test_a_disturbed_screening_is_repeated_and_one_that_stays_disturbed_counts_for_less():
    def errors(**load):
        simulation = flat(1, noise=Noise(process=0.005, block=0.005)).under(**load)
        trials = simulation.tune(simulation.space(), 30, 1)[1]
        return next(trial for trial in trials if trial.changes == {"intra_threads": 1})

    assert errors(load=0.5).error > 5 * errors().error


def test_headroom_bounds_the_gain_that_was_left_and_is_small_on_a_quiet_machine():
    simulation = flat(1.015, noise=Noise(process=0.005, block=0.02))
    results = [simulation.tune(simulation.space(), 60, seed)[0] for seed in range(10)]
    kept = [result for result in results if not result.best.changes]
    assert len(kept) >= 7
    assert sum(result.headroom < 1.015 for result in kept) <= 1
    assert statistics.median(result.headroom for result in kept) < 1.05


@pytest.mark.parametrize(("budget_s", "gain", "share"), [(20, 1, 1.1), (20, 3, 1.1), (60, 1, 1.1), (3600, 3, 0.06)])
def test_a_run_keeps_to_its_budget_and_a_clear_gain_does_not_need_it(monkeypatch, budget_s, gain, share):
    tuners, made = [], Simulation.tuner
    monkeypatch.setattr(Simulation, "tuner", lambda *arguments: tuners.append(made(*arguments)) or tuners[-1])
    result, _ = flat(gain).tune(flat(gain).space(), budget_s, 0)
    assert (result.verdict == "improved") == (gain == 3)
    assert tuners[0].budget.spent_s < share * budget_s
