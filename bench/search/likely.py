"""The changes that are likeliest to gain for what the user asked. They come first, and a run names any left out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench.core.config import Config, Value
from bench.core.metric import START_TIMES, Metric, Sampling
from bench.core.result import Trial
from bench.core.variant import BUILT
from bench.search.layouts import Layout, layout_of
from bench.search.space import Space

# Beyond these, each of the hardware's suggestions is hardly likelier than any other layout.
LIKELY_LAYOUTS, LIKELY_REMEDIES = 3, 4

# An option that a change sets to its default is one that the change needs in order to have an effect.
FOR_MEMORY: list[Config] = [
    {"memory_arena": False},
    {"format": "external"},
    {"memory_pattern": False},
    {"memory_arena": False, "memory_pattern": False},
    {"disable_prepacking": True},
    {"memory_arena": True, "arena_shrinkage": True},
]
FOR_STARTING: list[Config] = [
    {"format": "external"},
    {"disable_prepacking": True},
    {"format": "ort"},
    {"format": "onnx", "graph_optimization": "disabled"},
    {"format": "optimized"},
]
FOR_SPEED: list[Config] = [{"spinning": False}, {"graph_optimization": "extended"}]
LIKELY: dict[Metric, list[Config]] = {
    Metric.MEMORY: FOR_MEMORY,
    Metric.DOWNLOAD: [{"rewrite": "slim"}],
    **dict.fromkeys(START_TIMES, FOR_STARTING),
}


class Change(NamedTuple):
    names: tuple[str, ...]
    """The options that it tries."""
    settings: Config

    def applied_to(self, config: Config, space: Space) -> Config:
        changed = config | self.settings
        return space.point(layout_of(changed), changed)

    def matters_to(self, config: Config, space: Space) -> bool:
        """Spinning, for one, means nothing to a configuration with a single thread."""
        return self.is_in(self.applied_to(config, space))

    def is_in(self, config: Config) -> bool:
        return all(config.get(name) == self.settings[name] for name in self.names)


def likely_changes(space: Space, wanted: Sequence[Metric]) -> list[Change]:
    """List those that the space allows. `wanted` starts with the objective."""
    found = [change for metric in wanted for change in _for_metric(space, metric)]
    if any(metric.sampling is not Sampling.ONCE for metric in wanted):
        found += [Change((name,), {name: value}) for name, value in space.remedies[:LIKELY_REMEDIES]]
    batches = space.named("max_batch") if space.planner.context.workload.batching else []
    for name in (*batches, *space.named("precision")):
        found += [Change((name,), {name: value}) for value in space.axes[name][1:2]]
    return [*{str(change): change for change in found}.values()]


def untried(space: Space, wanted: Sequence[Metric], trials: Sequence[Trial]) -> list[Change]:
    """Return the likely changes that can run here, and that no trial has."""
    own, starts = space.own_trials(trials), space.starts()
    plans, left = {trial.plan_key for trial in own}, []
    for change in likely_changes(space, wanted) if starts else ():
        if any(change.is_in(trial.config) for trial in own):
            continue
        candidate = space.candidate(change.applied_to(starts[0], space))
        if candidate and change.is_in(candidate.config) and candidate.plan.key not in plans:
            left.append(change)
    return left


def _for_metric(space: Space, metric: Metric) -> Iterator[Change]:
    if metric not in LIKELY:
        yield from map(_of_layout, space.suggested[:LIKELY_LAYOUTS])
    for settings in LIKELY.get(metric, FOR_SPEED) if space.provider.uses_ort_threads else ():
        yield from _of_settings(space, settings)
    # A provider's own options, such as its cache, say themselves what they help.
    for option in space.provider.own_options:
        is_listed = space.provider.uses_ort_threads and option.name == "format"
        if metric in option.helps and option.name in space.axes and not (is_listed or option.lossy):
            yield from (Change((option.name,), {option.name: value}) for value in space.axes[option.name][1:2])


def _of_layout(layout: Layout) -> Change:
    settings: dict[str, Value] = layout._asdict()
    names = [name for name, value in settings.items() if value != Layout._field_defaults[name]]
    return Change(tuple(names or ["intra_threads"]), settings)


def _of_settings(space: Space, settings: Config) -> Iterator[Change]:
    """Under `models` a change of the file is one for each model, and any other is made for all at once."""
    tried = [name for name, value in settings.items() if value != space.provider.options[name].default]
    if not tried:
        return  # This provider's defaults have it already.
    if tried[0] in BUILT:
        names = [name for name in space.named(tried[0]) if settings[tried[0]] in space.axes[name]]
        yield from (Change((name,), {name: settings[tried[0]]}) for name in names)
    elif all(settings[name] in space.axes.get(name, ()) for name in tried):
        yield Change(tuple(tried), settings)
