"""From evidence to the answer. All of it is pure: the same heats and criteria give the same verdict."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bench.core.interval import Interval
from bench.core.metric import Metric
from bench.core.result import Application, Difference, Measured, Result, Verdict, Worth
from bench.race.constants import ALPHA, DAILY_DRIFT, DAILY_MEMORY_DRIFT, HOST_MARGIN, INDIFFERENCE, LARGE_GAIN
from bench.race.criteria import Criteria, shortfalls
from bench.race.evidence import Evidence, Gain
from bench.race.heat import Heat
from bench.race.selection import Selection
from bench.race.stats import around, effort_to_settle, is_precise
from bench.race.warnings import race_warnings

Known = Mapping[str, Mapping[str, Any]]
"""Fields of each candidate's Measured that do not come from the race. Its `unmet` adds to the race's."""

NO_CHANGE = Interval(value=1.0, low=1.0, high=1.0)


def recommend(evidence: Evidence, criteria: Criteria, known: Known | None = None, must_hold: bool = False) -> Result:
    """The first candidate is the baseline. With `must_hold`, one that is not shown to meet the constraints is out."""
    strict = evidence.shared_by(criteria.comparisons * max(1, len(evidence.names) - 1))
    baseline, *finalists = (measured(strict, name, criteria, (known or {}).get(name, {})) for name in evidence.names)
    baseline_is_out = bool(baseline.unmet or (must_hold and baseline.unsettled))
    winners = [f for f in finalists if f.meets_constraints and (baseline_is_out or f.difference is Difference.FASTER)]
    best: Measured | None = baseline
    nearest = None
    if winners:
        best = _simplest_unbeaten(winners, evidence, criteria)
        verdict = Verdict.MEETS_CONSTRAINTS if baseline_is_out else Verdict.IMPROVED
    elif baseline_is_out and (must_hold or all(finalist.unmet for finalist in finalists)):
        best, nearest = None, min([baseline, *finalists], key=lambda each: each.violation)
        verdict = Verdict.INFEASIBLE
    elif not baseline.meets_constraints or any(_may_win(strict, finalist, criteria) for finalist in finalists):
        verdict = Verdict.INCONCLUSIVE
    else:
        verdict = Verdict.KEEP_BASELINE
    improvement, lead, could_gain = None, {}, {}
    if best:
        improvement = NO_CHANGE if best is baseline else best.improvement
        rivals = [name for name in evidence.names if name != best.name]
        if winners:
            lead = {name: worth(strict, best.name, name, criteria) for name in rivals}
        gains = {name: strict.gain(name, best.name, criteria.objective) for name in rivals}
        could_gain = {name: gain.on_a_quiet_machine.high for name, gain in gains.items() if gain}
    return Result(
        verdict=verdict,
        improvement=improvement,
        baseline=baseline,
        best=best,
        nearest=nearest,
        finalists=tuple(finalists),
        disturbed=evidence.disturbed,
        repeated_heats=evidence.repeated,
        lead=lead,
        could_gain=could_gain,
        application=_of_a_server(baseline, best or nearest or baseline, criteria.objective),
        cautions=race_warnings(evidence),
    )


def _of_a_server(baseline: Measured, shown: Measured, objective: Metric) -> Application | None:
    if shown.request_time is None:
        return None
    return Application(
        improvement=NO_CHANGE if shown is baseline else shown.improvement,
        difference=shown.difference,
        changes=shown.changes,
        metric=objective,
        before=baseline.metrics.of(objective),
        after=shown.metrics.of(objective),
        runs=shown.processes,
        workers=len(shown.plan.launch.replicas),
        metrics=shown.metrics,
        request_time=shown.request_time,
    )


def measured(evidence: Evidence, name: str, criteria: Criteria, known: Mapping[str, Any]) -> Measured:
    candidate, samples, baseline = evidence.candidate(name), evidence.samples(name), evidence.names[0]
    found = shortfalls(evidence, name, criteria.limits)
    unmet = [*(each.text for each in found if each.is_shown), *known.get("unmet", ())]
    clocks = [clock for sample in samples for clock in sample.gpu_clocks_mhz]
    gain = evidence.gain(name, baseline, criteria.objective) if name != baseline else None
    return Measured(
        name=name,
        config=candidate.config,
        changes=candidate.changes,
        plan=candidate.plan,
        metrics=evidence.metrics(name, criteria.limits),
        shapes=evidence.per_shape(name),
        token_ms=evidence.per_position(name),
        late_chunks=evidence.late_chunks(name),
        request_time=evidence.request_time(name),
        improvement=gain.measured if gain else None,
        difference=gain.difference(criteria.threshold) if gain else None,
        load_margin=gain.load_margin if gain else 1.0,
        swayed=bool(gain and gain.is_confounded_by_load(criteria.threshold)),
        overloaded=any(sample.overloaded for sample in samples),
        offered_per_s=candidate.workload.load.rate,
        unsettled=tuple(each.text for each in found if each.share > 0 and not each.is_shown),
        violation=max((each.share for each in found), default=0.0),
        processes=len(samples),
        replicas=samples[-1].replicas,
        gpu_clock_mhz=statistics.median_low(clocks) if clocks else None,
        **{**known, "unmet": tuple(dict.fromkeys(unmet))},
    )


def is_final(result: Result, threshold: float) -> bool:
    """Whether more heats would change nothing that matters: the verdict, the size of the gain, or who wins."""
    if result.verdict is Verdict.INCONCLUSIVE:
        return False
    if result.best is None or result.best is result.baseline or result.improvement is None:
        return True
    rivals = [each.improvement.value for each in result.finalists if each.improvement and not each.unmet]
    return is_precise(result.improvement, threshold) and max(rivals) <= result.improvement.value * (1 + threshold)


def headroom(result: Result, selection: Selection) -> float | None:
    """The most by which a candidate that was raced could still beat the recommendation.

    It is wrong only if the bound of the one that is truly best is, so it needs no correction for their number.
    """
    if result.best is None:
        return None
    confirmed = {each.name: each for each in (result.baseline, *result.finalists)}
    rivals = [name for name, each in confirmed.items() if name != result.best.name and not each.unmet]
    bounds = [*(result.could_gain.get(name) for name in rivals), selection.most_gain(result.best.name, confirmed)]
    return max(1.0, *found) if (found := [*filter(None, bounds)]) else None


def none_holds_the_rate(heats: Sequence[Heat]) -> bool:
    """Each candidate was overloaded in a heat that nothing disturbed."""
    return all(any(heat.samples[name].overloaded and not heat.disturbed for heat in heats) for name in heats[0].samples)


def effort_needed(result: Result, threshold: float) -> float:
    """How many times as long an inconclusive race would have to be. Under other load it must only be quiet."""
    gains = [f.improvement for f in result.finalists if f.improvement and not f.unmet and not result.disturbed]
    return max((effort_to_settle(gain, threshold) for gain in gains if gain.high > 1 + threshold), default=1.5)


def worth(evidence: Evidence, winner: str, without: str, criteria: Criteria) -> Worth:
    """Judge what an option is worth. `dropped` says that no gain was shown, so that the option should go."""
    gain = evidence.gain(winner, without, criteria.objective)
    if gain is None:
        return Worth(option="", note="without it the rate is not sustained")
    if gain.is_confounded_by_load(criteria.threshold) and gain.made_by_load > 1:
        return Worth(option="", gain=gain.measured, note="other load could explain that", dropped=True)
    value, low = gain.measured.value, gain.measured.low
    is_shown = low > 1 and value > 1 + INDIFFERENCE * criteria.threshold
    # To drop a gain that is only short of proof would withhold it. Halfway to the low end is about one standard error.
    is_likely = math.sqrt(value * low) > 1 + INDIFFERENCE * criteria.threshold
    return Worth(option="", gain=gain.measured, dropped=not (is_shown or is_likely))


def large_gain(evidence: Evidence, new: str, old: str, metric: Metric, threshold: float) -> Interval | None:
    """The gain, if it is shown and justifies a trade-off."""
    gain = evidence.gain(new, old, metric)
    is_large = gain and gain.difference(max(threshold, LARGE_GAIN - 1)) is Difference.FASTER
    return gain.measured if gain and is_large else None


def on_the_command(evidence: Evidence, criteria: Criteria) -> Application:
    """Compare the command without and with a recommendation. Start-up dilutes a gain, so any that is shown holds."""
    (old, new), metric = evidence.names, criteria.objective
    gain = evidence.gain(new, old, metric)
    if gain is None:
        return Application()
    is_shown = gain.difference(0.0) is Difference.FASTER
    return Application(
        improvement=gain.measured,
        difference=Difference.FASTER if is_shown else gain.difference(criteria.threshold),
        metric=metric,
        before=evidence.figure(old, metric, ALPHA),
        after=evidence.figure(new, metric, ALPHA),
        runs=len(evidence.heats),
    )


def comparison_is_final(evidence: Evidence, criteria: Criteria, also: Sequence[Metric]) -> bool:
    """Whether the objective, these other metrics and the new side's constraints are all settled."""
    evidence, threshold = evidence.shared_by(criteria.comparisons), criteria.threshold
    old, new = evidence.names
    gains = [*filter(None, (evidence.gain(new, old, metric) for metric in (criteria.objective, *also)))]
    return (
        all(gain.difference(threshold) is not Difference.INCONCLUSIVE for gain in gains)
        and (not gains or is_precise(gains[0].measured, threshold))
        and all(each.is_shown or each.share <= 0 for each in shortfalls(evidence, new, criteria.limits))
    )


def has_most_of(slowdown: float, evidence: Evidence, criteria: Criteria) -> bool | None:
    """Whether the second side is worse than the first by over half of it, on a log scale. None where unsettled."""
    old, new = evidence.names
    gain = replace(evidence, allows_for_drift=False).shared_by(criteria.comparisons).gain(new, old, criteria.objective)
    if gain is None:
        return None
    cost, halfway = gain.on_a_quiet_machine.inverse(), math.sqrt(slowdown)
    return None if cost.low <= halfway <= cost.high else cost.low > halfway


def stored_gain(old: Interval, new: Interval, metric: Metric) -> Gain:
    """Compare figures from different days, between which a machine drifts with nothing changed."""
    drift = math.log1p(DAILY_DRIFT if metric.load_affects else DAILY_MEMORY_DRIFT)
    margin = math.hypot(drift, *(math.log(side.high / side.low) / 2 for side in (old, new)))
    return Gain(around(new.value / old.value if metric.higher_is_better else old.value / new.value, margin))


def is_slower_host(own: Interval, usual: Interval) -> bool:
    return own.low > HOST_MARGIN * usual.high


def _may_win(evidence: Evidence, finalist: Measured, criteria: Criteria) -> bool:
    gain = evidence.gain(finalist.name, evidence.names[0], criteria.objective)
    return not finalist.unmet and (gain is None or gain.on_a_quiet_machine.high > 1 + criteria.threshold)


def _simplest_unbeaten(winners: Sequence[Measured], evidence: Evidence, criteria: Criteria) -> Measured:
    """More options must be shown to beat fewer. This choice claims nothing, so it needs no correction."""
    best, *others = sorted(winners, key=lambda each: len(each.changes))
    for other in others:
        gain = evidence.gain(other.name, best.name, criteria.objective)
        if gain is None:
            continue
        as_simple = len(other.changes) == len(best.changes)
        is_shown = gain.difference(INDIFFERENCE * criteria.threshold) is Difference.FASTER
        if is_shown or (as_simple and gain.measured.value > 1):
            best = other
    return best
