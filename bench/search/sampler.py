"""bench's own Optuna sampler: what the hardware suggests, and then changes to the leader, likeliest gain first."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial

from bench.core.accuracy import SAFE_SHARE, Gate
from bench.core.config import Config
from bench.core.machine import count_cores
from bench.core.metric import Metric, Sampling
from bench.core.models import settings_of
from bench.core.result import Trial
from bench.core.variant import BUILT
from bench.race.ranking import ranked, simplest_near_best
from bench.search.layouts import layout_of
from bench.search.likely import LIKELY_LAYOUTS, LIKELY_REMEDIES, likely_changes, untried
from bench.search.parameters import Parameters
from bench.search.space import Space
from bench.search.surrogate import Surrogate

# Single changes come first, since they show whether each option helps. These are how far behind the
# leader one may be predicted to be, in log cost: to be tried at once, to be combined with others, and to be tried
# where time is short or a gain is clear already.
WORTH_TRYING, WORTH_COMBINING, WORTH_A_LOOK = 0.02, 0.1, 0.25
COMBINATIONS, MOST_COMBINED = 4, 4
MIN_GAIN_TO_RECOVER = 1.1
# The user attribute of an Optuna trial that holds bench's Trial.
RECORD = "record"


class Exhausted(Exception):
    """The sampler has nothing more to propose."""


@dataclass(frozen=True)
class Goal:
    wanted: Sequence[Metric]
    """The objective and the constrained figures."""
    threshold: float
    gate: Gate | None = None
    only_likely: Callable[[], bool] = lambda: False
    """Whether the time is better spent on racing than on changes that are predicted to lose."""


class HardwareSampler(BaseSampler):
    def __init__(self, space: Space, goal: Goal, is_new: Callable[[Config], bool]) -> None:
        """`is_new` says whether a Config can be run, and has a Plan that was not tried."""
        self._space, self._parameters, self._goal, self._is_new = space, Parameters(space), goal, is_new
        self._rng = random.Random()

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._parameters.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        trials = [each.user_attrs[RECORD] for each in study.get_trials(deepcopy=False) if RECORD in each.user_attrs]
        if (config := next(filter(self._is_new, self._configs(trials)), None)) is None:
            raise Exhausted
        return self._parameters.all_of(config)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return RandomSampler().sample_independent(study, trial, param_name, param_distribution)

    def _configs(self, trials: Sequence[Trial]) -> Iterator[Config]:
        space, starts = self._space, self._space.starts()
        leader = simplest_near_best(trials, self._goal.threshold)
        if self._goal.wanted[0].sampling is Sampling.ONCE:
            yield from self._likely_configs(trials, leader.config if leader else starts[-1])
        # A slow pattern hides what any option does, so the rest starts from the remedies that have gained.
        starts = [space.with_remedies_of(leader.config, start) for start in starts] if leader else starts
        yield from (space.moved(starts[-1], *remedy) for remedy in space.remedies[:LIKELY_REMEDIES])
        yield from self._first_configs(trials, leader, starts)
        if leader is None:
            # Nothing has worked yet. Where no single change fixes that, combinations will not either.
            yield from space.moves(starts[0])
            return
        centre = space.moved(leader.config, "replicas", leader.config["replicas"])
        yield from self._likely_configs(trials, centre)
        if space.planner.context.workload.needs_command:
            yield from self._serving_configs(trials, centre)
            # A server is slow to start, and the time is better spent on racing these than on the lesser options.
            if self._goal.only_likely():
                return
        helpful = {name for name, option in space.provider.options.items() if {*self._goal.wanted} & {*option.helps}}
        options = [option for option in space.provider.options.values() if option.model]
        own = {option.name: (option.plain_name, space.share_of(option.name)) for option in options}
        surrogate = Surrogate(trials, leader, helpful, count_cores(space.planner.context.machine.cpus), own)
        moves = sorted(space.moves(centre), key=surrogate.predict)
        yield from (config for config in space.reversions(centre) if layout_of(config) == layout_of(centre))
        yield from takewhile(lambda config: surrogate.predict(config) < WORTH_TRYING, moves)
        near = [*takewhile(lambda config: surrogate.predict(config) < WORTH_COMBINING, moves)]
        # Gains that are each too small to take the lead add up.
        helping = [move for move in near if surrogate.gained(move)]
        yield from (self._combined(centre, helping[:count]) for count in range(2, min(len(helping), MOST_COMBINED) + 1))
        yield from takewhile(lambda config: surrogate.predict(config) < WORTH_A_LOOK, moves)
        # Some options have an effect only beside another.
        for move in near:
            names = [name for name in move.keys() - centre.keys() if not space.provider.options[name].mends]
            yield from (space.moved(move, name, value) for name in sorted(names) for value in space.axes[name])
        if self._goal.only_likely():
            return
        yield from (self._combined(centre, self._rng.sample(near, min(len(near), 2))) for _ in range(COMBINATIONS))
        yield from moves
        yield from space.remainder(self._rng)

    def _likely_configs(self, trials: Sequence[Trial], centre: Config) -> Iterator[Config]:
        """Add each likely change to the leader, so that their gains add up."""
        space, wanted = self._space, self._goal.wanted
        yield from (change.applied_to(centre, space) for change in untried(space, wanted, trials))
        if wanted[0].sampling is Sampling.ONCE:
            # A peak or a start is set by its costliest part, so a change may show its gain only after another.
            again = [change for change in likely_changes(space, wanted) if not BUILT & change.settings.keys()]
            yield from (change.applied_to(centre, space) for change in again)

    def _serving_configs(self, trials: Sequence[Trial], centre: Config) -> Iterator[Config]:
        """Workers and batches decide a server's speed, and depend on each other."""
        space, start = self._space, self._space.starts()[0]
        layouts = [space.point(layout, centre) for layout in space.suggested[1:] or space.layouts]
        batches = [space.moved(centre, "max_batch", size) for size in space.axes["max_batch"]]
        waits = [space.moved(centre, "max_wait_us", wait) for wait in space.axes["max_wait_us"]]
        yield from (config for turn in zip_longest(layouts, batches, waits) for config in turn if config)
        yield from (change.applied_to(start, space) for change in untried(space, self._goal.wanted, trials))

    def _first_configs(self, trials: Sequence[Trial], leader: Trial | None, starts: list[Config]) -> Iterator[Config]:
        """Propose the threads that the hardware suggests, and then each precision with the best of those."""
        space, defaults = self._space, starts[0]
        # Variants are slow to build and to check, and can use up the time. So they start from the best plain options.
        plain = simplest_near_best((trial for trial in trials if not trial.accuracy), self._goal.threshold)
        base = space.with_remedies_of(starts[-1], plain.config) if plain else starts[-1]
        if leader and space.shares:
            base = leader.config
        precisions = [(name, value) for name in space.named("precision") for value in space.axes[name][1:]]
        if not space.shares:
            precisions = [item for item in precisions if all(item not in trial.config.items() for trial in trials)]
        lossy = [space.with_precision(base, name, value) for name, value in precisions]
        if space.planner.context.workload.is_bound_by_weights:
            yield from lossy
        # A slow request leaves few trials. So where ORT's defaults did about as well, they join the likeliest gain.
        ratios = [trial.ratio or math.inf for trial in ranked(trials) if trial.config == defaults]
        if leader and ratios and math.log(ratios[0] / (leader.ratio or 1.0)) < WORTH_COMBINING:
            yield from space.sharing_moves(defaults)[:1]
        yield from space.sharing_moves(base)
        layouts = [space.point(each, base if space.shares else defaults) for each in space.suggested[:LIKELY_LAYOUTS]]
        if not space.shares:
            yield from layouts
        # QOperator computes what QDQ does, and so would miss the same gate.
        yield from (config for config in lossy if "int8_qoperator" not in config.values())
        yield from self._accuracy_recoveries(trials)
        yield from lossy
        yield from layouts

    def _accuracy_recoveries(self, trials: Sequence[Trial]) -> Iterator[Config]:
        """Propose more accurate forms of the trials that beat every safe one but miss the gate, or barely pass it."""
        space, gate = self._space, self._goal.gate
        used = {t.number: gate.used(t.accuracy) for t in trials if t.accuracy and gate}
        safe = min((t.ratio for t in ranked(trials) if t.ratio and used.get(t.number, 0) <= SAFE_SHARE), default=1.0)
        unsafe = [trial for trial in trials if used.get(trial.number, 0) > SAFE_SHARE]
        fast = [trial for trial in unsafe if trial.ratio and trial.ratio * MIN_GAIN_TO_RECOVER < safe]
        recovering = [option for option in space.provider.options.values() if option.mends or option.remedies]
        # Options that change nothing but accuracy go first, and then the least damaged trial needs the fewest floats.
        for option in sorted(recovering, key=lambda option: (option.plain_name == "selective", not option.mends)):
            for trial in sorted(fast, key=lambda trial: used[trial.number]):
                model = trial.accuracy.model if trial.accuracy else None
                if option.model == model and not settings_of(model or "", trial.config).get("selective"):
                    values = [value for value in space.axes[option.name] if option.mends or value in option.remedies]
                    yield from (space.moved(trial.config, option.name, value) for value in values)

    def _combined(self, centre: Config, moves: Sequence[Config]) -> Config:
        """A variant takes long to build, so it is only tried on its own."""
        config = centre
        for move in moves:
            changes = {name: value for name, value in move.items() if centre.get(name) != value}
            if not changes.keys() & self._space.named(*BUILT):
                layout = layout_of(config if layout_of(move) == layout_of(centre) else move)
                config = self._space.point(layout, config | changes)
        return config
