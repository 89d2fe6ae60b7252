"""Which comparisons fail a CI job."""

from collections.abc import Collection

from bench.core.metric import Metric
from bench.core.result import Difference
from bench.store.comparison import Comparison, Fault

GATED = {Fault.MEMORY: Metric.MEMORY, Fault.STARTUP: Metric.STARTUP, Fault.COLD_START: Metric.COLD_START}
WORST_FIRST = (Difference.SLOWER, Difference.INCONCLUSIVE, Difference.FASTER, Difference.SAME, Difference.NEW)


def gated_metrics(faults: Collection[Fault]) -> tuple[Metric, ...]:
    return tuple(metric for fault, metric in GATED.items() if fault in faults)


def apply_gate(comparison: Comparison, faults: Collection[Fault]) -> Comparison:
    """Return the comparison with its `failures` filled in."""
    gated = [comparison.objective, *gated_metrics(faults)]
    changes = {objective: change for objective, change in comparison.changes.items() if objective in gated}
    found = [f"{objective.label} is worse" for objective, c in changes.items() if c.verdict is Difference.SLOWER]
    if comparison.new.error:
        found.append("the new side could not be measured")
    elif Fault.INCONCLUSIVE in faults and comparison.verdict is Difference.INCONCLUSIVE:
        found.append("the comparison is inconclusive")
    if comparison.quality and comparison.quality.problem:
        found.append("quality is worse" if comparison.quality.outputs else "quality could not be checked")
    elif Fault.INCONCLUSIVE in faults and comparison.quality and comparison.quality.unproven:
        found.append("quality is unproven")
    if Fault.OUTPUTS in faults and comparison.outputs.changed:
        found.append("the outputs changed")
    return comparison.replace(failures=tuple(found))


def overall(comparisons: Collection[Comparison]) -> Difference:
    return min((comparison.verdict for comparison in comparisons), key=WORST_FIRST.index)
