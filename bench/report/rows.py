"""The tables of a run, for the terminal and the page."""

from bench.core.config import describe, show
from bench.core.metric import TOKEN_TIMES, Metric, figure, times
from bench.core.result import Measured, Metrics, Rejection, Result, Trial, worth_showing
from bench.report import words
from bench.store.record import RunRecord


def metric_rows(columns: list[Measured]) -> list[list[str]]:
    """A label and a cell for each column, for every figure that any of them has."""
    tables = [("", [measured.metrics for measured in columns])]
    shapes = dict.fromkeys(shape for measured in columns for shape in measured.shapes)
    tables += [(f", {shape}", [measured.shapes.get(shape, Metrics()) for measured in columns]) for shape in shapes]
    rows = []
    for suffix, figures in tables:
        for metric in worth_showing(Metric, figures):
            values = [metrics.of(metric) for metrics in figures]
            overload = [words.overload(each) if each.overloaded and metric.is_latency else None for each in columns]
            if any(values) or (any(overload) and not metric.is_tail):
                cells = [over or words.interval(value) for value, over in zip(values, overload, strict=True)]
                rows.append([metric.heading(suffix), *cells])
    if any(measured.late_chunks for measured in columns):
        rows.append(["late chunks", *(str(measured.late_chunks or "-") for measured in columns)])
    if all(parts := [measured.request_time for measured in columns]):
        labels = {"in_ort_ms": "inside ORT", "own_code_ms": "in the server's own code", "waiting_ms": "waiting"}
        rows += [
            [f"mean time {label} (ms)", *(figure(getattr(own, key)) for own in parts)] for key, label in labels.items()
        ]
    if any(measured.build_s for measured in columns):
        rows.append(["engine build, once (s)", *(figure(m.build_s) if m.build_s else "-" for m in columns)])
    rows.append(["runtime", *(measured.plan.launch.runtime.label for measured in columns)])
    return rows


def finalist_rows(result: Result) -> list[list[str]]:
    rows = []
    for each in result.finalists:
        gain = words.ratio(each.improvement) if each.improvement else "-"
        outcome = words.DIRECTIONS.get(each.difference, each.difference) if each.difference else "sustains the rate"
        rows.append([each.name, words.changes(each), gain, words.shortfalls(each) or outcome])
    return rows


def variant_table(trials: list[Trial]) -> tuple[list[str], list[list[str]]]:
    """Tabulate the first trial of each lossy variant. Token times follow the baseline's."""
    token_times = [metric for metric in TOKEN_TIMES if trials and metric.key in trials[0].metrics]
    firsts = {str(trial.accuracy): trial for trial in reversed(trials) if trial.accuracy}
    shown = {trial.number: trial for trial in firsts.values()}
    if token_times and firsts:
        shown.setdefault(trials[0].number, trials[0])
    rows = []
    for _, trial in sorted(shown.items()):
        timings = [figure(trial.metrics[metric.key]) if metric.key in trial.metrics else "-" for metric in token_times]
        check = [str(trial.accuracy), _outcome(trial)] if trial.accuracy else ["", ""]
        rows.append([words.changes(trial), f"{times(trial.gain)}x" if trial.gain else "-", *timings, *check])
    headings = [metric.heading() for metric in token_times]
    return ["lossy variant, timed briefly", "gain", *headings, "on the tuning samples", "accuracy check"], rows


def _outcome(trial: Trial) -> str:
    if trial.rejection is Rejection.UNPROVEN:
        return "unproven"
    return "rejected" if trial.cause else "passed"


def trial_rows(trials: list[Trial]) -> list[list[str]]:
    return [
        [str(trial.number), words.changes(trial), words.outcome(trial), trial.runtime.partition("==")[2]]
        for trial in trials
    ]


def setting_rows(record: RunRecord) -> list[list[str]]:
    rows = []
    for name, facts in record.model.parts.items() if record.model else ():
        rows += [[name, facts.source], ["SHA-256", facts.sha256]]
    if record.workload:
        shapes, lines = record.workload.shapes, words.inputs(record.workload)
        rows += [["input", line] for line in lines[: len(shapes[0].inputs)]]
        if len(shapes) > 1:
            rows.append(["shapes", "; ".join(f"{shape.label} (weight {shape.weight:g})" for shape in shapes)])
        rows += [["request", line] for line in record.workload.describe()]
        load = {name: value for name, value in record.workload.load if value}
        rows.append(["load", describe(load) or "one caller for each replica, back to back"])
    rows.append(["objective", record.objective.label])
    rows += [["constraint", f"{metric.label}: {metric.show(limit)}"] for metric, limit in record.limits.items()]
    rows.append(["measuring time", f"{record.measured_s:.0f} s, of a budget of {record.budget_s:g} s"])
    rows.append(["libraries", ", ".join(f"{name} {version}" for name, version in record.libraries.items())])
    return rows


def option_rows(columns: list[Measured]) -> list[list[str]]:
    """Every option's value in each column. Those that differ come first."""
    names = dict.fromkeys(name for measured in columns for name in measured.config)
    rows = [[name, *(show(each.config[name]) if name in each.config else "-" for each in columns)] for name in names]
    return sorted(rows, key=lambda row: len(set(row[1:])) == 1)
