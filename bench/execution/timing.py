"""Sizes of blocks and time-outs, taken from a pilot so that a 50 µs model and a 2 s model both work."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.core.machine import Machine
from bench.core.metric import Metric, Sampling
from bench.core.workload import Workload
from bench.execution.candidate import Pilot
from bench.execution.schedule import shape_cycle

SHORT_BLOCK_S = 0.03
LONG_BLOCK_S = 0.2


@dataclass(frozen=True)
class Timing:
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


def pilot_timing(budget_s: float) -> Timing:
    """Nothing is known of the model yet, but a call that outlasts the budget cannot be tuned within it."""
    return Timing(call_timeout_s=max(30.0, budget_s))


def choose_timing(objective: Metric, workload: Workload, machine: Machine, pilots: Sequence[Pilot]) -> Timing:
    call_s, block_s = max(pilot.call_s for pilot in pilots), SHORT_BLOCK_S
    if objective.sampling is Sampling.LONG_BLOCKS or workload.load.concurrent:
        block_s = max(LONG_BLOCK_S, min(8 * call_s * (workload.load.clients or 1), 2.0))
    if machine.throttled:
        # Within one period a wide pool runs at full speed, and only then pays for it.
        block_s = max(block_s, 6 * machine.quota_period_s)
    if workload.load.rate:
        # A block starts with an empty queue, which flatters it unless it lasts for many service times.
        block_s = max(block_s, 0.5, 20 / workload.load.rate, min(100 * call_s, 5.0))
    return Timing(
        block_s=block_s,
        long=block_s > SHORT_BLOCK_S,
        idle_s=machine.quota_period_s if machine.throttled else 0.0,
        call_timeout_s=max(10.0, 50 * call_s),
        load_timeout_s=max(60.0, 50 * max(pilot.load_s for pilot in pilots)),
        worker_mb=max(pilot.memory_mb for pilot in pilots),
        timed=objective.sampling is not Sampling.ONCE,
    )
