"""What a user asks of a race. Each constraint is met, missed or unsettled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from bench.core.metric import START_TIMES, Metric, Sampling
from bench.core.sample import MAX_UTILIZATION, Sample
from bench.race.evidence import Evidence
from bench.race.heat import Heat

# These rank behind any miss of a limit.
OVERLOADED, REJECTED = 1e6, 1e9


@dataclass(frozen=True)
class Criteria:
    objective: Metric
    threshold: float
    limits: Mapping[Metric, float] = field(default_factory=dict)
    comparisons: int = 1
    """How many races or verdicts share one chance of an error."""
    also_reported: tuple[Metric, ...] = ()
    """Figures that decide nothing, but must be measured."""

    @property
    def wanted(self) -> list[Metric]:
        return list(dict.fromkeys([self.objective, *self.limits]))

    @property
    def times_calls(self) -> bool:
        """Whether anything that is wanted comes from timing calls."""
        return any(metric.sampling is not Sampling.ONCE for metric in self.wanted)

    @property
    def times_startup(self) -> bool:
        return any(metric in START_TIMES for metric in self.wanted)

    @property
    def times_imports(self) -> bool:
        return bool({Metric.COLD_START, Metric.WARM_START} & {*self.wanted, *self.also_reported})

    @property
    def calls(self) -> int:
        """The number of calls that each candidate must make in long blocks, for the tails."""
        return max(metric.least_calls if metric.is_tail else 0 for metric in self.wanted)

    def for_race(self, number: int) -> Self:
        """Split the error rate over repeated races, counted from 1. The shares 1/2, 1/6, 1/12, ... stay under 1."""
        return replace(self, comparisons=self.comparisons * number * (number + 1))


class Shortfall(NamedTuple):
    text: str
    share: float
    """The share by which the unfavourable end of the interval misses the limit. Below 0 the constraint is met."""
    is_shown: bool
    """Whether it is missed, and not only unsettled."""


def miss(metric: Metric, value: float, limit: float) -> float:
    """Return the share by which the value misses the limit. Below 0 the limit is met."""
    return (limit / value if metric.higher_is_better else value / limit) - 1


def violation(heat: Heat, name: str, limits: Mapping[Metric, float]) -> float:
    """Return the largest miss of any limit, by the figures of one process."""
    if heat.samples[name].overloaded:
        return _overload(heat.samples[name])
    return max((miss(metric, heat.figures[name][metric], limit) for metric, limit in limits.items()), default=0.0)


def shortfalls(evidence: Evidence, name: str, limits: Mapping[Metric, float]) -> list[Shortfall]:
    """Give a Shortfall for each limit, or for a rate that is not held, and one for any other fault."""
    samples = evidence.samples(name)
    rejection = next((sample.rejection for sample in samples if sample.rejection), None)
    found = [Shortfall(rejection[1], REJECTED, True)] if rejection else []
    if overloads := [heat for heat in evidence.heats if heat.samples[name].overloaded]:
        text = f"it cannot sustain {evidence.candidate(name).workload.load.offered}"
        spared = evidence.slowdown_by_load(name, Metric.THROUGHPUT) * MAX_UTILIZATION
        is_shown = any(not heat.disturbed or heat.samples[name].utilization > spared for heat in overloads)
        if not is_shown:
            text += " under other load"
        return [Shortfall(text, max(map(_overload, samples)), is_shown), *found]
    return [*(_against_limit(evidence, name, metric, limit) for metric, limit in limits.items()), *found]


def _against_limit(evidence: Evidence, name: str, metric: Metric, limit: float) -> Shortfall:
    interval = evidence.figure(name, metric)
    if interval is None:
        return Shortfall(f"{metric.label} needs {metric.least_calls:,} calls, and had too few", 1.0, False)
    best, worst = (interval.high, interval.low) if metric.higher_is_better else (interval.low, interval.high)
    far, beyond = ("low", "under the minimum") if metric.higher_is_better else ("high", "over the limit")
    is_shown = 1 + miss(metric, best, limit) > evidence.slowdown_by_load(name, metric)
    if miss(metric, best, limit) > 0:
        text = f"{metric.label} is {metric.show(interval.value)}{'' if is_shown else ' under other load'}"
    else:
        text = f"{metric.label} may be as {far} as {metric.show(worst)}"
    return Shortfall(f"{text}, {beyond} of {metric.show(limit)}", miss(metric, worst, limit), is_shown)


def _overload(sample: Sample) -> float:
    return OVERLOADED + sample.utilization / MAX_UTILIZATION
