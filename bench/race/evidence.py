"""What a race measured. Every figure and every ratio that bench reports comes from here.

A median or a tail is a quantile of the calls of all processes, and any other figure is the geometric mean of the
processes' values. A ratio is always that of two such figures, however many heats there are.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from bench.core.block import Block, Floats, count_requests
from bench.core.candidate import Candidate
from bench.core.interval import Interval
from bench.core.metric import TOKEN_TIMES, Metric, Sampling
from bench.core.result import Difference, LateChunks, Metrics, RequestTime
from bench.core.sample import Sample
from bench.race import stats
from bench.race.constants import ALPHA, LEAST_HEATS, QUIET_SHARE
from bench.race.generator import Slowdown, generator_cores, slowdown_by_generator
from bench.race.heat import Heat, is_reported
from bench.race.medians import Median, pooled_medians
from bench.race.metrics import latencies, median_of_shape
from bench.race.other_load import slowdown_bound, uses_cpus_alike


@dataclass(frozen=True)
class Gain:
    """The ratio by which one candidate beats another. Above 1 is better."""

    measured: Interval
    made_by_load: float = 1.0
    hidden_by_load: float = 1.0
    """The largest ratios by which other load could have raised it, and lowered it."""
    sampled: Interval | None = None
    """`measured` without its allowance for drift, which is about the size of a difference and not about who leads."""

    @property
    def on_a_quiet_machine(self) -> Interval:
        return self._without_load(self.measured)

    def _without_load(self, ratio: Interval) -> Interval:
        return ratio.replace(low=ratio.low / self.made_by_load, high=ratio.high * self.hidden_by_load)

    @property
    def load_margin(self) -> float:
        return self.made_by_load if self.measured.value > 1 else self.hidden_by_load

    def difference(self, threshold: float) -> Difference:
        lead = stats.classify(self._without_load(self.sampled or self.measured), threshold)
        return stats.classify(self.on_a_quiet_machine, threshold) if lead is Difference.SAME else lead

    def is_confounded_by_load(self, threshold: float) -> bool:
        """Whether other load may have made or hidden the difference."""
        return self.on_a_quiet_machine != self.measured and self.difference(threshold) is Difference.INCONCLUSIVE


@dataclass(frozen=True)
class Evidence:
    all_heats: Sequence[Heat]
    alpha: float = ALPHA
    """The chance of a miss that an interval which decides something may have."""
    least_heats: int = LEAST_HEATS
    race: int = 1
    """Its number in the log of heats."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """The candidates that failed and left the race, each with the cause."""
    allows_for_drift: bool = True
    """Whether a ratio's interval is meant to hold after the race too. More heats would not narrow that allowance."""

    @cached_property
    def heats(self) -> Sequence[Heat]:
        """The heats that count are the quiet ones, if there are enough. That choice never looks at who won them."""
        quiet = [heat for heat in self.all_heats if not heat.disturbed]
        return quiet if len(quiet) >= max(self.least_heats, QUIET_SHARE * len(self.all_heats)) else self.all_heats

    @property
    def repeated(self) -> tuple[int, ...]:
        return tuple(n for n, heat in enumerate(self.all_heats) if heat.disturbed and not self.disturbed)

    @property
    def disturbed(self) -> bool:
        return any(heat.disturbed for heat in self.heats)

    @property
    def names(self) -> list[str]:
        return list(self.heats[0].samples)

    @property
    def seconds(self) -> float:
        return sum(heat.seconds for heat in self.all_heats)

    def shared_by(self, comparisons: int) -> Self:
        """Apply Bonferroni's correction for this many comparisons."""
        return replace(self, alpha=self.alpha / max(1, comparisons))

    def samples(self, name: str) -> list[Sample]:
        return [heat.samples[name] for heat in self.heats]

    def candidate(self, name: str) -> Candidate:
        return self.heats[0].samples[name].candidate

    def has(self, name: str, metric: Metric) -> bool:
        return all(metric in heat.figures[name] for heat in self.heats) and is_reported(metric, self.samples(name))

    def figure(self, name: str, metric: Metric, alpha: float | None = None) -> Interval | None:
        if not self.has(name, metric):
            return None
        if metric.is_tail:
            return stats.quantile_interval(self._calls(name), metric.quantile or 0, alpha or self.alpha)
        of_processes = stats.log_interval(self._logs(name, metric), alpha or self.alpha)
        if metric.sampling is Sampling.SHORT_BLOCKS:
            return stats.moved_to(self._medians(metric)[name].value, of_processes)
        return of_processes

    def metrics(self, name: str, deciding: Collection[Metric] = ()) -> Metrics:
        """Give every figure of a candidate. Those that decide nothing have plain 95% intervals."""
        return Metrics(**{m.key: self.figure(name, m, None if m in deciding else ALPHA) for m in Metric})

    def per_shape(self, name: str) -> dict[str, Metrics]:
        """The latencies of each shape of a mix."""
        shapes, samples = self.candidate(name).workload.shapes, self.samples(name)
        if len(shapes) < 2 or not self.has(name, Metric.LATENCY_P50):
            return {}
        found = {}
        for index, shape in enumerate(shapes):
            calls = self._calls(name, index)
            tails = [metric for metric in Metric if metric.is_tail and sum(map(len, calls)) >= metric.least_calls]
            figures = {metric.key: stats.quantile_interval(calls, metric.quantile or 0) for metric in tails}
            for metric in (metric for metric in (Metric.LATENCY_P50, *TOKEN_TIMES) if self.has(name, metric)):
                medians = [median_of_shape(metric, sample, sample.blocks, index) for sample in samples]
                if pooled := self._medians(metric)[name].by_shape[index]:
                    figures[metric.key] = stats.moved_to(pooled, stats.log_interval(np.log([*filter(None, medians)])))
            found[shape.label] = Metrics(**figures)
        return found

    def per_position(self, name: str) -> dict[str, tuple[float, ...]]:
        """For each shape whose requests have tokens, the median time of each token after the first."""
        blocks, found = [block for block in self._blocks(name) if block.token_ms.size], {}
        for index, shape in enumerate(self.candidate(name).workload.shapes):
            if rows := [row for block in blocks for row in block.tokens[block.shape == index]]:
                found[shape.label] = tuple(np.median(rows, axis=0).round(4).tolist())
        return found

    def late_chunks(self, name: str) -> LateChunks | None:
        deadline_ms, blocks = self.candidate(name).workload.deadline_ms, self._blocks(name)
        if not deadline_ms:
            return None
        times, unserved = latencies(blocks), sum(block.unserved for block in blocks)
        return LateChunks(late=int(np.sum(times > deadline_ms)) + unserved, of=len(times) + unserved)

    def request_time(self, name: str) -> RequestTime | None:
        blocks = self._blocks(name)
        if blocks[0].ort_s is None:
            return None
        whole_ms = float(latencies(blocks).mean())
        in_ort_ms = min(whole_ms, 1e3 * sum(block.ort_s or 0.0 for block in blocks) / count_requests(blocks))
        own_ms = min(whole_ms - in_ort_ms, float(np.median([sample.own_code_ms for sample in self.samples(name)])))
        rest = {"waiting_ms": whole_ms - in_ort_ms - own_ms, "generator_cores": generator_cores(blocks)}
        return RequestTime(in_ort_ms=in_ort_ms, own_code_ms=own_ms, **rest)

    def gain(self, new: str, old: str, metric: Metric) -> Gain | None:
        """Return the gain of `new` over `old`, or None where either has no such figure or cannot hold the rate."""
        if not all(self.has(name, metric) and self.has(name, Metric.LATENCY_P50) for name in (new, old)):
            return None
        sampled = self._ratio(new, old, metric)
        sampled = measured = sampled if metric.higher_is_better else sampled.inverse()
        if self.allows_for_drift and metric.load_affects:
            measured = stats.allowing_for_drift(sampled, max(self._drift(name, metric) for name in (new, old)))
        # The load generator takes CPU time from both sides, so only what it may have taken from one alone counts.
        of_new, of_old = (self._slowdown_by_generator(name, metric) for name in (new, old))
        made, hidden = max(1.0, of_old.most / of_new.least), max(1.0, of_new.most / of_old.least)
        if not uses_cpus_alike(self.candidate(new).plan, self.candidate(old).plan):
            made *= slowdown_bound(self.heats, old, metric)
            hidden *= slowdown_bound(self.heats, new, metric)
        return Gain(measured, made, hidden, sampled)

    def slowdown_by_load(self, name: str, metric: Metric) -> float:
        """The most by which other load, or a load generator, could have made its figure worse."""
        return slowdown_bound(self.heats, name, metric) * self._slowdown_by_generator(name, metric).most

    def _slowdown_by_generator(self, name: str, metric: Metric) -> Slowdown:
        if metric.sampling is Sampling.ONCE or metric is Metric.CPU_TIME:
            return Slowdown()
        return slowdown_by_generator(self._blocks(name), self.heats[0].cpus)

    def _ratio(self, new: str, old: str, metric: Metric) -> Interval:
        if metric.is_tail:
            return stats.quantile_ratio(self._calls(new), self._calls(old), metric.quantile or 0, self.alpha)
        if metric.sampling is not Sampling.SHORT_BLOCKS:
            return stats.log_interval(self._logs(new, metric) - self._logs(old, metric), self.alpha)
        after, before = (self._medians(metric)[name] for name in (new, old))
        of_pairs = stats.log_interval(after.of_processes - before.of_processes, self.alpha)
        return stats.moved_to(after.value / before.value, of_pairs)

    def _drift(self, name: str, metric: Metric) -> float:
        """The standard deviation of the log of its figure from heat to heat. A tail would mostly show its own noise."""
        return float(np.std(self._logs(name, Metric.LATENCY_P50 if metric.is_tail else metric), ddof=1))

    @cached_property
    def _known_medians(self) -> dict[Metric, dict[str, Median]]:
        return {}

    def _medians(self, metric: Metric) -> dict[str, Median]:
        if metric not in self._known_medians:
            names = [name for name in self.names if self.has(name, metric)]
            self._known_medians[metric] = pooled_medians(self.heats, names, metric)
        return self._known_medians[metric]

    def _blocks(self, name: str) -> list[Block]:
        return [block for sample in self.samples(name) for block in sample.blocks]

    def _logs(self, name: str, metric: Metric) -> Floats:
        return np.log([heat.figures[name][metric] for heat in self.heats])

    def _calls(self, name: str, shape: int | None = None) -> list[Floats]:
        return [latencies(sample.long_blocks, shape) for sample in self.samples(name)]
