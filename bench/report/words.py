"""The wording that the terminal and the page share."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import groupby

from bench.core.config import describe
from bench.core.metric import TOKEN_TIMES, Metric, figure, times
from bench.core.request import Request
from bench.core.result import (
    Application,
    Capacity,
    Difference,
    Interval,
    Measured,
    Metrics,
    ProviderState,
    ProviderStatus,
    Result,
    Trial,
    Verdict,
    worth_showing,
)
from bench.core.task import TASK_METRICS, TaskMetric
from bench.core.workload import Load, Workload
from bench.store.record import RunRecord

SAID = {Difference.FASTER: "better", Difference.SLOWER: "worse"}
WHEN_QUIET = "Run again when the machine is quiet."


def interval(value: Interval | None) -> str:
    return f"{figure(value.value)} ({figure(value.low)} to {figure(value.high)})" if value else "-"


def ratio(value: Interval) -> str:
    middle, low, high = (times(end) for _, end in value)
    return f"{middle}x (95% interval {low} to {high})"


def changes(measured: Measured | Trial) -> str:
    return describe(measured.changes) or "the baseline"


def headline(record: RunRecord) -> str:
    result = record.result
    if result is None:
        return f"The run is {record.status} and has no confirmed result. {record.error or ''}".strip()
    if record.command == "measure":
        return f"One configuration was measured: {describe(result.baseline.config)}."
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
        return f"Improved: {label} is better than the baseline's by {ratio(result.improvement)}."
    if result.headroom and result.baseline.meets_constraints and not _unproven(result):
        kept = "baseline" if record.scenario.get("baseline") else "defaults"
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
        margin = f"up to {leader.load_margin:.2f}x" if leader.load_margin > 1 else "it"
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
    return f"Nearest is {changes(nearest)}: {shortfalls(nearest)}."


def _capacity(capacity: Capacity, result: Result) -> str:
    limit = f"{capacity.limit.label} within {capacity.limit.show(capacity.limit_ms)}"
    if capacity.rate_per_s is None:
        return f"No rate was held with {limit}. {_nearest(result)}"
    held, demand = f"{figure(capacity.rate_per_s)} requests/s", f"{capacity.demand_per_s or 0:,g} requests/s"
    if capacity.streams:
        held = Load(streams=capacity.streams).offered
        demand = Load(streams=round((capacity.demand_per_s or 0) * capacity.streams / capacity.rate_per_s) or 1).offered
    machines = f" {demand} need {capacity.machines} of them, with none to spare." if capacity.machines else ""
    return f"This machine holds {held} with {limit}.{machines}"


def compared(result: Result) -> dict[str, Measured]:
    """The columns of the summary, by their titles."""
    if result.best and result.best.name != result.baseline.name:
        return {"baseline": result.baseline, "best": result.best}
    if result.nearest and result.nearest.name != result.baseline.name:
        return {"baseline": result.baseline, "nearest": result.nearest}
    return {"baseline": result.baseline}


def metric_rows(columns: list[Measured]) -> list[list[str]]:
    """A label and a cell for each column, for every figure that any of them has."""
    tables = [("", [measured.metrics for measured in columns])]
    shapes = dict.fromkeys(shape for measured in columns for shape in measured.shapes)
    tables += [(f", {shape}", [measured.shapes.get(shape, Metrics()) for measured in columns]) for shape in shapes]
    rows = []
    for suffix, figures in tables:
        for metric in worth_showing(Metric, figures):
            values = [metrics.of(metric) for metrics in figures]
            overload = [measured.overloaded and metric.is_latency for measured in columns]
            if any(values) or (any(overload) and not metric.is_tail):
                cells = ["overload" if over else interval(value) for value, over in zip(values, overload, strict=True)]
                rows.append([metric.heading(suffix), *cells])
    if any(measured.late_chunks for measured in columns):
        rows.append(["late chunks", *(str(measured.late_chunks or "-") for measured in columns)])
    if any(measured.build_s for measured in columns):
        rows.append(["engine build, once (s)", *(figure(m.build_s) if m.build_s else "-" for m in columns)])
    rows.append(["runtime", *(measured.plan.launch.runtime.label for measured in columns)])
    return rows


def placement(measured: Measured) -> str | None:
    """Where the nodes ran, unless that can only be the CPU."""
    nodes, provider = measured.placement, measured.plan.provider
    if nodes is None or not measured.plan.can_fall_back:
        return None
    words = f"{nodes.nodes.get(provider, 0)} of {sum(nodes.nodes.values())} nodes ran on {provider}"
    if fallen := Counter(nodes.fallback_operators).most_common(6):
        words += f"; fell back: {', '.join(f'{count} {op_type}' for op_type, count in fallen)}"
    return words + (f"; {nodes.copies} copies between devices." if nodes.copies else ".")


def inputs(workload: Workload) -> list[str]:
    notes = [note for shape in workload.shapes for note in shape.inputs]
    return [f"{note.name}: {note.dtype} {list(note.shape)}, {note.values}" for note in notes]


def preparation(workload: Workload) -> list[str]:
    parts = workload.models.items() or [("", workload)]
    return [f"{name}: " * bool(name) + line for name, own in parts for line in own.preparation]


def task_metric(found: TaskMetric, is_lossy: bool) -> str:
    same = f"{TASK_METRICS[found.name].label} is {found.show(found.original)}, as with the original model"
    said = found if is_lossy or found.show(found.original) != found.show(found.recommended) else same
    return f"On all {found.samples:,} samples{f' of {found.model}' * bool(found.model)}, {said}."


def calls(request: Request) -> str:
    runs = [(name, len([*own])) for name, own in groupby(call.session for call in request.calls)]
    return ", ".join(name + f" {count} times" * (count > 1) for name, count in runs)


def outcome(trial: Trial) -> str:
    if trial.cause and trial.accuracy and trial.ratio:
        return f"{times(1 / trial.ratio)}x, but {trial.state}: {trial.cause}"
    if trial.cause:
        return f"{trial.state}: {trial.cause}"
    if trial.held_per_s:
        return f"holds {figure(trial.held_per_s)}/s"
    if trial.overloaded:
        return "overload"
    gain = f"{times(1 / trial.ratio)}x" if trial.ratio else "holds no more"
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
            lines.append(f"The nearest rival was {changes(rival)}: {found}.")
        if result.verdict is Verdict.INCONCLUSIVE:
            load = " Other load disturbed the race." * result.disturbed
            lines.append(f"A smaller gain is neither shown nor ruled out.{load} {_to_settle(result)}")
    if best and result.verdict is Verdict.MEETS_CONSTRAINTS and result.improvement:
        lines.append(f"Against the baseline, where above 1 is better: {ratio(result.improvement)}.")
    if best and (gain := result.over_provider_defaults):
        tuned = f"its options gain {ratio(gain)} over its defaults" if gain.low < gain.high else "it runs as it comes"
        lines.append(f"The provider is {best.config['provider']}, and {tuned}.")
    lines += [task_metric(each, (best or result.baseline).plan.lossy) for each in result.task_metrics]
    if best and best.accuracy:
        lines.append(f"Accuracy on {best.accuracy.samples} held-out samples: {best.accuracy}.")
    lines += best.notes if best else ()
    if dropped := [each.option for each in result.worth if each.dropped]:
        lines.append(f"Left out, as no race showed a gain from them: {', '.join(dropped)}.")
    return [*lines, *filter(None, [placement(best) if best else None])]


def finalist_rows(result: Result) -> list[list[str]]:
    def found(each: Measured) -> str:
        return shortfalls(each) or (SAID.get(each.difference, each.difference) if each.difference else "holds")

    return [[f.name, changes(f), ratio(f.improvement) if f.improvement else "-", found(f)] for f in result.finalists]


def layout(measured: Measured) -> str:
    replicas, threads = measured.plan.launch.replicas, measured.plan.session.options.get("intra_op_num_threads")
    count = f"{len(replicas)} replicas, each with" if replicas[1:] else "One session with"
    if models := measured.plan.models:
        pools = "one pool of threads" if measured.plan.launch.global_threads is not None else "a pool of threads each"
        processes = f"each of {len(replicas)} replicas" if replicas[1:] else "one process"
        return f"{len(models)} sessions with {pools}, in {processes}."
    where = "on the CPUs marked" if any(replica.cpus for replica in replicas) else "which bench does not pin"
    return f"{count} {threads or 'the default number of'} thread{'' if threads == 1 else 's'}, {where}."


def worth_of(result: Result, option: str) -> str:
    worth = next((each for each in result.worth if each.option == option), None)
    return "; ".join(filter(None, [f"worth {ratio(worth.gain)}" if worth.gain else None, worth.note])) if worth else ""


def _token_times(trials: list[Trial]) -> list[Metric]:
    return [metric for metric in TOKEN_TIMES if trials and metric.key in trials[0].metrics]


def variant_head(trials: list[Trial]) -> list[str]:
    token_times = [metric.heading() for metric in _token_times(trials)]
    return ["lossy variant, as screened", "speed", *token_times, "on the tuning samples", ""]


def variant_rows(trials: list[Trial]) -> list[list[str]]:
    """The first trial of each lossy variant. These are screening figures. Token times follow the baseline's."""
    firsts, token_times = (
        {str(trial.accuracy): trial for trial in reversed(trials) if trial.accuracy},
        _token_times(trials),
    )
    shown = {trial.number: trial for trial in (*trials[: bool(token_times and firsts)], *firsts.values())}
    return [
        [
            changes(trial),
            f"{times(1 / trial.ratio)}x" if trial.ratio else "-",
            *(figure(trial.metrics[metric.key]) if metric.key in trial.metrics else "-" for metric in token_times),
            *([str(trial.accuracy), "rejected" if trial.cause else "passed"] if trial.accuracy else ["", ""]),
        ]
        for _, trial in sorted(shown.items())
    ]


def trial_rows(trials: list[Trial]) -> list[list[str]]:
    return [[str(trial.number), changes(trial), outcome(trial), trial.runtime.partition("==")[2]] for trial in trials]


def setting_rows(record: RunRecord) -> list[list[str]]:
    rows = []
    for name, facts in record.model.parts.items() if record.model else ():
        rows += [[name, facts.source], ["SHA-256", facts.sha256]]
    if record.workload:
        shapes, lines = record.workload.shapes, inputs(record.workload)
        rows += [["input", line] for line in lines[: len(shapes[0].inputs)]]
        rows += [["shapes", "; ".join(f"{s.label} (weight {s.weight:g})" for s in shapes)]] * (len(shapes) > 1)
        rows += [["request", calls(request)] for request in record.workload.requests.values()]
        if own := record.workload.generation:
            rows.append(["request", f"a prompt, and {own.new_tokens} new tokens by greedy decoding"])
        if stream := record.workload.stream:
            rows.append(
                ["request", "one chunk of a stream" + f", every {stream.every_ms or 0:g} ms" * bool(stream.every_ms)]
            )
        load = {name: value for name, value in record.workload.load if value}
        rows.append(["load", describe(load) or "one caller for each replica, back to back"])
    rows.append(["objective", record.objective.label])
    rows += [["constraint", f"{metric.label}: {metric.show(limit)}"] for metric, limit in record.limits.items()]
    rows.append(["measuring time", f"{record.measured_s:.0f} s, of a budget of {record.budget_s:g} s"])
    rows.append(["libraries", ", ".join(f"{name} {version}" for name, version in record.libraries.items())])
    return rows


def not_measured(providers: Mapping[str, ProviderStatus]) -> list[str]:
    """Those that a sweep passed over for lack of hardware or a build share one line."""
    failed = (ProviderState.UNAVAILABLE, ProviderState.FAILED)
    lines = [f"{name}: {own.reason}" for name, own in providers.items() if own.status in failed and not own.is_absent]
    absent = ", ".join(name for name, own in providers.items() if own.is_absent)
    return lines + [f"{absent}: not on this machine. `bench doctor` says what each needs."] * bool(absent)
