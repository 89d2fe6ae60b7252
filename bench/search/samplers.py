"""The samplers that `sampler:` can name."""

import copy
import importlib.util
import math
import re
import warnings
from collections.abc import Callable
from itertools import count

import optuna
from optuna.samplers import BaseSampler

from bench.core.errors import BenchError, suggest
from bench.search.parameters import Parameters

OWN = "bench"
# Those that are not samplers by themselves are left out.
OPTUNAS = {
    name.removesuffix("Sampler").lower(): name
    for name in optuna.samplers.__all__
    if name.endswith("Sampler") and not name.startswith(("Base", "Partial"))
}
NEEDS = {"gp": "torch", "cmaes": "cmaes"}
# Optuna lists a grid's points when it is made.
MOST_GRID_POINTS = 1_000_000

MakeSampler = Callable[[Parameters], BaseSampler | None]
"""It makes the sampler for one provider's space, where None stands for bench's own."""


def by_name(typed: str) -> MakeSampler:
    """Look a sampler up by its name. Raises ValueError with the reason."""
    name = re.sub(r"[-_ ]|sampler$", "", typed.strip().lower())
    if name == OWN:
        return lambda parameters: None
    if name not in OPTUNAS:
        raise ValueError(f"there is no sampler '{typed}'. {suggest(name, [OWN, *OPTUNAS])}")
    if name in NEEDS and not importlib.util.find_spec(NEEDS[name]):
        raise ValueError(f"Optuna's {OPTUNAS[name]} needs the package {NEEDS[name]}. Install it.")

    def with_defaults(parameters: Parameters) -> BaseSampler:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler: BaseSampler = getattr(optuna.samplers, OPTUNAS[name])()
        return sampler

    return _grid if name == "grid" else with_defaults


def of_instance(sampler: BaseSampler) -> MakeSampler:
    """Give the instance to the first provider and copies to the others, since a sampler may remember its study."""
    unused, made = copy.deepcopy(sampler), count()
    return lambda parameters: copy.deepcopy(unused) if next(made) else sampler


def _grid(parameters: Parameters) -> BaseSampler:
    if (points := math.prod(map(len, parameters.choices.values()))) > MOST_GRID_POINTS:
        message = f"sampler: the grid has {points:,} points. Limit more options under `search`, or use `random`."
        raise BenchError("bad_scenario", message)
    return optuna.samplers.GridSampler(parameters.choices)
