"""What measuring yields, in the shape in which it is stored and printed as JSON."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

from pydantic import Field, computed_field, create_model

from bench.core.accuracy import Score
from bench.core.config import Config
from bench.core.interval import Interval
from bench.core.metric import Metric
from bench.core.plan import Plan
from bench.core.quality import Quality
from bench.core.record import Record
from bench.core.task import TaskMetric


class Notice(Record):
    """A warning: the observation, its likely cause and the next step."""

    code: str
    message: str


class Finding(Record):
    """Something worth knowing about a model or a result."""

    code: str
    cause: str
    """The observation, with its evidence."""
    remedy: str


class _Metrics(Record):
    """An interval, or null, under the key of each Metric."""

    def of(self, objective: Metric) -> Interval | None:
        interval: Interval | None = getattr(self, objective.key)
        return interval


if TYPE_CHECKING:
    Metrics = _Metrics
else:
    Metrics = create_model("Metrics", __base__=_Metrics, **{metric.key: (Interval | None, None) for metric in Metric})


def worth_showing(metrics: Iterable[Metric], figures: Sequence[Metrics]) -> list[Metric]:
    """Leave out the throughput in items where a request is one item, so that it is not given twice."""
    items, requests = ([each.of(metric) for each in figures] for metric in (Metric.ITEM_THROUGHPUT, Metric.THROUGHPUT))
    return [metric for metric in metrics if metric is not Metric.ITEM_THROUGHPUT or (any(items) and items != requests)]


class Difference(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"
    NEW = "new"
    """There is no old side to compare with."""


class Verdict(StrEnum):
    IMPROVED = "improved"
    KEEP_BASELINE = "keep_baseline"
    MEETS_CONSTRAINTS = "meets_constraints"
    INFEASIBLE = "infeasible"
    INCONCLUSIVE = "inconclusive"


class TrialState(StrEnum):
    COMPLETE = "complete"
    PRUNED = "pruned"
    """Stopped early as a clear loser."""
    REJECTED = "rejected"
    """Ran, but gave other outputs or did not run where it was asked to."""
    FAILED = "failed"


class Rejection(StrEnum):
    OUTPUTS = "outputs"
    ACCURACY = "accuracy"
    UNPROVEN = "unproven"
    """It can change the answers, and they could not be compared. It may be offered as an opportunity."""
    FAILED_REQUESTS = "failed_requests"
    IDLE_PROVIDER = "idle_provider"
    PLACEMENT = "placement"
    """Its threads or its memory were not where its Plan puts them."""


class NodePlacement(Record):
    nodes: dict[str, int]
    """The number of nodes, by ORT's name for their provider."""
    fallback_operators: dict[str, int]
    copies: int
    """Memcpy nodes between host and device."""

    def share(self, provider: str) -> float:
        return self.nodes.get(provider, 0) / max(1, sum(self.nodes.values()))


class Trial(Record):
    """One screened Plan. Its figures guide the search and are never the result."""

    number: int
    config: Config
    changes: Config
    """The options that differ from the baseline's."""
    plan_key: str
    runtime: str
    state: TrialState
    cause: str | None = None
    rejection: Rejection | None = None
    ratio: float | None = None
    """Its cost over the baseline's, or over the first that held the rate. Below 1 is better, for any objective."""
    error: float | None = None
    """The standard error of the log of `ratio`, within and between processes."""
    violation: float = 0.0
    """Its largest relative miss of a constraint. Below 0 it is headroom."""
    overloaded: bool = False
    offered_per_s: float | None = None
    """The rate at which requests arrived, if there was one."""
    metrics: dict[str, float] = Field(default_factory=dict)
    accuracy: Score | None = None
    """A lossy Plan's score on the tuning samples."""
    notes: tuple[str, ...] = ()
    """What was done to its model."""
    placement: NodePlacement | None = None
    build_s: float | None = None
    """Time to compile an engine into the cache, which start-up time leaves out."""
    held_per_s: float | None = None
    """In a search for capacity, the highest rate that it held."""
    ready_s: float = 0.0
    """The time from starting its processes to a warm session."""
    duration_s: float = 0.0

    @property
    def gain(self) -> float | None:
        """The inverse of `ratio`, as the terminal shows it. Above 1 is better."""
        return 1 / self.ratio if self.ratio else None


class ThreadPlacement(Record):
    """What the OS said of one replica after it had run."""

    masks: dict[str, int] = Field(default_factory=dict)
    """A CPU list to the number of threads that have it as their mask."""
    memory_policy: str | None = None
    pages_by_node: dict[int, int] = Field(default_factory=dict)


class LateChunks(Record):
    """The chunks of a stream that were not done when the next was due."""

    late: int
    of: int

    def __str__(self) -> str:
        return f"{self.late:,} of {self.of:,}"


class RequestTime(Record):
    """Where the time of a server's average request goes."""

    in_ort_ms: float
    own_code_ms: float
    """What a request takes outside ORT while it is alone, with the HTTP stack and the loopback."""
    waiting_ms: float
    """The rest, for a worker, a CPU or a batch."""
    generator_cores: float
    """The CPUs that bench used to send the requests."""


class Sustained(Record):
    """One process that ran without a pause, on a device that had cooled."""

    metric: Metric
    first: float
    last: float
    """Its figure in the first and in the last quarter of that time."""
    seconds: float
    first_c: float | None = None
    last_c: float | None = None


class Measured(Record):
    """A Config with figures from fresh processes."""

    name: str
    config: Config
    changes: Config = Field(default_factory=dict)
    plan: Plan
    metrics: Metrics
    shapes: dict[str, Metrics] = Field(default_factory=dict)
    """Latencies for each shape of a mix."""
    token_ms: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """For each shape of a generation, the median time of each token after the first."""
    late_chunks: LateChunks | None = None
    request_time: RequestTime | None = None
    sustained: Sustained | None = None
    improvement: Interval | None = None
    """Its ratio to the baseline. Above 1 is better."""
    difference: Difference | None = None
    load_margin: float = 1.0
    """The largest ratio that the other load in its race could explain."""
    swayed: bool = False
    """Whether other load may have made or hidden that difference."""
    overloaded: bool = False
    offered_per_s: float | None = None
    """The rate at which requests arrived, if there was one."""
    unmet: tuple[str, ...] = ()
    """The constraints that it misses, in words."""
    unsettled: tuple[str, ...] = ()
    """The constraints that it was shown neither to meet nor to miss."""
    violation: float = 0.0
    processes: int = 0
    replicas: tuple[ThreadPlacement, ...] = ()
    gpu_clock_mhz: int | None = None
    accuracy: Score | None = None
    """A lossy Plan's score on the held-out samples."""
    quality: Quality | None = None
    notes: tuple[str, ...] = ()
    placement: NodePlacement | None = None
    build_s: float | None = None

    @property
    def meets_constraints(self) -> bool:
        return not (self.unmet or self.unsettled)


class ProviderState(StrEnum):
    MEASURED = "measured"
    UNAVAILABLE = "unavailable"
    FAILED = "failed"
    SKIPPED = "skipped"


class ProviderStatus(Record):
    status: ProviderState
    reason: str | None = None
    runtime: str | None = None
    is_absent: bool = False
    """Whether nobody named it, and the machine has no hardware or build for it."""


class CapacityStep(Record):
    trial: int
    rate_per_s: float
    latency_ms: float | None
    """Null where the rate was overload."""
    held: bool
    confirmed: bool


class Capacity(Record):
    rate_per_s: float | None
    """The highest rate confirmed, or null where none was."""
    streams: int | None = None
    """That rate as a number of streams."""
    failed_per_s: float | None = None
    """The lowest higher rate at which the latency missed its limit, or null where none was seen to."""
    failed_streams: int | None = None
    limit: Metric
    limit_ms: float
    demand_per_s: float | None = None
    machines: int | None = None
    """How many like this one the demand needs."""
    steps: tuple[CapacityStep, ...] = ()


class Worth(Record):
    option: str
    gain: Interval | None = None
    """The gain of the winner over the winner without this option."""
    note: str | None = None
    """Why there is no such figure, or why it is unproven."""
    dropped: bool = False


class Opportunity(Record):
    """A gain that needs the user's consent, and so is never recommended."""

    code: str
    change: str
    metric: Metric
    gain: Interval
    """The gain in that metric over the recommendation."""
    price: str
    next_step: str
    unproven: str | None = None
    """Where its only trade-off is that its answers were not shown to be the same, the code of the reason."""


class Application(Record):
    """What the recommendation did for the user's own command."""

    improvement: Interval | None = None
    """The gain of the whole command over the command without the options. Null where that was not measured."""
    difference: Difference | None = None
    replay: Interval | None = None
    """What the replay of its calls gained from the same options."""
    changes: Config = Field(default_factory=dict)
    metric: Metric | None = None
    before: Interval | None = None
    after: Interval | None = None
    """That metric for one run of the command, without and with the options."""
    runs: int = 0
    """The number of runs of each side."""
    problem: str | None = None
    """How the command failed with the options."""
    prints_otherwise: bool = False
    """Whether it prints the same in every run without the options, and something else with them."""
    workers: int | None = None
    metrics: Metrics | None = None
    request_time: RequestTime | None = None
    """Where the command is a server: its workers with the recommendation, and the figures of its HTTP requests."""

    @property
    def holds(self) -> bool | None:
        """Whether the command gains from the options, or None where that is unsettled."""
        if self.problem or self.difference in (Difference.SAME, Difference.SLOWER):
            return False
        return True if self.difference is Difference.FASTER else None


class Decoding(Record):
    """What a generation's recommendation writes, and how near it is to the limit of the machine's memory."""

    prompt: str
    text: str
    original_text: str | None = None
    """What the original writes, if the recommendation is lossy. Without a tokenizer all three are token ids."""
    cache_mb_per_token: float
    state_mb: float = 0.0
    """The convolution and recurrent states of one sequence, which do not grow."""
    read_mb_per_token: float | None = None
    """The size of the weights and the cache together."""
    bandwidth_gb_per_s: float | None = None
    """The bandwidth of a plain read of as many bytes, on all allowed CPUs."""
    bandwidth_share: float | None = None


class Result(Record):
    verdict: Verdict
    improvement: Interval | None
    """The gain of `best` over the baseline. Null only where one of them was overloaded."""
    baseline: Measured
    best: Measured | None
    nearest: Measured | None = None
    """What came closest to the constraints, where nothing met them."""
    finalists: tuple[Measured, ...] = ()
    over_provider_defaults: Interval | None = None
    settling_budget_s: float | None = None
    """The budget that should settle an inconclusive run, and try what is `untried`."""
    disturbed: bool = False
    """Whether other load or throttling disturbed the race."""
    capacity: Capacity | None = None
    worth: tuple[Worth, ...] = ()
    lead: dict[str, Worth] = Field(default_factory=dict, exclude=True)
    """The gain of `best` over each other candidate of its race, by that one's name."""
    could_gain: dict[str, float] = Field(default_factory=dict, exclude=True)
    """The most by which each of those could beat `best`."""
    headroom: float | None = None
    """The most by which any candidate that was raced could still beat `best`, as a ratio."""
    untried: tuple[str, ...] = ()
    """The options that are likely to gain for the objective, and that the budget left out."""
    no_gain: frozenset[str] = Field(frozenset(), exclude=True)
    """The codes of the changes with a trade-off that were timed, and gained little or nothing."""
    opportunities: tuple[Opportunity, ...] = ()
    application: Application | None = None
    task_metrics: tuple[TaskMetric, ...] = ()
    """One for each model whose samples have labels, taken on all its samples."""
    race: int = 1
    """The race that these figures come from."""
    repeated_heats: tuple[int, ...] = ()
    """Its heats that were disturbed and repeated, and are in no figure."""
    cautions: tuple[Notice, ...] = Field((), exclude=True)
    """Warnings about that race. They are stored among the run's warnings."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def task_metric(self) -> TaskMetric | None:
        return next(iter(self.task_metrics), None)
