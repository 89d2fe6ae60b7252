"""Which comparisons fail a CI job."""

from collections.abc import Collection

from bench.core.comparison import Comparison, Fault
from bench.core.objective import Objective
from bench.core.result import Difference

GATED = {Fault.MEMORY: Objective.MEMORY, Fault.STARTUP: Objective.STARTUP}
WORST_FIRST = (Difference.SLOWER, Difference.INCONCLUSIVE, Difference.FASTER, Difference.SAME)


def failures(comparison: Comparison, faults: Collection[Fault]) -> list[str]:
    """Why it fails, in a few words each."""
    gated = [comparison.objective, *(objective for fault, objective in GATED.items() if fault in faults)]
    changes = {objective: change for objective, change in comparison.changes.items() if objective in gated}
    found = [f"{objective.label} is worse" for objective, c in changes.items() if c.verdict is Difference.SLOWER]
    if comparison.new.error:
        found.append("the new side could not be measured")
    elif Fault.INCONCLUSIVE in faults and comparison.verdict is Difference.INCONCLUSIVE:
        found.append("the comparison is inconclusive")
    if Fault.OUTPUTS in faults and comparison.outputs.changed:
        found.append("the outputs changed")
    return found


def verdicts_in(faults: Collection[Fault]) -> int:
    """How many of one comparison's can fail the gate by chance."""
    return 1 + len(GATED.keys() & set(faults))


def overall(comparisons: Collection[Comparison]) -> Difference:
    return min((comparison.verdict for comparison in comparisons), key=WORST_FIRST.index)
