"""The real search and race, on a simulated machine whose truth is known."""

import statistics

from bench.core.objective import Objective
from bench.search import screen
from benchmarks.simulated.replay import replay, space_for, true_cost
from benchmarks.simulated.surface import Surface

LATENCY = Objective.LATENCY_P50


class Flat(Surface):
    def latency_ms(self, config):
        return 10.0


def test_of_equal_configurations_none_is_called_better_and_a_second_look_dims_the_lucky(monkeypatch):
    def runs():
        return [replay(Flat(0), space_for(LATENCY), LATENCY, 30, seed) for seed in range(8)]

    def luck(done):
        return statistics.mean(1 - min(trial.ratio for trial in each.trials) for each in done)

    done = runs()
    assert "improved" not in {each.result.verdict for each in done}
    monkeypatch.setattr(screen, "MOST_LOOKS", 1)
    assert luck(done) < 0.8 * luck(runs())


def test_a_minute_finds_the_best_layout_of_a_large_machine():
    space, regrets = space_for(LATENCY), []
    for seed in range(5):
        surface = Surface(seed)
        best = min(true_cost(surface, space.point(layout, {})) for layout in space.layouts)
        regrets.append(true_cost(surface, replay(surface, space, LATENCY, 60, seed).result.best.config) / best)
    assert max(regrets) < 1.03
