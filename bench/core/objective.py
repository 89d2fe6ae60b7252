"""What can be optimized or limited."""

import math
from enum import StrEnum


class Objective(StrEnum):
    LATENCY_P50 = "latency_p50"
    LATENCY_P95 = "latency_p95"
    LATENCY_P99 = "latency_p99"
    THROUGHPUT = "throughput"
    CPU_TIME = "cpu_time"
    MEMORY = "memory"
    STARTUP = "startup"

    @property
    def metric(self) -> str:
        """Its key in `metrics`."""
        return _FACTS[self][0]

    @property
    def label(self) -> str:
        return _FACTS[self][1]

    @property
    def unit(self) -> str:
        return _FACTS[self][2]

    @property
    def higher_is_better(self) -> bool:
        return self is Objective.THROUGHPUT

    @property
    def is_latency(self) -> bool:
        return self in QUANTILES

    def show(self, value: float) -> str:
        return f"{figure(value)}{'' if self.unit.startswith('/') else ' '}{self.unit}"


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value) or 1)))}f}"


_FACTS = {
    Objective.LATENCY_P50: ("latency_p50_ms", "median latency", "ms"),
    Objective.LATENCY_P95: ("latency_p95_ms", "p95 latency", "ms"),
    Objective.LATENCY_P99: ("latency_p99_ms", "p99 latency", "ms"),
    Objective.THROUGHPUT: ("throughput_per_s", "throughput", "/s"),
    Objective.CPU_TIME: ("cpu_ms_per_request", "CPU time per request", "ms"),
    Objective.MEMORY: ("peak_memory_mb", "peak memory", "MB"),
    Objective.STARTUP: ("startup_ms", "start-up time", "ms"),
}

QUANTILES = {Objective.LATENCY_P50: 0.5, Objective.LATENCY_P95: 0.95, Objective.LATENCY_P99: 0.99}

# A tail is reported only once ten calls lie beyond it.
TAIL_CALLS = {Objective.LATENCY_P95: 200, Objective.LATENCY_P99: 1000}
