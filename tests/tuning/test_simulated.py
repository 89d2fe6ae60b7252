"""The real search and race, on simulated machines whose truth is known."""

import pytest

from bench.core.metric import Metric
from benchmarks.simulated.executor import Noise, SimulatedExecutor
from benchmarks.simulated.runs import Simulation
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
