"""Compare an old and a new side, by a race on this machine and by their outputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric, Sampling
from bench.core.result import Difference, Notice
from bench.explain.profile import no_profile, profiling_cost_s
from bench.jobs.compare_outputs import Answers, compare_outputs
from bench.jobs.compare_sides import Sides
from bench.jobs.compare_traces import compare_within_calls
from bench.race.budget import ENOUGH_S
from bench.race.criteria import Criteria, shortfalls
from bench.race.evidence import Evidence, Gain
from bench.race.questions import IsItSlower, Question
from bench.race.stats import effort_to_settle
from bench.race.warnings import race_warnings
from bench.store.comparison import ALWAYS_REPORTED, Change, Comparison, Side

NO_SIDE = Side(label="nothing")


@dataclass(frozen=True)
class ComparisonSpec:
    name: str
    criteria: Criteria
    """Its objective is what the verdict is about."""
    budget_s: float = 0.0
    also_decides: tuple[Metric, ...] = ()
    """The race goes on until these are settled too."""
    answers: Answers | None = None
    """It is None where the outputs are not compared."""

    @property
    def reported(self) -> list[Metric]:
        return list(dict.fromkeys([self.criteria.objective, *ALWAYS_REPORTED, *self.criteria.also_reported]))


def criteria_for(objective: Metric, threshold: float) -> Criteria:
    """The verdict of `compare` is about a time of requests. Memory and the times to start are reported beside it."""
    if objective.sampling is Sampling.ONCE:
        return Criteria(Metric.LATENCY_P50, threshold, also_reported=(objective,))
    return Criteria(objective, threshold)


def measure_alone(sides: Sides, new: Candidate, spec: ComparisonSpec) -> Comparison:
    """Take the figures of a side that has nothing to be compared with."""
    side, seconds = side_of(new), min(spec.budget_s, ENOUGH_S / 2)
    try:
        evidence = sides.race([new], spec.criteria, seconds, Question(spec.criteria.objective))
    except WorkerFailure as failure:
        return concluded(spec, NO_SIDE, side.replace(error=f"It failed while it was timed: {failure.cause}."))
    found = concluded(spec, NO_SIDE, side.replace(**_measured(evidence, new.name, spec.criteria)))
    if found.new.error:
        return found
    return found.replace(verdict=Difference.NEW, pairs=len(evidence.heats), warnings=race_warnings(evidence))


def race_sides(sides: Sides, old: Candidate, new: Candidate, spec: ComparisonSpec, profile: bool = True) -> Comparison:
    if spec.answers is None:
        return _race_and_profile(sides, old, new, spec, profile)
    outputs, quality = compare_outputs(sides.launcher_of([old, new]), old, new, spec.answers, sides.progress)
    found = _race_and_profile(sides, old, new, spec, profile)
    return found.replace(outputs=outputs, quality=None if spec.answers.standard.gate is None else quality)


def _race_and_profile(sides: Sides, old: Candidate, new: Candidate, spec: ComparisonSpec, profile: bool) -> Comparison:
    criteria, both = spec.criteria, {each.name: side_of(each) for each in (old, new)}
    question = IsItSlower(criteria, spec.also_decides)
    finishing_s = profiling_cost_s([old, new]) if profile else 0.0
    try:
        evidence = sides.race([old, new], criteria, spec.budget_s, question, finishing_s=finishing_s)
        evidence = evidence.shared_by(criteria.comparisons)
    except WorkerFailure as failure:
        both[failure.owner] = both[failure.owner].replace(error=f"It failed while it was timed: {failure.cause}.")
        return concluded(spec, both[old.name], both[new.name])
    before, after = (side.replace(**_measured(evidence, name, criteria)) for name, side in both.items())
    if before.error or after.error:
        return concluded(spec, before, after)

    gains = {metric: evidence.gain(new.name, old.name, metric) for metric in spec.reported}
    more: dict[str, Any] = {"pairs": len(evidence.heats), "disturbed": evidence.disturbed}
    more["warnings"] = (*race_warnings(evidence), *sides.notices.all)
    if (gain := gains[criteria.objective]) and gain.difference(criteria.threshold) is Difference.INCONCLUSIVE:
        size = gain.measured if gain.measured.value > 1 else gain.measured.inverse()
        more["settling_budget_s"] = 10 * math.ceil(effort_to_settle(size, criteria.threshold) * spec.budget_s / 10)
    try:
        if profile:
            nodes = [trace.nodes for trace in sides.trace([old, new], criteria).values()]
            more |= compare_within_calls(nodes, [before, after])
    except WorkerFailure as failure:
        more["warnings"] += (no_profile(failure),)
    return concluded(spec, before, after, gains, **more)


def side_of(candidate: Candidate) -> Side:
    return Side(label=candidate.name, runtime=candidate.plan.launch.runtime.label, config=candidate.config)


def concluded(
    spec: ComparisonSpec, old: Side, new: Side, gains: Mapping[Metric, Gain | None] | None = None, **more: Any
) -> Comparison:
    """Assemble a Comparison. There are no `gains` where a side could not be measured."""
    objective, threshold = spec.criteria.objective, spec.criteria.threshold
    changes = {
        metric: Change(ratio=gain.measured.inverse(), verdict=gain.difference(threshold), load_margin=gain.load_margin)
        for metric, gain in (gains or {}).items()
        if gain
    }
    failed = [Notice(code="side_failed", message=f"{side.label}: {side.error}") for side in (old, new) if side.error]
    return Comparison(
        name=spec.name,
        verdict=changes[objective].verdict if objective in changes else Difference.INCONCLUSIVE,
        ratio=changes[objective].ratio if objective in changes else None,
        objective=objective,
        threshold=threshold,
        old=old,
        new=new,
        changes=changes,
        **{"basis": "race", "warnings": failed} | more,
    )


def _measured(evidence: Evidence, name: str, criteria: Criteria) -> dict[str, Any]:
    samples = evidence.samples(name)
    faults = [
        own for sample in samples for own in (sample.misplacement, sample.failed_requests, sample.wrong_outputs) if own
    ]
    faults += ["it cannot keep up with the rate" for sample in samples if sample.overloaded]
    missed = [each for each in shortfalls(evidence, name, criteria.limits) if criteria.limits and each.share > 0]
    return {
        "metrics": evidence.metrics(name, criteria.limits),
        "error": f"Its times are not valid: {faults[0]}." if faults else None,
        "unmet": tuple(each.text for each in missed if each.is_shown),
        "unsettled": tuple(each.text for each in missed if not each.is_shown),
    }
