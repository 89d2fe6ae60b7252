"""Hold samples against the constraints, and sum them up."""

import statistics
from collections.abc import Mapping, Sequence

from bench.core.cpulist import format_list
from bench.core.objective import TAIL_CALLS, Objective
from bench.core.result import Measured, Metrics
from bench.measure import metrics
from bench.measure.sample import MAX_UTILIZATION, Sample
from bench.search.space import Candidate

Limits = Mapping[Objective, float]

# These rank behind any miss of a limit.
OVERLOADED, DISQUALIFIED = 1e6, 1e9
CANNOT_HOLD = "it cannot hold"


def miss(objective: Objective, value: float, limit: float) -> float:
    """By what share of the limit it is missed. Below 0 it is met."""
    return (limit / value if objective.higher_is_better else value / limit) - 1


def violation(sample: Sample, limits: Limits) -> float:
    """The largest miss, by the figures of one process."""
    if sample.overloaded:
        return _overload(sample)
    return max((miss(o, metrics.value(sample, o), limit) for o, limit in limits.items()), default=0.0)


def disqualification(sample: Sample) -> str | None:
    """Why its times cannot be recommended, however good they are."""
    if sample.escaped:
        return f"its threads leave the allowed CPUs for CPU {format_list(sample.escaped)}"
    return sample.rejection


def assess(name: str, candidate: Candidate, samples: Sequence[Sample], limits: Limits) -> Measured:
    figures, overloaded = metrics.summarize(samples), metrics.overloaded(samples)
    missed = misses(figures, limits)
    if overloaded:
        missed = {f"{CANNOT_HOLD} {samples[0].entrant.workload.load.rate:,g} requests/s": max(map(_overload, samples))}
    if fault := next(filter(None, map(disqualification, samples)), None):
        missed[fault] = DISQUALIFIED
    clocks = [clock for sample in samples for clock in sample.gpu_clocks_mhz]
    return Measured(
        name=name,
        config=candidate.config,
        changes=candidate.changes,
        plan=candidate.plan,
        metrics=figures,
        shapes=metrics.per_shape(samples),
        overloaded=overloaded,
        unmet=tuple(words for words, share in missed.items() if share > 0),
        violation=max(missed.values(), default=0.0),
        processes=len(samples),
        replicas=samples[-1].replicas,
        gpu_clock_mhz=statistics.median_low(clocks) if clocks else None,
    )


def _overload(sample: Sample) -> float:
    return OVERLOADED + sample.utilization / MAX_UTILIZATION


def misses(figures: Metrics, limits: Limits) -> dict[str, float]:
    """Each constraint in the words that say it is unmet, with its miss at the unfavourable end of the interval."""
    missed = {}
    for objective, limit in limits.items():
        interval, bound = figures.of(objective), objective.show(limit)
        if interval is None:
            missed[f"{objective.label} needs {TAIL_CALLS.get(objective, 1):,} calls, and had too few"] = 1.0
        elif objective.higher_is_better:
            words = f"{objective.label} may be as low as {objective.show(interval.low)}, under the floor of {bound}"
            missed[words] = miss(objective, interval.low, limit)
        else:
            words = f"{objective.label} may be as high as {objective.show(interval.high)}, over the limit of {bound}"
            missed[words] = miss(objective, interval.high, limit)
    return missed


def only_slow(measured: Measured, limits: Limits) -> bool:
    """Whether all that it misses are limits on time, or the rate."""
    timed = misses(measured.metrics, {o: limit for o, limit in limits.items() if o is not Objective.MEMORY})
    return all(words in timed or words.startswith(CANNOT_HOLD) for words in measured.unmet)
