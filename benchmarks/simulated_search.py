"""The search on a SIMULATED machine of 96 CPUs, with bench's sampler and with Optuna's."""

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import optuna
from optuna.samplers import BaseSampler

from bench.core.config import Config
from bench.core.metric import Metric
from bench.core.result import Verdict
from benchmarks.harness import run_targets
from benchmarks.peers.scores import regret_words
from benchmarks.simulated.loading import NO_REWRITES, LoadingSurface
from benchmarks.simulated.surface import Surface

OBJECTIVES = (Metric.LATENCY_P50, Metric.THROUGHPUT)
# The search was tuned on surfaces 0 to 29, so the figures come from others.
SEEDS = range(100, 130)


SAMPLERS: dict[str, Callable[[int], BaseSampler | None]] = {
    "bench": lambda seed: None,
    "tpe": lambda seed: optuna.samplers.TPESampler(seed=seed),
    "gp": lambda seed: optuna.samplers.GPSampler(seed=seed),
    "nsgaii": lambda seed: optuna.samplers.NSGAIISampler(population_size=10, seed=seed),
    "random": lambda seed: optuna.samplers.RandomSampler(seed=seed),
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


def _score(sampler: str, budget_s: float, objective: Metric, seed: int) -> Score:
    surface = Surface(seed)
    simulation = surface.simulation(objective)
    result, tried = simulation.tune(simulation.space(), budget_s, seed, lambda parameters: SAMPLERS[sampler](seed))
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


def scores(sampler: str, budget_s: float, seeds: Sequence[int] = SEEDS) -> list[Score]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(partial(_score, sampler, budget_s), *zip(*product(OBJECTIVES, seeds), strict=True)))


def words(found: list[Score]) -> str:
    return (
        f"{regret_words([score.regret for score in found])}; "
        f"{statistics.median(score.trials for score in found):.0f} trials, at most "
        f"{max(score.share for score in found):.2%} of the space; {sum(score.false_gain for score in found)} false "
        f"gains; {sum(score.held for score in found)} intervals hold"
    )


def near_the_best() -> tuple[bool, str]:
    """57 runs of 60 within 2% of the best, in five minutes of the simulated clock."""
    found = scores("bench", 300)
    near = sum(score.regret <= 0.02 and score.share <= 0.05 for score in found)
    sizes = " and ".join(f"{len(_whole(objective)):,}" for objective in OBJECTIVES)
    return near >= 0.95 * len(found), f"SIMULATED, {sizes} configurations: {words(found)}"


def _regret_of_loading(objective: Metric, seed: int) -> float:
    surface = LoadingSurface(seed)
    simulation = surface.simulation(objective)
    space = simulation.space(NO_REWRITES)
    best = simulation.tune(space, 60, seed)[0].best
    assert best
    # The options that are left out here do nothing on these surfaces.
    idle = {"spinning": (True,), "dynamic_block_base": (0,), "denormal_as_zero": (False,), "spin_duration_us": (0,)}
    least = min(surface.cost(config, objective) for config in simulation.space({**NO_REWRITES, **idle}))
    return surface.cost(best.config, objective) / least - 1


def loading() -> tuple[bool, str]:
    """For memory, start-up and cold start, 54 picks of 60 within 2% of the best, in a minute on two cores."""
    cases = [*product((Metric.MEMORY, Metric.STARTUP, Metric.COLD_START), SEEDS[:20])]
    with ProcessPoolExecutor() as pool:
        regrets = list(pool.map(_regret_of_loading, *zip(*cases, strict=True)))
    return sum(regret <= 0.02 for regret in regrets) >= 54, f"SIMULATED: {regret_words(regrets)}"


def samplers() -> tuple[bool, str]:
    """In a minute, no other sampler has a lower mean regret. The time that a sampler takes is not on the clock."""
    found = {name: scores(name, 60) for name in SAMPLERS}
    own, *others = (statistics.mean(score.regret for score in each) for each in found.values())
    return own <= min(others), "SIMULATED" + "".join(f"\n  {name}: {words(each)}" for name, each in found.items())


if __name__ == "__main__":
    run_targets(near_the_best, loading, samplers)
