"""A run's conclusion in sentences, for the terminal and the page."""

import math
from collections.abc import Collection, Mapping

from bench.core.config import Config, describe
from bench.core.metric import Metric, figure, times
from bench.core.result import Application, Capacity, Measured, Result, Verdict
from bench.core.text import counted
from bench.core.workload import Load
from bench.race.constants import LARGE_GAIN
from bench.report import words
from bench.store.record import RunRecord


def headline(record: RunRecord) -> str:
    result = record.result
    if result is None:
        return f"The run is {record.status} and has no confirmed result. {record.error or ''}".strip()
    if record.command == "measure":
        return measured_alone(result.baseline, record.objective)
    return _capacity(result.capacity, result) if result.capacity else _verdict(result, record)


def measured_alone(found: Measured, objective: Metric) -> str:
    """The headline of `measure`."""
    if found.overloaded:
        return f"Overloaded: {words.shortfalls(found)}."
    metric = objective if found.metrics.of(objective) else Metric.LATENCY_P50
    own = found.metrics.of(metric)
    assert own
    interval = f"95% interval {figure(own.low)} to {figure(own.high)}"
    return f"Measured: {metric.label} is {metric.show(own.value)} ({interval})."


def baseline(record: RunRecord) -> str:
    assert record.result
    what = "The configuration" if record.command == "measure" else "The baseline"
    if record.command != "measure" and record.result.baseline.request_time:
        workers = counted(len(record.result.baseline.plan.launch.replicas), "worker")
        what = f"The baseline is your command as it is, with {workers}. That"
    return f"{what} is {options_given(record.result.baseline.config, _given(record))}."


def options_given(config: Config, given: Collection[str]) -> str:
    """Describe a baseline by its provider and what the user set, since every other option has its default."""
    shown = {name: value for name, value in config.items() if name == "provider" or name in given}
    return f"{describe(shown)}, and ORT's defaults for the other options"


def little_is_left(result: Result) -> bool:
    """Whether the baseline stays, the likely options were tried, and none that was raced can gain much."""
    stays = result.best and not result.best.changes and result.best.meets_constraints
    is_bounded = result.headroom and result.headroom < LARGE_GAIN
    return bool(stays and is_bounded and not result.untried and not _unproven(result))


def details(result: Result) -> list[str]:
    """What else there is to say of the best."""
    best, lines = result.best, [*filter(None, [words.on_the_command(result.application)])]
    if little_is_left(result):
        if result.finalists:
            rival = result.finalists[0]
            gave = f"it gave {words.ratio(rival.improvement)}" if rival.improvement else ""
            found = words.shortfalls(rival) or gave
            lines.append(f"The best alternative, which is not recommended, was {words.changes(rival)}: {found}.")
        if result.verdict is Verdict.INCONCLUSIVE:
            load = " Other load disturbed the measurement." if result.disturbed else ""
            lines.append(f"A smaller gain is neither shown nor ruled out.{load} {_to_settle(result)}")
    if result.untried:
        them = f" A budget of {result.settling_budget_s or 0:g}s would try them."
        them = "" if result.verdict is Verdict.INCONCLUSIVE else them
        lines.append(f"The budget left promising values of these options untried: {', '.join(result.untried)}.{them}")
    if best and result.verdict is Verdict.MEETS_CONSTRAINTS and result.improvement:
        lines.append(f"Against the baseline, where above 1 is better: {words.ratio(result.improvement)}.")
    if best and (gain := result.over_provider_defaults):
        tuned = "it needs no options"
        if gain.low < gain.high:
            tuned = f"its options gain {words.ratio(gain)} over its defaults"
        lines.append(f"The provider is {best.config['provider']}, and {tuned}.")
    shown = {"the baseline": result.baseline} | ({"the recommendation": best} if best and best.changes else {})
    lines += [words.sustained(who, own.sustained) for who, own in shown.items() if own.sustained]
    lines += [words.task_metric(each, (best or result.baseline).plan.lossy) for each in result.task_metrics]
    if best and best.quality:
        lines.append(str(best.quality))
    elif best and best.accuracy:
        lines.append(f"Accuracy on {counted(best.accuracy.samples, 'held-out sample')}: {best.accuracy}.")
    lines += best.notes if best else ()
    if result.baseline.shapes:
        lines.append(words.MEDIAN_OF_A_MIX)
    if dropped := [each.option for each in result.worth if each.dropped]:
        lines.append(f"Left out, since they showed no gain: {', '.join(dropped)}.")
    return [*lines, *filter(None, [words.placement(best) if best else None])]


def how_the_gain_is_computed(record: RunRecord) -> str | None:
    result, objective = record.result, record.objective
    figures = _both_figures(result, objective) if result else None
    if not (result and result.improvement and result.best and result.best.changes and figures):
        return None
    quotient = (figures[0] / figures[1]) ** (-1 if objective.higher_is_better else 1)
    # The first release stored a ratio that was not that of its two figures.
    if not math.isclose(quotient, result.improvement.value, rel_tol=0.005):
        return (
            f"The two figures give {times(quotient)}x. The gain differs because it compares only calls that ran side "
            "by side, which cancels the machine's drift."
        )
    gain = "The gain of the replay" if result.application and result.application.replay else "The gain"
    return (
        f"{gain} is the ratio of the two figures for {objective.label}. "
        "Its interval comes from pairs of processes that ran side by side, which cancels the machine's drift."
    )


def _verdict(result: Result, record: RunRecord) -> str:
    label, threshold = record.objective.label, f"{100 * record.threshold:g}%"
    if not record.limits and (said := _without_constraints(result)):
        return said
    if result.verdict is Verdict.INFEASIBLE:
        return f"Nothing meets the constraints. {_nearest(result)}"
    if result.verdict is Verdict.MEETS_CONSTRAINTS:
        return f"A configuration meets the constraints, and the baseline does not: {words.shortfalls(result.baseline)}."
    if result.application and (said := _application(result.application, label)):
        return said
    if result.verdict is Verdict.IMPROVED and result.improvement:
        figures = _both_figures(result, record.objective)
        change = ", from {} to {}".format(*map(record.objective.show, figures)) if figures else ""
        return f"Improved: {label} is better than the baseline's by {words.ratio(result.improvement)}{change}."
    if result.headroom and little_is_left(result):
        kept = "baseline" if _given(record) else "defaults"
        # Less a little, or 1.03 would be rounded up to 4%.
        percent = math.ceil(100 * (result.headroom - 1) - 1e-9)
        if percent:
            return f"Keep the {kept}: no option that was measured gains more than {percent}% in {label}."
        return f"Keep the {kept}: every option that was measured has a worse {label}."
    if result.verdict is Verdict.INCONCLUSIVE:
        return f"{_inconclusive(result, label, threshold)} {_to_settle(result)}"
    if not result.finalists:
        return "Keep the baseline: nothing else could be measured."
    if all(finalist.unmet for finalist in result.finalists):
        why = "it meets the constraints, and no finalist does" if record.limits else "every finalist was rejected"
        return f"Keep the baseline: {why}."
    return f"Keep the baseline: none of the finalists improves {label} by more than {threshold}."


def _both_figures(result: Result, objective: Metric) -> tuple[float, float] | None:
    before, after = (each.metrics.of(objective) if each else None for each in (result.baseline, result.best))
    return (before.value, after.value) if before and after else None


def _without_constraints(result: Result) -> str | None:
    """A configuration can also be ruled out by its CPUs, its outputs or an overload."""
    shortfalls = words.shortfalls(result.baseline)
    if result.verdict is Verdict.INFEASIBLE:
        return f"No configuration can be used. {_nearest(result)}"
    if result.verdict is Verdict.MEETS_CONSTRAINTS:
        return f"Change the configuration, since the baseline cannot be used: {shortfalls}."
    if result.verdict is Verdict.INCONCLUSIVE and not result.baseline.meets_constraints:
        return f"Could not tell: the baseline may not be usable: {shortfalls}. {_to_settle(result)}"
    return None


def _application(found: Application, label: str) -> str | None:
    if not (found.replay and (found.improvement or found.problem)):
        return None
    replayed = f"The replay of its calls gave {words.ratio(found.replay)} in {label}"
    if found.holds and found.improvement:
        return f"Improved: the command gains {words.ratio(found.improvement)}. {replayed}."
    replayed += f" from {describe(found.changes)}"
    if found.holds is None:
        return f"Unproven: keep the baseline for now. {replayed}, but no gain is shown on the command."
    return f"Keep the baseline. {replayed}, but that does not hold on the command."


def _to_settle(result: Result) -> str:
    if result.disturbed and not result.untried:
        return words.WHEN_QUIET
    return f"A budget of {result.settling_budget_s or 0:g}s should settle it."


def _unproven(result: Result) -> Measured | None:
    """A finalist whose gain other load or a constraint leaves in doubt."""
    gains = [(each.improvement.low, each) for each in result.finalists if each.improvement and not each.unmet]
    low, leader = max(gains, key=lambda pair: pair[0], default=(0.0, result.baseline))
    return leader if low > 1 and (leader.swayed or leader.unsettled) else None


def _inconclusive(result: Result, label: str, threshold: str) -> str:
    """The finalist that may be the answer comes first."""
    baseline, keep = result.baseline, "Keep the baseline for now."
    gains = [(each.improvement, each) for each in result.finalists if each.improvement and not each.unmet]
    if (leader := _unproven(result)) and leader.improvement:
        margin = f"up to {times(leader.load_margin)}x" if leader.load_margin > 1 else "it"
        cause = (
            "the load generator took CPU time"
            if leader.request_time and not result.disturbed
            else "other load disturbed the measurement"
        )
        doubt = words.shortfalls(leader) or f"{cause}, and could explain {margin}"
        gained = f"{words.changes(leader)} improved {label} by {words.ratio(leader.improvement)}"
        return f"Unproven: {gained}, but {doubt}. {keep}"
    if not baseline.meets_constraints:
        rival = min((each for each in result.finalists if not each.unmet), key=lambda f: f.violation, default=None)
        about = f" With {words.changes(rival)}, {words.shortfalls(rival) or 'they are met'}." if rival else ""
        return f"Could not tell: the constraints are unsettled. In the baseline, {words.shortfalls(baseline)}.{about}"
    gain, leader = max(gains, key=lambda pair: pair[0].high, default=(None, baseline))
    if result.untried:
        return f"Could not tell: no gain in {label} was confirmed, but likely options were not tried. {keep}"
    if result.headroom and not (gain and gain.high >= LARGE_GAIN) and result.headroom >= LARGE_GAIN:
        return f"Could not tell: no gain in {label} was confirmed, but some options were timed only briefly. {keep}"
    found = f": {words.changes(leader)} gave {words.ratio(gain)}" if gain else ""
    return f"Could not tell: no gain in {label} was confirmed, nor one over {threshold} ruled out{found}. {keep}"


def _nearest(result: Result) -> str:
    nearest = result.nearest or result.baseline
    return f"The closest is {words.changes(nearest)}: {words.shortfalls(nearest)}."


def _capacity(capacity: Capacity, result: Result) -> str:
    limit = f"{capacity.limit.label} within {capacity.limit.show(capacity.limit_ms)}"
    if capacity.rate_per_s is None:
        return f"No rate was sustained with {limit}. {_nearest(result)}"
    held, demand = f"{figure(capacity.rate_per_s)} requests/s", Load(rate=capacity.demand_per_s).offered
    if capacity.streams:
        held = Load(streams=capacity.streams).offered
        demand = Load(streams=round((capacity.demand_per_s or 0) * capacity.streams / capacity.rate_per_s) or 1).offered
    sentence = f"This machine sustains {held} with {limit}."
    if capacity.failed_per_s:
        failed = Load(rate=capacity.failed_per_s, streams=capacity.failed_streams).offered
        sentence += f" The lowest load that failed was {failed}."
    else:
        sentence += " No higher load was seen to fail, so it may sustain more."
    if capacity.machines:
        sentence += f" For {demand} you need {counted(capacity.machines, 'such machine')}, with no reserve."
    return sentence


def _given(record: RunRecord) -> Mapping[str, object]:
    return record.scenario.get("baseline") or {}
