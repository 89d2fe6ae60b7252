"""Sizes of blocks and time-outs, taken from a pilot so that a 50 µs model and a 2 s model both work."""

from dataclasses import dataclass

from bench.core.machine import Machine
from bench.core.objective import Objective
from bench.core.workload import Workload
from bench.measure.schedule import shape_cycle

SHORT_BLOCK_S = 0.03
LONG_BLOCK_S = 0.2
# Medians need only short blocks, and so do the figures that do not come from timing calls at all.
SHORT_BLOCK_OBJECTIVES = (Objective.LATENCY_P50, Objective.MEMORY, Objective.STARTUP)


@dataclass(frozen=True)
class Pace:
    block_s: float = SHORT_BLOCK_S
    long: bool = False
    """Whether the blocks of a round are long enough for tails, throughput and CPU time."""
    idle_s: float = 0.0
    """The pause before a block in which a CPU quota refills."""
    call_timeout_s: float = 60.0
    load_timeout_s: float = 600.0
    worker_mb: float = 0.0
    timed: bool = True
    """Whether the objective comes from timing calls. If not, only more processes tell more of it."""

    def block_cost_s(self, workload: Workload, call_s: float) -> float:
        """A block ends only after a whole turn of the mix."""
        turn_s = call_s * len(shape_cycle(workload.weights) if self.long else workload.shapes)
        return self.idle_s + 0.002 + max(self.block_s + turn_s / 2, turn_s)


def pilot_pace(budget_s: float) -> Pace:
    """Nothing is known of the model yet, but a call that outlasts the budget cannot be tuned within it."""
    return Pace(call_timeout_s=max(30.0, budget_s))


def choose_pace(
    objective: Objective, workload: Workload, machine: Machine, call_s: float, load_s: float, worker_mb: float
) -> Pace:
    block_s = SHORT_BLOCK_S
    if objective not in SHORT_BLOCK_OBJECTIVES or workload.load.concurrent:
        block_s = max(LONG_BLOCK_S, min(8 * call_s * (workload.load.clients or 1), 2.0))
    if machine.throttled:
        # Within one period a wide pool runs at full speed, and only then pays for it.
        block_s = max(block_s, 6 * machine.quota_period_s)
    if workload.load.rate:
        # A block starts with an empty queue, which flatters it unless it lasts for many service times.
        block_s = max(block_s, 0.5, 20 / workload.load.rate, min(100 * call_s, 5.0))
    return Pace(
        block_s=block_s,
        long=block_s > SHORT_BLOCK_S,
        idle_s=machine.quota_period_s if machine.throttled else 0.0,
        call_timeout_s=max(10.0, 50 * call_s),
        load_timeout_s=max(60.0, 50 * load_s),
        worker_mb=worker_mb,
        timed=objective not in (Objective.MEMORY, Objective.STARTUP),
    )
