"""The wording that the terminal and the page share."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import groupby

from bench.core.config import Config, describe
from bench.core.machine import Machine
from bench.core.metric import Metric, figure, times
from bench.core.request import Request
from bench.core.result import (
    Application,
    Capacity,
    Difference,
    Interval,
    Measured,
    ProviderState,
    ProviderStatus,
    Result,
    Trial,
    Verdict,
)
from bench.core.task import TASK_METRICS, TaskMetric
from bench.core.text import counted
from bench.core.workload import Load, Workload
from bench.store.record import RunRecord

SAID = {Difference.FASTER: "better", Difference.SLOWER: "worse"}
WHEN_QUIET = "Run again when the machine is quiet."


def interval(value: Interval | None) -> str:
    return f"{figure(value.value)} ({figure(value.low)} to {figure(value.high)})" if value else "-"


def ratio(value: Interval) -> str:
    middle, low, high = (times(end) for _, end in value)
    return f"{middle}x (95% interval {low} to {high})"


def machine(found: Machine) -> str:
    gpus = [gpu.name for gpu in found.nvidia.gpus]
    return ", ".join([found.cpu_model or found.arch, counted(len(found.allowed), "CPU"), *gpus])


def options_given(config: Config, given: Collection[str]) -> str:
    """Of a baseline: its provider and what the user set, since every other option has its default."""
    shown = {name: value for name, value in config.items() if name == "provider" or name in given}
    return f"{describe(shown)}, and ORT's defaults for the other options"


def _given(record: RunRecord) -> Mapping[str, object]:
    return record.scenario.get("baseline") or {}


def baseline(record: RunRecord) -> str:
    assert record.result
    what = "The configuration" if record.command == "measure" else "The baseline"
    return f"{what} is {options_given(record.result.baseline.config, _given(record))}."


def measured_alone(found: Measured, objective: Metric) -> str:
    """The headline of `measure`."""
    if found.overloaded:
        return "Overloaded: this configuration cannot keep up with the offered rate."
    metric = objective if found.metrics.of(objective) else Metric.LATENCY_P50
    own = found.metrics.of(metric)
    assert own
    return (
        f"Measured: {metric.label} is {metric.show(own.value)} (95% interval {figure(own.low)} to {figure(own.high)})."
    )


def changes(measured: Measured | Trial) -> str:
    return describe(measured.changes) or "the baseline"


def headline(record: RunRecord) -> str:
    result = record.result
    if result is None:
        return f"The run is {record.status} and has no confirmed result. {record.error or ''}".strip()
    if record.command == "measure":
        return measured_alone(result.baseline, record.objective)
    return _capacity(result.capacity, result) if result.capacity else _verdict(result, record)


def _verdict(result: Result, record: RunRecord) -> str:
    label, threshold = record.objective.label, f"{100 * record.threshold:g}%"
    if result.verdict is Verdict.INFEASIBLE:
        return f"Nothing meets the constraints. {_nearest(result)}"
    if result.verdict is Verdict.MEETS_CONSTRAINTS:
        return f"A configuration meets the constraints, and the baseline does not: {shortfalls(result.baseline)}."
    if result.application and (said := _application(result.application, label)):
        return said
    if result.verdict is Verdict.IMPROVED and result.improvement:
        figures = _from_and_to(result, record.objective)
        return f"Improved: {label} is better than the baseline's by {ratio(result.improvement)}{figures}."
    if result.headroom and result.baseline.meets_constraints and not _unproven(result):
        kept = "baseline" if _given(record) else "defaults"
        # Less a little, or 1.03 would be rounded up to 4%.
        percent = math.ceil(100 * (result.headroom - 1) - 1e-9)
        found = (
            f"no option that was raced gains more than {percent}% in"
            if percent
            else "every option that was raced has a worse"
        )
        return f"Keep the {kept}: {found} {label}."
    if result.verdict is Verdict.INCONCLUSIVE:
        return f"{_inconclusive(result, label, threshold)} {_to_settle(result)}"
    if not result.finalists:
        return "Keep the baseline: nothing else could be measured."
    if all(finalist.unmet for finalist in result.finalists):
        return "Keep the baseline: it meets the constraints, and none of the finalists does."
    return f"Keep the baseline: none of the finalists improves {label} by more than {threshold}."


def _both_figures(result: Result, objective: Metric) -> tuple[float, float] | None:
    before, after = (each.metrics.of(objective) if each else None for each in (result.baseline, result.best))
    return (before.value, after.value) if before and after else None


def _from_and_to(result: Result, objective: Metric) -> str:
    figures = _both_figures(result, objective)
    return ", from {} to {}".format(*map(objective.show, figures)) if figures else ""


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
    return (
        f"The gain{' of the replay' * bool(result.application)} is the ratio of the two figures for {objective.label}. "
        "Its interval comes from pairs of processes that ran side by side, which cancels the machine's drift."
    )


def _application(found: Application, label: str) -> str | None:
    if not (found.replay and (found.improvement or found.problem)):
        return None
    replayed = f"The replay of its calls gave {ratio(found.replay)} in {label}"
    if found.holds and found.improvement:
        return f"Improved: the command gains {ratio(found.improvement)}. {replayed}."
    replayed += f" from {describe(found.changes)}"
    if found.holds is None:
        return f"Unproven: keep the baseline for now. {replayed}, but no gain is shown on the command."
    return f"Keep the baseline. {replayed}, but that does not hold on the command."


def _to_settle(result: Result) -> str:
    return WHEN_QUIET if result.disturbed else f"A budget of {result.settling_budget_s or 0:g}s should settle it."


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
        doubt = shortfalls(leader) or f"other load disturbed the race, and could explain {margin}"
        return f"Unproven: {changes(leader)} improved {label} by {ratio(leader.improvement)}, but {doubt}. {keep}"
    if not baseline.meets_constraints:
        rival = min((each for each in result.finalists if not each.unmet), key=lambda f: f.violation, default=None)
        about = f" With {changes(rival)}, {shortfalls(rival) or 'they are met'}." if rival else ""
        return f"Inconclusive: the constraints are unsettled. In the baseline, {shortfalls(baseline)}.{about}"
    gain, leader = max(gains, key=lambda pair: pair[0].high, default=(None, baseline))
    found = f": {changes(leader)} gave {ratio(gain)}" if gain else ""
    return f"Inconclusive: no gain in {label} was confirmed, nor one over {threshold} ruled out{found}. {keep}"


def shortfalls(measured: Measured) -> str:
    return "; ".join([*measured.unmet, *measured.unsettled])


def _nearest(result: Result) -> str:
    nearest = result.nearest or result.baseline
    return f"The closest is {changes(nearest)}: {shortfalls(nearest)}."


def _capacity(capacity: Capacity, result: Result) -> str:
    limit = f"{capacity.limit.label} within {capacity.limit.show(capacity.limit_ms)}"
    if capacity.rate_per_s is None:
        return f"No rate was sustained with {limit}. {_nearest(result)}"
    held, demand = f"{figure(capacity.rate_per_s)} requests/s", f"{capacity.demand_per_s or 0:,g} requests/s"
    if capacity.streams:
        held = Load(streams=capacity.streams).offered
        demand = Load(streams=round((capacity.demand_per_s or 0) * capacity.streams / capacity.rate_per_s) or 1).offered
    machines = (
        f" For {demand} you need {counted(capacity.machines, 'such machine')}, with no reserve."
        if capacity.machines
        else ""
    )
    return f"This machine sustains {held} with {limit}.{machines}"


def compared(result: Result) -> dict[str, Measured]:
    """The columns of the summary, by their titles."""
    if result.best and result.best.name != result.baseline.name:
        return {"baseline": result.baseline, "best": result.best}
    if result.nearest and result.nearest.name != result.baseline.name:
        return {"baseline": result.baseline, "nearest": result.nearest}
    return {"baseline": result.baseline}


def placement(measured: Measured) -> str | None:
    """Where the nodes ran, unless that can only be the CPU."""
    nodes, provider = measured.placement, measured.plan.provider
    if nodes is None or not measured.plan.can_fall_back:
        return None
    words = f"{nodes.nodes.get(provider, 0)} of {counted(sum(nodes.nodes.values()), 'node')} ran on {provider}"
    if fallen := Counter(nodes.fallback_operators).most_common(6):
        words += f"; fell back: {', '.join(f'{count} {op_type}' for op_type, count in fallen)}"
    return words + (f"; {counted(nodes.copies, 'copy', 'copies')} between devices." if nodes.copies else ".")


def inputs(workload: Workload) -> list[str]:
    notes = [note for shape in workload.shapes for note in shape.inputs]
    return [f"{note.name}: {note.dtype} {list(note.shape)}, {note.values}" for note in notes]


def preparation(workload: Workload) -> list[str]:
    parts = workload.models.items() or [("", workload)]
    return [f"{name}: " * bool(name) + line for name, own in parts for line in own.preparation]


def task_metric(found: TaskMetric, is_lossy: bool) -> str:
    same = f"{TASK_METRICS[found.name].label} is {found.show(found.original)}, as with the original model"
    said = found if is_lossy or found.show(found.original) != found.show(found.recommended) else same
    return f"On all {counted(found.samples, 'sample')}{f' of {found.model}' * bool(found.model)}, {said}."


def calls(request: Request) -> str:
    runs = [(name, len([*own])) for name, own in groupby(call.session for call in request.calls)]
    return ", ".join(name + f" {count} times" * (count > 1) for name, count in runs)


def outcome(trial: Trial) -> str:
    if trial.cause and trial.accuracy and trial.ratio:
        return f"{times(1 / trial.ratio)}x, but {trial.state}: {trial.cause}"
    if trial.cause:
        return f"{trial.state}: {trial.cause}"
    if trial.held_per_s:
        return f"sustains {figure(trial.held_per_s)}/s"
    if trial.overloaded:
        return "overload"
    gain = f"{times(1 / trial.ratio)}x" if trial.ratio else "no higher rate"
    return gain + (", misses a constraint" if trial.violation > 0 and trial.ratio else "")


def on_the_command(found: Application | None) -> str | None:
    if found and found.problem:
        return f"The command fails with the options: {found.problem}."
    if not (found and found.improvement and found.metric and found.before and found.after):
        return None
    what = {Metric.CPU_TIME: "CPU time", Metric.MEMORY: "peak memory"}.get(found.metric, "time from start to end")
    before, after = (found.metric.show(each.value) for each in (found.before, found.after))
    return (
        f"The command's {what} goes from {before} to {after}: {ratio(found.improvement)}, over {found.runs} runs each."
    )


def details(result: Result) -> list[str]:
    """What else there is to say of the best."""
    best, lines = result.best, [*filter(None, [on_the_command(result.application)])]
    if result.headroom and best and not best.changes and best.meets_constraints and not _unproven(result):
        for rival in result.finalists[:1]:
            found = shortfalls(rival) or (f"it gave {ratio(rival.improvement)}" if rival.improvement else "")
            lines.append(f"The best alternative, which is not recommended, was {changes(rival)}: {found}.")
        if result.verdict is Verdict.INCONCLUSIVE:
            load = " Other load disturbed the race." * result.disturbed
            lines.append(f"A smaller gain is neither shown nor ruled out.{load} {_to_settle(result)}")
    if best and result.verdict is Verdict.MEETS_CONSTRAINTS and result.improvement:
        lines.append(f"Against the baseline, where above 1 is better: {ratio(result.improvement)}.")
    if best and (gain := result.over_provider_defaults):
        tuned = f"its options gain {ratio(gain)} over its defaults" if gain.low < gain.high else "it needs no options"
        lines.append(f"The provider is {best.config['provider']}, and {tuned}.")
    lines += [task_metric(each, (best or result.baseline).plan.lossy) for each in result.task_metrics]
    if best and best.accuracy:
        lines.append(f"Accuracy on {counted(best.accuracy.samples, 'held-out sample')}: {best.accuracy}.")
    lines += best.notes if best else ()
    if dropped := [each.option for each in result.worth if each.dropped]:
        lines.append(f"Left out, since they showed no gain: {', '.join(dropped)}.")
    return [*lines, *filter(None, [placement(best) if best else None])]


def layout(measured: Measured) -> str:
    replicas, threads = measured.plan.launch.replicas, measured.plan.session.options.get("intra_op_num_threads")
    count = f"{len(replicas)} replicas, each with" if replicas[1:] else "One session with"
    if models := measured.plan.models:
        pools = "one pool of threads" if measured.plan.launch.global_threads is not None else "a pool of threads each"
        processes = f"each of {len(replicas)} replicas" if replicas[1:] else "one process"
        return f"{len(models)} sessions with {pools}, in {processes}."
    where = "pinned to the CPUs marked" if any(replica.cpus for replica in replicas) else "not pinned"
    return f"{count} {threads or 'the default number of'} thread{'' if threads == 1 else 's'}, {where}."


def worth_of(result: Result, option: str) -> str:
    worth = next((each for each in result.worth if each.option == option), None)
    return "; ".join(filter(None, [f"gains {ratio(worth.gain)}" if worth.gain else None, worth.note])) if worth else ""


def not_measured(providers: Mapping[str, ProviderStatus]) -> list[str]:
    """Those that a sweep passed over for lack of hardware or a build share one line."""
    failed = (ProviderState.UNAVAILABLE, ProviderState.FAILED)
    lines = [f"{name}: {own.reason}" for name, own in providers.items() if own.status in failed and not own.is_absent]
    absent = ", ".join(name for name, own in providers.items() if own.is_absent)
    return lines + [f"{absent}: not on this machine. `bench doctor` says what each needs."] * bool(absent)
