"""Which Config to screen next. The choice depends only on the trials so far, and on chance."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile, zip_longest

from bench.core.accuracy import SAFE_SHARE, Gate
from bench.core.config import Config, Value
from bench.core.machine import count_cores
from bench.core.metric import Metric
from bench.core.plan import Plan
from bench.core.result import Trial, TrialState
from bench.core.variant import BUILT
from bench.execution.candidate import Candidate
from bench.machine.layouts import layout_of
from bench.race.ranking import rank, ranked, simplest_near_best
from bench.search.space import Space
from bench.search.surrogate import Surrogate

# A provider this far behind the best gets a smaller share of the time.
CONTENTION, TRAILING_SHARE = 1.15, 0.2
# Single changes come first, since they show whether an option has earned its place. Once none of them promises to come
# this near the leader, TPE combines options.
WORTH_TRYING = 0.02
SAMPLER_DRAWS, SAMPLER_REACH = 4, 3

WORTH_MENDING = 1.1


class Proposer:
    def __init__(
        self,
        spaces: Sequence[Space],
        sample: Callable[[Space], Config],
        wanted: Sequence[Metric],
        threshold: float,
        affordable: Callable[[Plan], bool] = lambda plan: True,
        gate: Gate | None = None,
    ) -> None:
        """`wanted` are the objective and the constrained figures."""
        self._open, self._sample, self._wanted, self._threshold = list(spaces), sample, set(wanted), threshold
        self._affordable, self._gate, self._rng = affordable, gate, random.Random()
        self._spent: set[tuple[tuple[str, Value], ...]] = set()
        """Configs that were tried or cannot run, which need not be planned again for each proposal."""

    def untouched(self, trials: Sequence[Trial]) -> list[Space]:
        return [space for space in self._open if not _own(space, trials)]

    def next(self, trials: Sequence[Trial]) -> tuple[Space, Candidate] | None:
        """None once every Plan of every space has been tried."""
        tried = {trial.plan_key for trial in trials}
        for space in sorted(self._open, key=lambda space: _time_used(space, trials)):
            for config in self._configs(space, _own(space, trials)):
                if (items := tuple(config.items())) in self._spent:
                    continue
                candidate = space.candidate(config)
                if not candidate or candidate.plan.key in tried:
                    self._spent.add(items)
                    continue
                if space.insists_on(config) or self._affordable(candidate.plan):
                    return space, candidate
            self._open.remove(space)
        return None

    def _configs(self, space: Space, trials: Sequence[Trial]) -> Iterator[Config]:
        starts = space.starts()
        if not starts:
            return
        yield from starts
        # Precision can gain more than any option, so it comes early. Mending takes long to build, so it comes after.
        yield from (space.moved(starts[-1], "precision", precision) for precision in space.axes["precision"])
        yield from self._mended(space, trials)
        yield from (space.point(layout, starts[0]) for layout in space.suggested[:3])
        leader = simplest_near_best(trials, self._threshold)
        if leader:
            centre = space.moved(leader.config, "replicas", leader.config["replicas"])
            surrogate = Surrogate(trials, leader, self._helpful(space), count_cores(space.planner.context.machine.cpus))
            moves = sorted(self._moves(space, centre), key=surrogate.predict)
            yield from (config for config in space.reversions(centre) if layout_of(config) == layout_of(centre))
            yield from takewhile(lambda config: surrogate.predict(config) < WORTH_TRYING, moves)
            yield from (self._drawn_near(space, centre, trials) for _ in range(SAMPLER_DRAWS))
            yield from moves
        else:
            # Nothing has worked yet. Where no single change mends that, combinations will not either.
            yield from self._moves(space, starts[0])
            if trials:
                return
        yield from space.remainder(self._rng)

    def _mended(self, space: Space, trials: Sequence[Trial]) -> Iterator[Config]:
        """For trials that beat every safe one but miss the gate, or only just pass it."""
        used = {t.number: self._gate.used(t.accuracy) for t in trials if t.accuracy and self._gate}
        safe = min((t.ratio for t in ranked(trials) if t.ratio and used.get(t.number, 0) <= SAFE_SHARE), default=1.0)
        fast = [t for t in trials if used.get(t.number, 0) > SAFE_SHARE and t.ratio and t.ratio * WORTH_MENDING < safe]
        menders = [name for name, option in space.provider.options.items() if option.mends]
        # Options that change nothing but accuracy go first, and then the least damaged trial needs the fewest floats.
        for name in sorted(menders, key=lambda name: name == "selective"):
            for trial in sorted(fast, key=lambda trial: used[trial.number]):
                if name in trial.config and not trial.config.get("selective"):
                    yield from (space.moved(trial.config, name, value) for value in space.axes[name])

    def _drawn_near(self, space: Space, centre: Config, trials: Sequence[Trial]) -> Config:
        """The sampler's values for a few options. With so few trials, a whole draw of its own is nearly random."""
        good = {item for trial in trials if trial.state is TrialState.COMPLETE for item in trial.config.items()}
        losers = {item for trial in trials for item in trial.config.items()} - good
        drawn = [item for item in self._sample(space).items() if item not in losers and item not in centre.items()]
        # A variant takes long to build, so it is made only for a change that is tried on its own.
        drawn = [(name, value) for name, value in drawn if name not in BUILT and not space.provider.options[name].mends]
        for name, value in self._rng.sample(drawn, min(len(drawn), SAMPLER_REACH)):
            centre = space.moved(centre, name, value)
        return centre

    def _moves(self, space: Space, centre: Config) -> list[Config]:
        """One change each: of an option, or of the layout."""
        names = [name for name in space.axes if not space.provider.options[name].mends]
        by_axis = [[space.moved(centre, name, value) for value in space.axes[name]] for name in names]
        return _in_turn([_in_turn(by_axis, centre), [space.point(layout, centre) for layout in space.layouts]], centre)

    def _helpful(self, space: Space) -> set[str]:
        return {name for name, option in space.provider.options.items() if self._wanted & set(option.helps)}


def _in_turn(lists: list[list[Config]], skipped: Config) -> list[Config]:
    without = [[config for config in configs if config != skipped] for configs in lists]
    return [config for turn in zip_longest(*without) for config in turn if config]


def _own(space: Space, trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.config["provider"] == space.provider.name]


def _time_used(space: Space, trials: Sequence[Trial]) -> float:
    own, everyone = _own(space, trials), ranked(trials)
    contends = False
    if best := ranked(own):
        (miss, cost), (least_miss, least_cost) = rank(best[0]), rank(everyone[0])
        contends = 1 + miss <= CONTENTION * (1 + least_miss) and (miss > 0 or cost <= CONTENTION * least_cost)
    return sum(trial.duration_s for trial in own) / (1.0 if contends else TRAILING_SHARE)
