"""The real search and race, on a simulated machine whose truth is known."""

import pytest

from bench.core.objective import Objective
from benchmarks.simulated import replay as simulation
from benchmarks.simulated.replay import SimulatedTrack, replay, space_for, true_cost
from benchmarks.simulated.surface import Surface

LATENCY = Objective.LATENCY_P50


class Flat(Surface):
    """Only `denormal_as_zero` matters."""

    def __init__(self, gain):
        super().__init__(0)
        self.gain = gain

    def latency_ms(self, config):
        return 10.0 / (self.gain if config["denormal_as_zero"] else 1)


def test_of_equal_configurations_none_is_called_better():
    space = space_for(LATENCY)
    assert "improved" not in {replay(Flat(1), space, LATENCY, 30, seed).result.verdict for seed in range(8)}


@pytest.mark.parametrize(("gain", "heats"), [(1.01, 1), (1.1, 2), (1.5, 1)])
def test_only_a_lead_that_matters_and_may_be_luck_is_screened_again(monkeypatch, gain, heats):
    for noise in ("PROCESS_NOISE", "BLOCK_NOISE", "DRIFT"):
        monkeypatch.setattr(simulation, noise, 0)
    screened, heat = [], SimulatedTrack.heat

    def counted(track, entrants, design, keep=None, hopeless=None):
        screened.extend(entrant.name for entrant in entrants if keep and entrant is not keep)
        return heat(track, entrants, design, keep, hopeless)

    monkeypatch.setattr(SimulatedTrack, "heat", counted)
    trials = replay(Flat(gain), space_for(LATENCY), LATENCY, 90, 0).trials
    first = next(trial for trial in trials if trial.config["denormal_as_zero"])
    assert (screened.count(f"trial {first.number}"), first.ratio) == (heats, pytest.approx(1 / gain))


def test_a_minute_finds_the_best_layout_of_a_large_machine():
    space, regrets = space_for(LATENCY), []
    for seed in range(5):
        surface = Surface(seed)
        best = min(true_cost(surface, space.point(layout, {})) for layout in space.layouts)
        regrets.append(true_cost(surface, replay(surface, space, LATENCY, 60, seed).result.best.config) / best)
    assert max(regrets) < 1.03
