"""The phrases that the terminal and the page share."""

from collections import Counter
from collections.abc import Collection, Mapping

from bench.core.config import describe
from bench.core.interval import Interval
from bench.core.machine import Machine
from bench.core.metric import Metric, figure, times
from bench.core.result import (
    Application,
    Difference,
    Measured,
    ProviderState,
    ProviderStatus,
    RequestTime,
    Result,
    Sustained,
    Trial,
)
from bench.core.task import TASK_METRICS, TaskMetric
from bench.core.text import counted
from bench.core.workload import Workload
from bench.store.record import RunRecord

DIRECTIONS = {Difference.FASTER: "better", Difference.SLOWER: "worse"}
MEDIAN_OF_A_MIX = (
    "The requests have several shapes, so their median latency is the weighted mean of each shape's median."
)
WHEN_QUIET = "Run again when the machine is quiet."


def interval(value: Interval | None) -> str:
    return f"{figure(value.value)} ({figure(value.low)} to {figure(value.high)})" if value else "-"


def ratio(value: Interval) -> str:
    middle, low, high = (times(end) for _, end in value)
    return f"{middle}x (95% interval {low} to {high})"


def machine(found: Machine) -> str:
    gpus = [gpu.name for gpu in found.nvidia.gpus]
    return ", ".join(
        [found.cpu_model or found.arch, counted(len(found.allowed), "CPU"), *gpus, *filter(None, [found.engine])]
    )


def changes(measured: Measured | Trial) -> str:
    return describe(measured.changes) or "the baseline"


def shortfalls(measured: Measured) -> str:
    return "; ".join([*measured.unmet, *measured.unsettled])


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
    parts = workload.separate_models
    return [f"{own.model}: {line}" if own.model else line for own in parts for line in own.preparation]


def profiled(scales: Collection[float]) -> str:
    """Say where operators' times come from, and how they relate to the measured calls of each side."""
    source = "Operators' times come from ORT's profiler, in other processes than those that were timed."
    if min(scales) >= 0.995:
        return f"{source} They add up to less than a measured call, which also spends time outside its nodes."
    slowdowns = " and ".join(dict.fromkeys(f"{times(1 / scale)}x" for scale in scales))
    said = f"{source} There they took {slowdowns} as long, so they are scaled down to fit the measured calls."
    if min(scales) < max(scales):
        said += " Each side has its own factor, so an operator that has not changed can seem to differ."
    return said


def place(record: RunRecord) -> str:
    """Name the machine, and the address under which it was reached, if it has one."""
    if record.result and (runtime := record.result.baseline.plan.launch.runtime).is_on_a_device:
        return f"{machine(record.machine)} at {runtime.target}"
    return machine(record.machine)


def sustained(who: str, found: Sustained) -> str:
    first, last = (found.metric.show(value) for value in (found.first, found.last))
    text = f"In {found.seconds:.0f} s without a pause, {who} went from a {found.metric.label} of {first} to {last}"
    if found.first_c and found.last_c:
        return f"{text}, and the device from {found.first_c:.0f} to {found.last_c:.0f} °C."
    return f"{text}."


def task_metric(found: TaskMetric, is_lossy: bool) -> str:
    same = f"{TASK_METRICS[found.name].label} is {found.show(found.original)}, as with the original model"
    said = found if is_lossy or found.show(found.original) != found.show(found.recommended) else same
    of_model = f" of {found.model}" if found.model else ""
    return f"On all {counted(found.samples, 'sample')}{of_model}, {said}."


def overload(found: Trial | Measured) -> str:
    """A run of the first release has no rate."""
    return f"overload at {figure(found.offered_per_s)}/s" if found.offered_per_s else "overload"


def outcome(trial: Trial) -> str:
    if trial.cause and trial.accuracy and trial.gain:
        return f"{times(trial.gain)}x, but {trial.state}: {trial.cause}"
    if trial.cause:
        return f"{trial.state}: {trial.cause}"
    if trial.held_per_s:
        return f"sustains {figure(trial.held_per_s)}/s"
    if trial.overloaded:
        return overload(trial)
    gain = f"{times(trial.gain)}x" if trial.gain else "no higher rate"
    return gain + (", misses a constraint" if trial.violation > 0 and trial.ratio else "")


def on_the_command(found: Application | None) -> str | None:
    if found and found.problem:
        return f"The command fails with the options: {found.problem}."
    if found and found.workers:
        return _of_a_server(found.workers, found.request_time)
    if not (found and found.improvement and found.metric and found.before and found.after):
        return None
    what = {Metric.CPU_TIME: "CPU time", Metric.MEMORY: "peak memory"}.get(found.metric, "time from start to end")
    before, after = (found.metric.show(each.value) for each in (found.before, found.after))
    gain = f"{ratio(found.improvement)}, over {found.runs} runs each"
    return f"The command's {what} goes from {before} to {after}: {gain}."


def _of_a_server(workers: int, parts: RequestTime | None) -> str:
    said = f"The figures are those of HTTP requests to your server, with {counted(workers, 'worker')}."
    if parts is None:
        return said
    in_ort, own, waiting = map(figure, (parts.in_ort_ms, parts.own_code_ms, parts.waiting_ms))
    times_ms = f"{in_ort} ms inside ORT, {own} ms in the server's own code and {waiting} ms waiting"
    return f"{said} The average one spends {times_ms}."


def layout(measured: Measured) -> str:
    replicas, threads = measured.plan.launch.replicas, measured.plan.session.options.get("intra_op_num_threads")
    count = f"{len(replicas)} replicas, each with" if len(replicas) > 1 else "One session with"
    if len(measured.plan.sessions) > 1:
        pools = "one pool of threads" if measured.plan.launch.global_threads is not None else "a pool of threads each"
        processes = f"each of {len(replicas)} replicas" if len(replicas) > 1 else "one process"
        return f"{len(measured.plan.sessions)} sessions with {pools}, in {processes}."
    where = "pinned to the CPUs marked" if any(replica.cpus for replica in replicas) else "not pinned"
    return f"{count} {threads or 'the default number of'} thread{'' if threads == 1 else 's'}, {where}."


def worth_of(result: Result, option: str) -> str:
    worth = next((each for each in result.worth if each.option == option), None)
    return "; ".join(filter(None, [_gain_of(worth.gain) if worth.gain else None, worth.note])) if worth else ""


def _gain_of(gain: Interval) -> str:
    if gain.low > 1:
        return f"gains {ratio(gain)}"
    return f"probably gains {ratio(gain)}" if gain.value * gain.low > 1 else f"no gain was shown: {ratio(gain)}"


def not_measured(providers: Mapping[str, ProviderStatus]) -> list[str]:
    """Say why each provider was not measured. Those that this machine lacks share one line."""
    failed = (ProviderState.UNAVAILABLE, ProviderState.FAILED)
    lines = [f"{name}: {own.reason}" for name, own in providers.items() if own.status in failed and not own.is_absent]
    if absent := ", ".join(name for name, own in providers.items() if own.is_absent):
        lines.append(f"{absent}: not on this machine. `bench doctor` says what each needs.")
    return lines
