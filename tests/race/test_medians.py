"""A median is that of all the calls, also where they have two speeds or a long tail. By seeded simulation."""

import numpy as np
import pytest

from bench.core.block import Block
from bench.core.interval import Interval
from bench.core.metric import Metric
from bench.core.provider import complete
from bench.core.sample import Sample
from bench.race.evidence import Evidence
from bench.race.heat import Heat
from bench.race.stats import allowing_for_drift
from benchmarks.simulated.runs import CPU, Simulation

CANDIDATE = Simulation(lambda config: 1.0).space().candidate(complete(CPU, {}))
P50 = Metric.LATENCY_P50


def two_speeds(rng, count):
    return np.where(rng.random(count) < 0.35, 14.0, 8.5) * rng.lognormal(0, 0.02, count)


def slow_in_spells(rng, count):
    return two_speeds(rng, 1) * rng.lognormal(0, 0.02, count)


def long_tail(rng, count):
    return 8 + rng.pareto(1.5, count)


def steady(rng, count):
    return 5.6 * rng.lognormal(0, 0.02, count)


def race(rng, old, new, drift=0.0, heats=10, rounds=8):
    """Each round has three calls of each side."""

    def heat():
        samples = {"old": Sample(CANDIDATE), "new": Sample(CANDIDATE)}
        for number, speed in enumerate(rng.lognormal(0, drift, rounds)):
            for sample, calls in zip(samples.values(), (old, new), strict=True):
                sample.blocks.append(Block(number, False, speed * calls(rng, 3), np.zeros(3, np.intp), 1.0, 1.0, 1.0))
        return Heat(samples)

    return Evidence([heat() for _ in range(heats)])


def pooled(evidence, name):
    return np.median([block.latency_ms for sample in evidence.samples(name) for block in sample.blocks])


@pytest.mark.parametrize("calls", [two_speeds, slow_in_spells, long_tail])
def test_both_figures_are_the_medians_of_their_own_calls_and_the_gain_holds_the_truth(calls):
    rng, held = np.random.default_rng(0), 0
    truth = np.median([calls(rng, 3) for _ in range(5000)]) / 5.6
    for evidence in (race(rng, calls, steady) for _ in range(20)):
        old, new = (evidence.figure(name, P50).value for name in ("old", "new"))
        assert (old, new) == pytest.approx((pooled(evidence, "old"), pooled(evidence, "new")), rel=0.015)
        gain = evidence.gain("new", "old", P50).measured
        assert gain.value == pytest.approx(old / new)
        held += gain.low <= truth <= gain.high
    assert held >= 19


def test_a_small_gain_shows_through_a_drift_ten_times_its_size():
    rng = np.random.default_rng(0)
    races = (race(rng, steady, lambda *each: steady(*each) / 1.03, drift=0.3) for _ in range(10))
    gains = [evidence.gain("new", "old", P50).measured for evidence in races]
    assert all(1 < gain.low < 1.03 < gain.high < 1.07 for gain in gains)


def test_a_process_s_own_figure_does_not_depend_on_its_rival():
    (heat,) = race(np.random.default_rng(0), two_speeds, steady, heats=1).heats
    assert heat.figures["new"][P50] == np.median([block.latency_ms for block in heat.samples["new"].blocks])


@pytest.mark.parametrize("ratio", [Interval(value=2, low=1.9, high=2.1), Interval(value=0.5, low=0.47, high=0.53)])
def test_drift_widens_a_ratio_and_never_turns_it_round(ratio):
    quiet, drifting = (allowing_for_drift(ratio, drift) for drift in (0.0, 0.15))
    assert drifting.low < 0.9 * ratio.low < quiet.low < ratio.low
    assert drifting.high > 1.1 * ratio.high > quiet.high > ratio.high
    assert not drifting.low < 1 < drifting.high


def test_a_huge_gain_is_widened_no_more_than_a_large_one():
    widened = allowing_for_drift(Interval(value=60, low=50, high=70), drift=1.0)
    assert 30 < widened.low < widened.high < 110
