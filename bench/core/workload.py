"""The requests that a Plan is measured on, and the contract of a kind of request.

A Workload's own methods are those of plain calls on one model. Each other kind is a subclass in `bench.requests`, which
overrides what differs. So the code that searches, races, reports and deploys never asks which kind it has.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, computed_field

from bench.core.accuracy import Gate
from bench.core.block import Block, Floats
from bench.core.config import Config
from bench.core.metric import Metric
from bench.core.outputs import Outputs
from bench.core.plan import Call
from bench.core.quality import Doubt
from bench.core.record import Record
from bench.core.request import MAIN_SESSION, CallOptions, Request, SessionCall
from bench.core.task import Task
from bench.core.text import counted


class Load(Record):
    rate: float | None = None
    """Poisson arrivals per second. Without it, callers send requests back to back."""
    clients: int | None = None
    """Calls in flight at most, over all replicas. Without it, one for each replica."""
    streams: int | None = None
    """Each has its own state. Where they have a clock, `rate` is that of all their chunks, which arrive on time."""

    @property
    def concurrent(self) -> bool:
        return (self.clients or 1) > 1

    @property
    def offered(self) -> str:
        return counted(self.streams, "stream") if self.streams else f"{round(self.rate or 0, 2):,.12g} requests/s"

    def rate_of(self, demand: float) -> float:
        """A demand is a number of streams like these, or else a rate already."""
        return demand * self.rate / self.streams if self.streams and self.rate else demand


class Batching(Record):
    """How the batcher can serve a model."""

    sizes: tuple[int, ...]
    padded: tuple[str, ...] = ()
    """The inputs whose second axis is a length, where a mask lets it be padded."""
    padded_lengths: tuple[int, int] = (0, 0)
    """Those of the shortest and the longest sample. No other length can be checked."""


class InputNote(Record):
    """How one input was filled, for the user to see."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    values: str


class Preview(Record):
    """One sample as it was prepared, for the user to see."""

    name: str
    label: str | None = None
    text: str
    image: str | None = None
    """A PNG file."""


class Shape(Record):
    label: str
    weight: float = 1.0
    inputs: tuple[InputNote, ...]
    feeds: tuple[str, ...]
    """Files of one request each: an .npz whose arrays are in the order of `inputs`."""
    options: tuple[CallOptions, ...] = ()
    """The options for each of `feeds`. Empty where no call has any."""
    items: int = 0
    """The size of a request's batch dimension. 0 where the model has none."""


class Samples(NamedTuple):
    """The samples that accuracy is judged on, or one part of them."""

    feeds: Sequence[str]
    names: Sequence[str]
    task: Task | None = None


class TracedCall(NamedTuple):
    session: str
    stage: str
    """Its name in the tables of a profile."""
    stands_for: int = 1
    """The number of such calls in a whole request."""


class DeployNotes(NamedTuple):
    """What the READMEs of a deployment say about a kind of request, in Markdown."""

    example: str = ""
    """How to make a request in Python, where that is more than one call of a session."""
    loop: str = ""
    """What a program must do between calls."""
    fed_back: str = ""
    """A noun for what one call hands to the next."""
    dispatch: str = (
        "Give each request to whichever replica is free, from one queue: "
        "round-robin gives longer tails than were measured."
    )
    batching: str = ""


class RequestScores:
    """Figures of a lossy model that only one kind of request has. This base class has none."""

    def add(self, want: Outputs, got: Outputs) -> None:
        """Take the outputs of the original and of the lossy model for one sample."""

    def figures(self) -> dict[str, Any]:
        """Fields of a Score."""
        return {}


class Workload(Record):
    kind: str = "calls"
    shapes: tuple[Shape, ...]
    load: Load = Load()
    io: Literal["host", "device"] = "host"
    batches: dict[int, str] = Field(default_factory=dict)
    """Batch size to a feed of that many requests."""
    stacks_rows: bool = False
    """Whether those lie along the first axis of every input."""
    batching: Batching | None = None
    """It is set in place of `batches`, where requests differ and are batched as they come."""
    accuracy_feeds: tuple[str, ...] = ()
    """Every other sample from the first, up to a number: those that calibration, selection and screening see."""
    held_out_feeds: tuple[str, ...] = ()
    """The rest, which give the final figure."""
    sample_names: tuple[str, ...] = ()
    task: Task | None = None
    preparation: tuple[str, ...] = ()
    """What was done to the user's data, in sentences."""
    previews: tuple[Preview, ...] = ()
    data_sha256: str = ""
    bounds: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = Field(default_factory=dict)
    """For each input with a dynamic dimension, the smallest and largest shape over all the feeds."""
    constant_dims: dict[str, int] = Field(default_factory=dict)
    """The symbolic dimensions that have one size in all the feeds."""
    model: str | None = None
    """The name of its model, where it is one part of a request with several."""

    is_one_call: ClassVar[bool] = True
    """Whether a request is one call that does not depend on any other."""
    parts_run_alone: ClassVar[bool] = True
    """Whether each session can be called without the others."""
    is_bound_by_weights: ClassVar[bool] = False
    """Whether reading the weights takes most of the time, so that smaller ones are the first thing to try."""
    needs_command: ClassVar[bool] = False
    """Whether only the user's own program can serve the requests that are timed. Workers then replay its calls."""
    replicas_per_cpu: ClassVar[int] = 1
    """More than one can gain where a request also waits for something else."""
    requests_in_a_check: ClassVar[int] = 1
    """The outputs of one sample can take as long as this many timed requests."""
    stage_noun: ClassVar[str | None] = None
    """What a profile divides the time of a request by. None where it is one call."""
    sample_noun: ClassVar[str] = "sample"
    has_chunks: ClassVar[bool] = False
    """Whether the outputs of a sample, and its inputs that are not `state`, have a first axis of calls."""
    token_inputs: ClassVar[tuple[str, ...]] = ()
    """The arrays of a feed that hold tokens."""
    scores: ClassVar[type[RequestScores] | None] = None
    """What judges a lossy model, in place of the classes and the boxes in its outputs."""
    scored_outputs: ClassVar[tuple[str, ...]] = ()
    """The outputs that only `scores` reads."""
    exact_outputs: ClassVar[tuple[str, ...]] = ()
    """The outputs that are held to the tolerance, and that no gate reads."""

    @classmethod
    def like(cls, other: "Workload", **fields: Any) -> Self:
        """Make a workload of this kind, with the feeds and the samples of another."""
        return cls(**{name: getattr(other, name) for name in Workload.model_fields if name != "kind"}, **fields)

    # Its files and its samples.

    @property
    def input_names(self) -> list[str]:
        return [note.name for note in self.shapes[0].inputs]

    @property
    def feeds(self) -> list[str]:
        """The feeds that are timed."""
        return [feed for shape in self.shapes for feed in shape.feeds]

    @property
    def weights(self) -> list[float]:
        total = sum(shape.weight for shape in self.shapes)
        return [shape.weight / total for shape in self.shapes]

    @property
    def items(self) -> float:
        """The number of items in the average request."""
        return sum(shape.items * weight for shape, weight in zip(self.shapes, self.weights, strict=True))

    @property
    def fixed_shapes(self) -> dict[str, tuple[int, ...]]:
        """The dynamic inputs that have one shape in all the feeds."""
        return {name: smallest for name, (smallest, largest) in self.bounds.items() if smallest == largest}

    @property
    def scored_feeds(self) -> list[str]:
        """The feeds of all samples, in the order of `sample_names`."""
        pairs = zip_longest(self.accuracy_feeds, self.held_out_feeds)
        return [feed for pair in pairs for feed in pair if feed]

    @property
    def checked_feeds(self) -> list[str]:
        """The few feeds whose outputs are checked in every process."""
        return [shape.feeds[0] for shape in self.shapes]

    @property
    def has_data(self) -> bool:
        """Whether its requests are the user's own samples."""
        return bool(self.preparation or (self.sample_names and not self.sample_names[0].startswith("generated ")))

    def samples(self) -> Samples:
        return Samples(self.scored_feeds, self.sample_names, self.task)

    def paired_feeds(self, other: "Workload") -> dict[str, str]:
        """Map each feed to the one that another workload has made of the same sample.

        A tokenizer decides which samples are timed. So only timed feeds that are no samples pair by position.
        """
        timed = other.feeds if len(other.feeds) == len(self.feeds) else self.feeds
        return dict(zip([*self.feeds, *self.scored_feeds], [*timed, *other.scored_feeds], strict=True))

    def scored(self, held_out: bool) -> Samples:
        feeds = self.held_out_feeds if held_out else self.accuracy_feeds
        own = {*feeds}
        numbers = [number for number, feed in enumerate(self.scored_feeds[: len(self.sample_names)]) if feed in own]
        task = self.task.replace(labels=tuple(self.task.labels[number] for number in numbers)) if self.task else None
        return Samples(feeds, [self.sample_names[number] for number in numbers], task)

    def without_scored(self) -> Self:
        """Return a copy with only the requests that are timed."""
        cleared = {"accuracy_feeds": (), "held_out_feeds": (), "sample_names": (), "task": None}
        return self.with_each_model(lambda own: own.replace(**cleared))

    def relocated(self, move: Callable[[str], str]) -> Self:
        """Return a copy with each file's path passed through `move`."""
        task = self.task
        if task and task.tokenizer:
            task = task.replace(tokenizer=move(task.tokenizer))
        return self.replace(
            shapes=tuple(shape.replace(feeds=tuple(map(move, shape.feeds))) for shape in self.shapes),
            batches={size: move(file) for size, file in self.batches.items()},
            accuracy_feeds=tuple(map(move, self.accuracy_feeds)),
            held_out_feeds=tuple(map(move, self.held_out_feeds)),
            task=task,
            previews=tuple(each.replace(image=move(each.image)) if each.image else each for each in self.previews),
        )

    @property
    def files(self) -> set[str]:
        found: dict[str, str] = {}
        for own in self.separate_models:
            own.relocated(lambda file: found.setdefault(file, file))
        return {*found}

    # Its models.

    @property
    def parts(self) -> Mapping[str, "Workload"]:
        """What each session is called with, by its name."""
        return {self.model or MAIN_SESSION: self}

    @property
    def separate_models(self) -> Sequence["Workload"]:
        """The parts that have samples of their own, and whose answers are judged apart."""
        return [self]

    def with_each_model(self, change: Callable[[Any], Any]) -> Self:
        """Return a copy with each of `separate_models` passed through `change`."""
        changed: Self = change(self)
        return changed

    def part_of(self, feed: str) -> "Workload":
        """The one of `separate_models` that takes this file."""
        return self

    # Its requests.

    def request(self, feed: str) -> Request:
        """The request for one of `feeds`, or for the file of a sample."""
        inputs, options = tuple(self.input_names), self.options_of(feed)
        call = SessionCall(session=self.model or MAIN_SESSION, feed=feed, inputs=inputs, options=options)
        return Request(calls=(call,))

    def options_of(self, feed: str) -> CallOptions:
        """The options of a feed's call. A batch has those of the first request, which it is made of."""
        known = {file: own for shape in self.shapes for file, own in zip(shape.feeds, shape.options, strict=False)}
        return known.get(self.feeds[0] if feed in self.batches.values() else feed, CallOptions())

    @property
    def takes_run_options(self) -> bool:
        """Whether a Plan can give its calls RunOptions, as they have none of their own."""
        return not any(call.options.run_options for feed in self.feeds for call in self.request(feed).calls)

    def called_plainly(self) -> Self:
        """Return a copy whose calls ask for all outputs, and have no RunOptions."""
        return self.replace(shapes=tuple(shape.replace(options=()) for shape in self.shapes))

    def under(self, load: Load) -> Self:
        return self.replace(load=load)

    @property
    def least_block_s(self) -> float:
        """A shorter block would not show what this load does."""
        return 0.0

    @property
    def batch_sizes(self) -> list[int]:
        """The sizes of a batch that this load can fill, largest first."""
        if self.batching and (self.load.rate or self.load.concurrent):
            return sorted((size for size in self.batching.sizes if size <= (self.load.clients or size)), reverse=True)
        return sorted(self.batches, reverse=True) if self.load.rate else []

    def short_form(self) -> Self | None:
        """Cheaper requests that do as well for warming up and for tracing, if there are any."""
        return None

    def conflict(self, config: Config, call: Call) -> str | None:
        """Why a session with these options cannot serve it."""
        return None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def work(self) -> dict[str, Any]:
        """What must be equal, beside the inputs and the load, for the times of two workloads to be comparable."""
        return self._work()

    def _work(self) -> dict[str, Any]:
        return {}

    # Its figures.

    def times_ms(self, block: Block, metric: Metric) -> Floats | None:
        """One time for each request of a block, for a metric that is their median. None where it has no such metric."""
        return block.latency_ms if metric is Metric.LATENCY_P50 else None

    def own_figure(self, metric: Metric, blocks: Sequence[Block], busiest_share: float) -> float | None:
        """A metric that only this kind has. `busiest_share` is that of the requests which one caller serves."""
        return None

    @property
    def deadline_ms(self) -> float | None:
        """A request that takes longer is late."""
        return None

    def seconds_by_session(self, block: Block) -> dict[str, float] | None:
        """How the time of a block divides, where the block itself tells. Otherwise the worker times each session."""
        return None

    def traced_calls(self, feed: str) -> list[TracedCall]:
        return [TracedCall(call.session, call.session) for call in self.request(feed).calls]

    @property
    def gap_ms(self) -> float:
        """What the average request spends between its calls."""
        requests = [self.request(shape.feeds[0]) for shape in self.shapes]
        gaps = [sum(call.work_ms + call.wait_ms for call in request.calls) for request in requests]
        return sum(gap * weight for gap, weight in zip(gaps, self.weights, strict=True))

    # Its outputs.

    @property
    def state(self) -> dict[str, str]:
        """Each input that is carried from one request to the next, with the output that feeds it."""
        return {}

    def extent(self, outputs: Iterable[Outputs]) -> str:
        """How much the outputs of some samples cover, as words to follow their number."""
        return ""

    def doubt_about(self, gate: Gate) -> Doubt | None:
        """Why this gate cannot show what a lossy model loses."""
        return None

    def on_samples_of(self, other: "Workload") -> "Workload":
        """The feeds of another workload, in this one's loop: two models can name their cache or state differently."""
        return other

    # Reports and deployments.

    def describe(self) -> list[str]:
        """What a request is, where that is more than a call."""
        return []

    def deploy_notes(self, has_runner: bool) -> DeployNotes:
        return DeployNotes()

    def loop_code(self) -> str:
        """What `session.py` needs for a request, beside the sessions. It may call the worker's functions."""
        return ""


def dtype_name(array: Any) -> str:
    return "string" if array.dtype.kind == "U" else str(array.dtype.name)
