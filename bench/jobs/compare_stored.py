"""Compare what two run folders hold, where their Plans cannot be raced."""

from bench.core.result import Notice
from bench.jobs.compare_race import ComparisonSpec, concluded
from bench.jobs.compare_sides import recommended
from bench.jobs.compare_traces import compare_traces
from bench.race.constants import DAILY_DRIFT
from bench.race.verdict import stored_gain
from bench.store import identity
from bench.store.comparison import Comparison, Side
from bench.store.run import RunFolder


def run_label(run: RunFolder) -> str:
    return run.record.label or run.run_dir.name


def require_same_workload(old: RunFolder, new: RunFolder) -> None:
    workloads = [run.record.model_dump(mode="json")["workload"] for run in (old, new)]
    identity.require_equal("workload", [*map(identity.workload_identity, workloads)], "Run one scenario for both.")


def compare_stored(old: RunFolder, new: RunFolder, spec: ComparisonSpec, why: str) -> Comparison:
    machines = [identity.machine_identity(run.record.machine.model_dump(mode="json")) for run in (old, new)]
    step = f"They cannot be measured again here either: {why} Measure both on one machine."
    identity.require_equal("machine", machines, step)
    before, after = recommended(old), recommended(new)
    figures = {metric: (before.metrics.of(metric), after.metrics.of(metric)) for metric in spec.reported}
    gains = {metric: stored_gain(one, other, metric) for metric, (one, other) in figures.items() if one and other}
    sides = [
        Side(label=run_label(run), runtime=each.plan.launch.runtime.label, config=each.config, metrics=each.metrics)
        for run, each in ((old, before), (new, after))
    ]
    message = (
        f"These are stored figures, and were not measured side by side: {why} "
        f"Times can drift by {DAILY_DRIFT:.0%} between days, so only a larger change counts."
    )
    nodes = [run.profile[run.profile["name"] == each.name] for run, each in ((old, before), (new, after))]
    warnings = [Notice(code="stored", message=message)]
    return concluded(spec, sides[0], sides[1], gains, basis="stored", warnings=warnings, **compare_traces(*nodes))
