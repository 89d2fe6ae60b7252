"""The search on a SIMULATED machine of 96 CPUs, as it is and with one part changed at a time."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest.mock import patch

from bench.core.config import Config
from bench.core.metric import Metric
from bench.core.result import Trial, Verdict
from bench.machine import layouts
from bench.race import constants
from bench.search import proposals
from bench.search.space import Space
from benchmarks.harness import run_targets
from benchmarks.peers.scores import regret_words
from benchmarks.simulated.surface import Surface

OBJECTIVES = (Metric.LATENCY_P50, Metric.THROUGHPUT)
# The search was tuned on surfaces 0 to 29, so the figures come from others.
SEEDS = range(100, 130)


def _sampler_alone(self: Any, space: Space, trials: Sequence[Trial]) -> Iterator[Config]:
    """As Optuna does by default: ten at random, and then TPE."""
    if len(trials) >= 10:
        yield from (self._sample(space) for _ in range(4))
    yield from space.remainder(self._rng)


WAYS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "TPE alone": lambda: patch.object(proposals.Proposer, "_configs", _sampler_alone),
    "random": lambda: patch.object(proposals.Proposer, "_configs", lambda own, s, _: s.remainder(own._rng)),
    "no TPE": lambda: patch.object(proposals, "SAMPLER_DRAWS", 0),
    "no seeds from the hardware": lambda: patch.object(layouts, "suggested", lambda *_: [layouts.Layout()]),
    "no early stop": lambda: patch.object(constants, "CLEAR_LOSS", float("inf")),
    "no second look at a leader": lambda: patch.object(constants, "MOST_SCREENINGS", 1),
}


@dataclass(frozen=True)
class Score:
    regret: float
    trials: int
    share: float
    false_gain: bool
    held: bool


@cache
def _whole(objective: Metric) -> list[Config]:
    return list({tuple(config.items()): config for config in Surface(0).simulation(objective).space()}.values())


@cache
def _least_cost(objective: Metric, seed: int) -> float:
    surface = Surface(seed)
    return min(surface.cost(config) for config in _whole(objective))


def _score(objective: Metric, seed: int, space: Space, budget_s: float) -> Score:
    surface = Surface(seed)
    result, tried = surface.simulation(objective).tune(space, budget_s, seed)
    trials = len(tried)
    assert result.best
    shown = result.best if result.verdict is Verdict.IMPROVED else result.finalists[0]
    gain, stated = surface.cost(result.baseline.config) / surface.cost(shown.config), shown.improvement
    return Score(
        regret=surface.cost(result.best.config) / _least_cost(objective, seed) - 1,
        trials=trials,
        share=trials / len(_whole(objective)),
        false_gain=result.verdict is Verdict.IMPROVED and gain <= 1,
        held=bool(stated and stated.low <= gain <= stated.high),
    )


def scores(budget_s: float, way: Callable[[], AbstractContextManager[object]] = nullcontext) -> list[Score]:
    for objective in OBJECTIVES:
        _whole(objective)
    with way():
        spaces = {objective: Surface(0).simulation(objective).space() for objective in OBJECTIVES}
        return [_score(objective, seed, spaces[objective], budget_s) for objective in OBJECTIVES for seed in SEEDS]


def words(found: list[Score]) -> str:
    return (
        f"{regret_words([score.regret for score in found])}; "
        f"{statistics.median(score.trials for score in found):.0f} trials, at most "
        f"{max(score.share for score in found):.2%} of the space; {sum(score.false_gain for score in found)} false "
        f"gains; {sum(score.held for score in found)} intervals hold"
    )


def near_the_best() -> tuple[bool, str]:
    """Nine runs in ten within 2% of the best, in five minutes of the simulated clock."""
    found = scores(300)
    near = sum(score.regret <= 0.02 and score.share <= 0.05 for score in found)
    sizes = " and ".join(f"{len(_whole(objective)):,}" for objective in OBJECTIVES)
    return near >= 0.9 * len(found), f"SIMULATED, {sizes} configurations: {words(found)}"


def other_ways() -> tuple[bool, str]:
    """In a minute, no other way has a mean regret that is lower by half a point."""
    found = {name: scores(60, way) for name, way in ({"as it is": nullcontext} | WAYS).items()}
    own, *others = (statistics.mean(score.regret for score in each) for each in found.values())
    return own <= min(others) + 0.005, "SIMULATED" + "".join(f"\n  {n}: {words(each)}" for n, each in found.items())


if __name__ == "__main__":
    run_targets(near_the_best, other_ways)
