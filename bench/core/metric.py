"""The table of all that is measured. Objectives, constraints, comparisons, history and the pages all read it.

A new metric is a row here and its function in `bench.race.metrics`, or in the kind of request that has it.
"""

import math
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple, Self


class Sampling(Enum):
    SHORT_BLOCKS = auto()
    LONG_BLOCKS = auto()
    """Long enough for queues, stalls and idle spinning to show."""
    ONCE = auto()
    """A process gives one value, however long it runs."""


class Row(NamedTuple):
    name: str
    key: str
    """The key under `metrics` in JSON."""
    label: str
    unit: str
    sampling: Sampling
    quantile: float | None = None
    """Which quantile of the calls' latencies it is."""
    least_calls: int = 1
    """A tail is reported only once ten calls lie beyond it."""
    higher_is_better: bool = False
    load_affects: bool = True
    """Whether other work on the machine can change it."""
    can_be_objective: bool = True
    """Whether it can be an objective or a constraint. Only a figure that every Plan has can."""
    needs: str | None = None
    """The key of a scenario without which there is no such figure."""


class Metric(StrEnum):
    LATENCY_P50 = Row("latency_p50", "latency_p50_ms", "median latency", "ms", Sampling.SHORT_BLOCKS, 0.5)
    LATENCY_P95 = Row("latency_p95", "latency_p95_ms", "p95 latency", "ms", Sampling.LONG_BLOCKS, 0.95, 200)
    LATENCY_P99 = Row("latency_p99", "latency_p99_ms", "p99 latency", "ms", Sampling.LONG_BLOCKS, 0.99, 1000)
    THROUGHPUT = Row("throughput", "throughput_per_s", "throughput", "/s", Sampling.LONG_BLOCKS, higher_is_better=True)
    ITEM_THROUGHPUT = Row(
        *("item_throughput", "items_per_s", "throughput in items", "/s", Sampling.LONG_BLOCKS),
        higher_is_better=True,
        can_be_objective=False,
    )
    CPU_TIME = Row("cpu_time", "cpu_ms_per_request", "CPU time per request", "ms", Sampling.LONG_BLOCKS)
    MEMORY = Row("memory", "peak_memory_mb", "peak memory", "MB", Sampling.ONCE, load_affects=False)
    DEVICE_MEMORY = Row(
        *("device_memory", "peak_device_memory_mb", "peak device memory", "MB", Sampling.ONCE),
        load_affects=False,
        can_be_objective=False,
    )
    STARTUP = Row("startup", "startup_ms", "start-up time", "ms", Sampling.ONCE)
    COLD_START = Row("cold_start", "cold_start_ms", "cold start", "ms", Sampling.ONCE)
    WARM_START = Row("warm_start", "warm_start_ms", "start with a warm cache", "ms", Sampling.ONCE)
    DOWNLOAD = Row("download", "download_mb", "download", "MB", Sampling.ONCE, load_affects=False)
    TIME_TO_FIRST_TOKEN = Row(
        *("time_to_first_token", "time_to_first_token_ms", "time to first token", "ms", Sampling.SHORT_BLOCKS),
        needs="generate",
    )
    TIME_PER_TOKEN = Row(
        "time_per_token", "time_per_token_ms", "time per token", "ms", Sampling.SHORT_BLOCKS, needs="generate"
    )
    TOKEN_THROUGHPUT = Row(
        *("tokens_per_s", "tokens_per_s", "new tokens", "/s", Sampling.LONG_BLOCKS),
        higher_is_better=True,
        needs="generate",
    )
    REAL_TIME_FACTOR = Row(
        "real_time_factor", "real_time_factor", "real-time factor", "", Sampling.LONG_BLOCKS, needs="stream.every"
    )

    key: str
    label: str
    unit: str
    sampling: Sampling
    quantile: float | None
    least_calls: int
    higher_is_better: bool
    load_affects: bool
    can_be_objective: bool
    needs: str | None

    def __new__(cls, name: str, *columns: Any) -> Self:
        member = str.__new__(cls, name)
        member._value_ = name
        vars(member).update(zip(Row._fields[1:], columns, strict=True))
        return member

    @property
    def is_latency(self) -> bool:
        return self.quantile is not None

    @property
    def includes_queue(self) -> bool:
        return self.is_latency or self is Metric.TIME_TO_FIRST_TOKEN

    @property
    def is_throughput(self) -> bool:
        return self.unit == "/s"

    @property
    def is_tail(self) -> bool:
        """Whether one process has too few calls for it, so that those of all processes are pooled."""
        return self.least_calls > 1

    def show(self, value: float) -> str:
        return f"{figure(value)}{'' if self.is_throughput else ' '}{self.unit}".rstrip()

    def heading(self, suffix: str = "") -> str:
        return f"{self.label}{suffix} ({self.unit})" if self.unit else f"{self.label}{suffix}"


OBJECTIVES = tuple(metric for metric in Metric if metric.can_be_objective)
START_TIMES = (Metric.STARTUP, Metric.COLD_START, Metric.WARM_START)
TOKEN_TIMES = (Metric.TIME_TO_FIRST_TOKEN, Metric.TIME_PER_TOKEN)


def figure(value: float) -> str:
    """Format a value with three significant digits, and without an exponent."""
    magnitude = math.floor(math.log10(float(f"{abs(value):.2e}") or 1))
    return f"{value:,.{max(0, 2 - magnitude)}f}"


def times(ratio: float) -> str:
    """Format a ratio with two decimals, or more where those would leave no digit."""
    return f"{ratio:.2f}" if ratio >= 0.1 or ratio <= 0 else figure(ratio)
