"""Which rates to offer, in a search for the highest that holds."""

import math
from collections.abc import Callable, Mapping

from bench.core.metric import Metric
from bench.core.result import Measured
from bench.execution.sample import MAX_UTILIZATION
from bench.race.constants import MOST_PROBES, RATE_STEP
from bench.race.constraints import violation
from bench.race.heat import Heat


def highest_rate(
    probe: Callable[[float], Heat], limits: Mapping[Metric, float], first: float, to_beat: float | None
) -> tuple[float, Heat]:
    """By bisection, and 0 where it holds no more than `to_beat`. Returns the heat that shows it."""
    rate = RATE_STEP * to_beat if to_beat else first
    held, failed, shown = 0.0, math.inf, None
    for number in range(MOST_PROBES):
        heat = probe(rate)
        ((name, sample),) = heat.samples.items()
        if sample.rejection:
            return 0.0, heat
        if violation(heat, name, limits) <= 0:
            held, shown = rate, heat
        else:
            failed = rate
        # With little to do, or before batches fill, utilization says nothing of where the queue gives way.
        ceiling = min(failed, MAX_UTILIZATION * rate / sample.utilization if sample.utilization else 3 * rate)
        if (held and ceiling < RATE_STEP * held) or (not held and (to_beat or number == 2)):
            break
        rate = (held + ceiling) / 2 if held else ceiling / 3
    return held, shown or heat


def lower_rate(rate: float, nearest: Measured) -> float:
    """The next to race, after one at which no candidate was shown to hold."""
    return rate * (0.9 if nearest.overloaded or nearest.violation < 0.25 else 0.8)
