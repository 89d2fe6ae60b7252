"""The rates at which `capacity` races, with its races SIMULATED."""

from types import SimpleNamespace

import pytest

from bench.core.metric import Metric
from bench.core.result import CapacityStep
from bench.jobs.capacity import _RateSearch
from bench.race.criteria import Criteria
from benchmarks.simulated.runs import Simulation


@pytest.mark.parametrize("probed", [60, 100, 140])
def test_the_rate_is_closed_in_from_both_sides_whatever_the_probes_found(monkeypatch, probed):
    """The machine holds 100 requests a second."""
    tuner = Simulation(lambda config: 5.0, Criteria(Metric.LATENCY_P50, 0.02, {Metric.LATENCY_P50: 20})).tuner(600, 0)
    leader = SimpleNamespace(number=0, held_per_s=probed)
    search = _RateSearch(tuner, SimpleNamespace(with_baseline=lambda trials: [tuner.baseline]))

    def race(_tuner, _leader, rate):
        ms = 20 * rate / 100
        search._steps.append(CapacityStep(trial=0, rate_per_s=rate, latency_ms=ms, held=ms <= 20, confirmed=True))
        return SimpleNamespace(best=ms <= 20, nearest=SimpleNamespace(overloaded=False, violation=ms / 20 - 1))

    monkeypatch.setattr(search, "_leader", lambda: leader)
    monkeypatch.setattr(search, "_race", race)
    held = search._race_at_rates()[1]
    assert 94 <= held <= 100 < search._lowest_failure(held, leader) <= 107
