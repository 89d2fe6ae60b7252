"""Compare what two run folders hold, where their Plans cannot be raced."""

import math

from bench.core.comparison import Comparison, Side
from bench.core.objective import Objective
from bench.core.result import Interval, Measured, Notice
from bench.regression import identity
from bench.regression.blame import blame
from bench.regression.duel import ALWAYS_REPORTED, Terms, concluded
from bench.store.run import Run

# How far one machine's figures move between days with nothing changed. Shared machines do move this much in time.
TIME_DRIFT, MEMORY_DRIFT = 0.2, 0.01


def recommended(run: Run) -> Measured:
    result = run.require_result()
    return result.best or result.nearest or result.baseline


def run_label(run: Run) -> str:
    return run.record.label or run.run_dir.name


def require_same_workload(old: Run, new: Run) -> None:
    workloads = [run.record.model_dump(mode="json")["workload"] for run in (old, new)]
    identity.require_equal("workload", [*map(identity.workload_identity, workloads)], "Run one scenario for both.")


def compare_stored(old: Run, new: Run, terms: Terms, why: str) -> Comparison:
    machines = [identity.machine_identity(run.record.machine.model_dump(mode="json")) for run in (old, new)]
    identity.require_equal("machine", machines, f"They cannot be raced here either: {why} Measure both on one machine.")
    before, after = recommended(old), recommended(new)
    changes = {}
    for objective in dict.fromkeys([terms.timed, *ALWAYS_REPORTED]):
        first, second = before.metrics.of(objective), after.metrics.of(objective)
        if first and second:
            changes[objective] = terms.change(stored_ratio(first, second, objective))
    sides = [
        Side(label=run_label(run), runtime=each.plan.launch.runtime.label, config=each.config, metrics=each.metrics)
        for run, each in ((old, before), (new, after))
    ]
    message = (
        f"These are stored figures, not a race: {why} Times are given {TIME_DRIFT:.0%} for drift between days, "
        "so only a large change can show."
    )
    nodes = [run.profile[run.profile["name"] == each.name] for run, each in ((old, before), (new, after))]
    more = blame(*nodes) | {"warnings": (Notice(code="stored", message=message),)}
    return concluded(terms, "stored", sides[0], sides[1], changes).model_copy(update=more)


def stored_ratio(old: Interval, new: Interval, objective: Objective) -> Interval:
    drift = math.log1p(MEMORY_DRIFT if objective is Objective.MEMORY else TIME_DRIFT)
    margin = math.hypot(drift, *(math.log(side.high / side.low) / 2 for side in (old, new)))
    value = old.value / new.value if objective.higher_is_better else new.value / old.value
    return Interval(value=value, low=value / math.exp(margin), high=value * math.exp(margin))
