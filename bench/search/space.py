"""One provider's search space on this machine: a list of layouts, and an axis for each other option."""

import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product, zip_longest

from bench.core.candidate import Candidate
from bench.core.config import SHARED, Config, Option, Value
from bench.core.machine import count_cores
from bench.core.options import MARKS
from bench.core.provider import complete, is_kept_from_baseline
from bench.core.result import Trial
from bench.core.variant import FORMAT_OPTIONS, GRAPH_OPTIONS, PRECISION_OPTIONS
from bench.search import layouts
from bench.search.layouts import Layout, layout_of
from bench.search.planner import Planner
from bench.search.requested import Limits

MOST_LISTED = 5000
# How long a batcher may wait for more calls.
WAITS_US = (1000, 4000)


class Space:
    def __init__(
        self,
        planner: Planner,
        limits: Limits,
        baseline: Config,
        max_replicas: int,
        lossy: Collection[str | None],
        shares: Mapping[str, float] | None = None,
    ) -> None:
        """`lossy` are the models that may lose precision, where None stands for all. `shares` are of their time."""
        self.planner, self.provider, self.shares = planner, planner.provider, shares or {}
        self._limits, self._baseline, self._max_replicas = limits, baseline, max_replicas
        self._own_baseline = baseline if baseline["provider"] == self.provider.name else {}
        machine = planner.context.machine
        suggested = layouts.suggested(machine, max_replicas)
        deployed = [layout_of(baseline)] if self._own_baseline else []
        self.layouts = self._limited([*layouts.sensible(machine, max_replicas), *deployed])
        if not self.provider.computes_on_cpu:
            self.layouts = self.layouts[:1]
        self.suggested = [layout for layout in suggested if layout in self.layouts]
        self.axes = self._axes(lossy)
        """The first value of each is the one to start from."""
        refused = [name for name, values in limits.items() if not values]
        self.conflict = f"the provider does not accept this value of `{refused[0]}`" if refused else None
        """This says why the first Config that could not be planned was refused."""
        if not self.layouts:
            self.conflict = self.conflict or "no thread and replica placement within `search` fits this machine"

    def __iter__(self) -> Iterator[Config]:
        for values in product(*self.axes.values()):
            yield from (self.point(layout, dict(zip(self.axes, values, strict=True))) for layout in self.layouts)

    def remainder(self, rng: random.Random) -> Iterator[Config]:
        """Yield every Config, or random ones where there are too many to go through for each trial."""
        if math.prod(map(len, self.axes.values())) * len(self.layouts) <= MOST_LISTED:
            yield from self
            return
        for _ in range(MOST_LISTED // 10):
            yield self.point(rng.choice(self.layouts), {name: rng.choice(axis) for name, axis in self.axes.items()})

    def point(self, layout: Layout, settings: Mapping[str, Value]) -> Config:
        """Return the Config of this space with these settings, as far as it has them."""
        values = {name: settings[name] if settings.get(name) in axis else axis[0] for name, axis in self.axes.items()}
        return complete(self.provider, values | layout._asdict())

    def starts(self) -> list[Config]:
        """Return the provider's defaults and the baseline, each moved into the space."""
        if not self.layouts or not all(self.axes.values()):
            return []
        points = [self.point(self.layouts[0], {})]
        if self._own_baseline:
            points.append(self.point(self._nearest(layout_of(self._baseline), self.layouts), self._baseline))
        return points

    def moved(self, config: Config, name: str, value: Value) -> Config:
        """Change one option, and with it as little else as the space allows."""
        layout = layout_of(config)
        if name not in Layout._fields:
            return self.point(layout, config | {name: value})
        having = [other for other in self.layouts if getattr(other, name) == value]
        return self.point(self._nearest(layout, having or self.layouts), config)

    def with_precision(self, config: Config, name: str, value: Value) -> Config:
        """Where int8 sums can saturate it starts with 7-bit weights, which lose far less than that does."""
        reduce_range = name.replace("precision", "reduce_range")
        return self.point(layout_of(config), config | {name: value, reduce_range: True})

    def reversions(self, config: Config) -> list[Config]:
        """Return the Config without each of its changes in turn."""
        names = [name for name in self.changes(config) if name != "provider"]
        return [self.reverted(config, name) for name in names]

    def reverted(self, config: Config, name: str) -> Config:
        return self.moved(config, name, self.usual(name))

    def is_requested(self, config: Config) -> bool:
        """Whether the user named all that the Config changes in the model. A repair is as likely to gain."""
        built = (*GRAPH_OPTIONS, PRECISION_OPTIONS[0], FORMAT_OPTIONS[0])
        own = self.named(*(option.name for option in built if option.name != "repair"))
        defaults = {name: self.provider.options[name].default for name in own}
        return all(name in self._limits for name, default in defaults.items() if config.get(name, default) != default)

    def named(self, *plain_names: str) -> list[str]:
        """Return the axes of these options, each model's own included."""
        return [name for name in self.axes if self.provider.options[name].plain_name in plain_names]

    def share_of(self, name: str) -> float:
        """Return the share of the time that this option can change."""
        model = self.provider.options[name].model
        return min(0.99, self.shares.get(model, 0.0)) if model else 1.0

    @cached_property
    def remedies(self) -> list[tuple[str, Value]]:
        return [(name, value) for name, value in self.planner.remedies() if value in self.axes.get(name, ())]

    def with_remedies_of(self, other: Config, config: Config) -> Config:
        taken = {name: value for name, value in self.remedies if other.get(name) == value}
        return self.point(layout_of(config), config | taken) if taken else config

    def sharing_moves(self, centre: Config) -> list[Config]:
        """Return the changes that keep the idle threads of one session from slowing the next."""
        moves = {"force_spinning_stop": True, "global_thread_pool": True, "spinning": False, "shared_arena": True}
        return [self.moved(centre, name, value) for name, value in moves.items()] if self.shares else []

    @cached_property
    def listed(self) -> dict[tuple[str, Value], Candidate]:
        """Map each value that the user lists to the candidate nearest to the start in which it has an effect."""
        found, starts = {}, self.starts()[:1]
        bases = [*starts, *(move for start in starts for move in self.moves(start))]
        lists = [[(name, value) for value in values] for name, values in self._limits.items() if values[1:]]
        for name, value in (item for turn in zip_longest(*lists) for item in turn if item):
            configs = (config for base in bases if (config := self.moved(base, name, value)).get(name) == value)
            if candidate := next(filter(None, map(self.candidate, configs)), None):
                found[name, value] = candidate
        return found

    def own_trials(self, trials: Sequence[Trial]) -> list[Trial]:
        return [trial for trial in trials if trial.config["provider"] == self.provider.name]

    def untried(self, trials: Sequence[Trial]) -> dict[tuple[str, Value], Candidate]:
        """Return the listed values that none of these trials has."""
        own = self.own_trials(trials)
        items, plans = {item for trial in own for item in trial.config.items()}, {trial.plan_key for trial in own}
        return {item: each for item, each in self.listed.items() if item not in items and each.plan.key not in plans}

    def moves(self, centre: Config) -> list[Config]:
        """Return the neighbours of `centre`, each with one option or the layout changed."""
        names = [name for name in self.axes if not self.provider.options[name].mends or name in self._limits]
        by_axis = [[self.moved(centre, name, value) for value in self.axes[name]] for name in names]
        by_layout = [self.point(layout, centre) for layout in self.layouts]
        return _interleaved([_interleaved(by_axis, centre), by_layout], centre)

    def crossed(self, config: Config, others: Sequence[Config]) -> list[Config]:
        """Return the Config with the layout of each of the others, or with one of their options."""
        found = []
        for other in (other for other in others if other["provider"] == config["provider"]):
            found.append(self.point(layout_of(other), config))
            changes = self.changes(other)
            found += [self.moved(config, name, value) for name, value in changes.items() if name in self.axes]
        return [*{tuple(each.items()): each for each in found if each != config}.values()]

    def is_limited(self, *names: str) -> bool:
        return any(name in self._limits for name in names)

    def changes(self, config: Config) -> Config:
        options = self.provider.options
        undone = {name: SHARED for name in self._own_baseline.keys() - config.keys() if options[name].model}
        return {name: value for name, value in (config | undone).items() if value != self.usual(name)}

    def candidate(self, config: Config) -> Candidate | None:
        """Plan the Config, or return None where it cannot be run here."""
        try:
            return Candidate("", self.planner.plan(config), self.planner.context.workload, config, self.changes(config))
        except ValueError as error:
            self.conflict = self.conflict or str(error)
            return None

    def usual(self, name: str) -> Value:
        """Return the baseline's value of an option."""
        return self._baseline[name] if name in self._baseline else self.provider.options[name].default

    def _axes(self, lossy: Collection[str | None]) -> dict[str, tuple[Value, ...]]:
        """Return the axes that all models share, and then each model's own, the costliest model first."""
        context = self.planner.context
        waits = WAITS_US if context.workload.batching else ()
        choices = {"max_batch": context.workload.batch_sizes, "max_wait_us": waits, **self.planner.choices()}
        axes = {}
        for option in sorted(self.provider.options.values(), key=lambda option: -self.share_of(option.name)):
            name, plain = option.name, option.plain_name
            if name in Layout._fields:
                continue
            start = self._start_of(option)
            values = [start, *choices.get(name, ()), self._own_baseline.get(name, option.default)]
            # What the user says of all models, no one of them departs from.
            if option.model and plain in self._limits and plain != "provider":
                values = [option.default]
            if plain in MARKS and MARKS[plain] not in context.runtime.config_keys:
                values = [option.default]
            if name in self._limits:
                values = sorted(self._limits[name], key=lambda value: value != start)
            may_lose = None in lossy or option.model in lossy
            axes[name] = tuple(v for v in dict.fromkeys(values) if may_lose or v == start or not option.is_lossy(v))
        return axes

    def _start_of(self, option: Option) -> Value:
        """Return the option's default, except that a provider's precision starts as the baseline has it."""
        baseline = self._own_baseline
        own, shared = baseline.get(option.name, option.default), baseline.get(option.plain_name)
        if is_kept_from_baseline(option, own, baseline):
            return own
        is_exception = is_kept_from_baseline(self.provider.options.get(option.plain_name, option), shared, baseline)
        return own if is_exception else option.default

    def _limited(self, sensible: Sequence[Layout]) -> list[Layout]:
        """Return the layouts within the user's limits, and then the others with the user's values put in."""
        limits = {name: self._limits[name] for name in Layout._fields if name in self._limits}
        combinations = [dict(zip(limits, values, strict=True)) for values in product(*limits.values())]
        within = [layout for layout in sensible if all(getattr(layout, n) in values for n, values in limits.items())]
        derived = [layout_of(layout._asdict() | values) for layout in sensible for values in combinations]
        return [layout for layout in dict.fromkeys([*within, *derived]) if self._fits(layout)]

    def _fits(self, layout: Layout) -> bool:
        machine = self.planner.context.machine
        try:
            threads, _ = layouts.place(layout, machine)
        except ValueError:
            return False
        if machine.restricted and not threads:
            return False  # ORT's default pool would leave the mask.
        busy_threads = layout.replicas * (threads or count_cores(machine.cpus))
        crowded = busy_threads > max(len(machine.allowed), self._max_replicas)
        return layout.replicas == 1 or not crowded or {"replicas", "intra_threads"} <= self._limits.keys()

    @staticmethod
    def _nearest(layout: Layout, among: Sequence[Layout]) -> Layout:
        return min(among, key=lambda other: sum(a != b for a, b in zip(layout, other, strict=True)))


def _interleaved(lists: list[list[Config]], skipped: Config) -> list[Config]:
    without = [[config for config in configs if config != skipped] for configs in lists]
    return [config for turn in zip_longest(*without) for config in turn if config]
