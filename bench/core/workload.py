"""The requests that a Plan is measured on. The workload is given, never searched."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from bench.core.record import Record
from bench.core.request import CONTINUATION, MAIN_SESSION, CallOptions, Generation, Request, SessionCall, Stream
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
    """For each of `feeds`. Empty where no call has any."""
    items: int = 0
    """The size of a request's batch dimension. 0 where the model has none."""


class Samples(NamedTuple):
    """Those that accuracy is judged on, or one part of them."""

    feeds: Sequence[str]
    names: Sequence[str]
    task: Task | None = None


class Workload(Record):
    shapes: tuple[Shape, ...]
    load: Load = Load()
    io: Literal["host", "device"] = "host"
    batches: dict[int, str] = Field(default_factory=dict)
    """Batch size to a feed of that many requests."""
    accuracy_feeds: tuple[str, ...] = ()
    """Every other sample from the first, up to a number: those that calibration, selection and screening see."""
    held_out_feeds: tuple[str, ...] = ()
    """The rest, which give the final figure."""
    sample_names: tuple[str, ...] = ()
    task: Task | None = None
    """Where those samples have labels."""
    preparation: tuple[str, ...] = ()
    """What was done to the user's data, in sentences."""
    previews: tuple[Preview, ...] = ()
    data_sha256: str = ""
    bounds: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = Field(default_factory=dict)
    """For each input with a dynamic dimension, the smallest and largest shape over all the feeds."""
    constant_dims: dict[str, int] = Field(default_factory=dict)
    """The symbolic dimensions that have one size in all the feeds."""
    models: dict[str, "Workload"] = Field(default_factory=dict)
    """Of a scenario with `models`: each one's own, in the order in which they are written."""
    requests: dict[str, Request] = Field(default_factory=dict)
    """The feeds of its shapes are then keys of this, and no files."""
    model: str | None = None
    """The name of the model, in one of those."""
    generation: Generation | None = None
    stream: Stream | None = None
    """Each feed is then a prompt, or a whole stream."""

    @property
    def parts(self) -> dict[str, "Workload"]:
        """By the name of their session."""
        return self.models or dict.fromkeys(self.generation.sessions if self.generation else [MAIN_SESSION], self)

    @property
    def has_stages(self) -> bool:
        """Whether a request's time is shown by model, or by prompt and decoding."""
        return bool(self.models or self.generation)

    def under(self, load: Load) -> Self:
        """Streams with a clock set the rate, and a rate sets their number."""
        if self.stream and (every_ms := self.stream.every_ms):
            streams = max(1, int(load.rate * every_ms / 1e3 + 1e-6)) if load.rate else load.streams or 1
            load = load.replace(streams=streams, rate=1e3 * streams / every_ms)
        return self.replace(load=load)

    def shortened(self) -> Self:
        """With the fewest tokens that call every session of a generation in every way."""
        own = self.generation
        return self.replace(generation=own and own.replace(new_tokens=min(2, own.new_tokens)))

    def with_models(self, models: Mapping[str, "Workload"]) -> "Workload":
        """Its samples for accuracy are those of all of them."""
        return self.replace(
            models=dict(models),
            accuracy_feeds=tuple(feed for own in models.values() for feed in own.accuracy_feeds),
            held_out_feeds=tuple(feed for own in models.values() for feed in own.held_out_feeds),
        )

    @property
    def scored_feeds(self) -> list[str]:
        """In the order of `sample_names`."""
        pairs = zip_longest(self.accuracy_feeds, self.held_out_feeds)
        return [feed for pair in pairs for feed in pair if feed]

    @property
    def has_data(self) -> bool:
        """Whether its requests are the user's own samples. The first release did not store their preparation."""
        return bool(self.preparation) or any(not name.startswith("generated ") for name in self.sample_names[:1])

    def samples(self) -> "Samples":
        return Samples(self.scored_feeds, self.sample_names, self.task)

    def scored(self, held_out: bool) -> "Samples":
        feeds = self.held_out_feeds if held_out else self.accuracy_feeds
        own = {*feeds}
        numbers = [number for number, feed in enumerate(self.scored_feeds[: len(self.sample_names)]) if feed in own]
        task = self.task and self.task.replace(labels=tuple(self.task.labels[number] for number in numbers))
        return Samples(feeds, [self.sample_names[number] for number in numbers], task)

    @property
    def calls(self) -> list[SessionCall]:
        """Those of all `requests`."""
        return [call for request in self.requests.values() for call in request.calls]

    @property
    def gap_ms(self) -> float:
        """What the average request spends between its calls."""
        gaps = [sum(call.work_ms + call.wait_ms for call in request.calls) for request in self.requests.values()]
        return sum(gap * weight for gap, weight in zip(gaps, self.weights, strict=False))

    def model_of(self, feed: str) -> str | None:
        """Under `models`, the one that takes this file."""
        if not self.models:
            return self.model
        owners = {call.feed: call.session for call in self.calls}
        for name, own in self.models.items():
            owners |= dict.fromkeys([*own.feeds, *own.accuracy_feeds, *own.held_out_feeds], name)
        return owners.get(feed)

    @property
    def input_names(self) -> list[str]:
        return [note.name for note in self.shapes[0].inputs]

    @property
    def feeds(self) -> list[str]:
        return [feed for shape in self.shapes for feed in shape.feeds]

    @property
    def weights(self) -> list[float]:
        total = sum(shape.weight for shape in self.shapes)
        return [shape.weight / total for shape in self.shapes]

    @property
    def items(self) -> float:
        """In the average request."""
        return sum(shape.items * weight for shape, weight in zip(self.shapes, self.weights, strict=True))

    def request(self, feed: str) -> Request:
        """For one of `feeds`, or the one call that takes a file."""
        if feed in self.requests:
            return self.requests[feed]
        if own := self.generation:
            call = SessionCall(session=own.sessions[0], feed=feed, inputs=(*self.input_names, CONTINUATION))
            return Request(calls=(call,), generation=own, with_tokens=bool(self.task))
        session = (self.models and self.model_of(feed)) or MAIN_SESSION
        inputs = next((call.inputs for call in self.calls if call.feed == feed), self.parts[session].input_names)
        call = SessionCall(session=session, feed=feed, inputs=tuple(inputs), options=self.options_of(feed))
        return Request(calls=(call,), stream=self.stream)

    def options_of(self, feed: str) -> CallOptions:
        """A batch is made of the first request."""
        known = {file: own for shape in self.shapes for file, own in zip(shape.feeds, shape.options, strict=False)}
        return known.get(self.feeds[0] if feed in self.batches.values() else feed, CallOptions())

    def called_plainly(self) -> Self:
        """With calls that ask for all outputs, and have no RunOptions."""
        requests = {
            key: request.replace(calls=tuple(call.replace(options=CallOptions()) for call in request.calls))
            for key, request in self.requests.items()
        }
        models = {name: own.called_plainly() for name, own in self.models.items()}
        shapes = tuple(shape.replace(options=()) for shape in self.shapes)
        return self.replace(shapes=shapes, requests=requests, models=models)

    def relocated(self, move: Callable[[str], str]) -> "Workload":
        """With each file's path passed through `move`."""
        moved = {
            "shapes": tuple(shape.replace(feeds=tuple(map(move, shape.feeds))) for shape in self.shapes),
            "batches": {size: move(file) for size, file in self.batches.items()},
            "accuracy_feeds": tuple(map(move, self.accuracy_feeds)),
            "held_out_feeds": tuple(map(move, self.held_out_feeds)),
            "task": self.task and self.task.replace(tokenizer=self.task.tokenizer and move(self.task.tokenizer)),
            "previews": tuple(each.replace(image=each.image and move(each.image)) for each in self.previews),
            "models": {name: own.relocated(move) for name, own in self.models.items()},
            "requests": {
                move(key): Request(calls=tuple(call.replace(feed=move(call.feed)) for call in request.calls))
                for key, request in self.requests.items()
            },
        }
        return self.replace(**moved)

    @property
    def files(self) -> set[str]:
        found: dict[str, str] = {}
        self.relocated(lambda file: found.setdefault(file, file))
        return found.keys() - self.requests.keys()

    def without_scored(self) -> Self:
        """With only the requests that are timed."""
        models = {name: own.without_scored() for name, own in self.models.items()}
        return self.replace(accuracy_feeds=(), held_out_feeds=(), sample_names=(), task=None, models=models)

    @property
    def checked_feeds(self) -> list[str]:
        """One for each shape, and of a request with several calls the first of each model."""
        firsts = ({call.session: call.feed for call in reversed(each.calls)} for each in self.requests.values())
        own = dict.fromkeys(feed for first in firsts for feed in first.values())
        return [*own] or [shape.feeds[0] for shape in self.shapes]

    @property
    def fixed_shapes(self) -> dict[str, tuple[int, ...]]:
        """The dynamic inputs that have one shape in all the feeds."""
        return {name: smallest for name, (smallest, largest) in self.bounds.items() if smallest == largest}


def dtype_name(array: Any) -> str:
    return "string" if array.dtype.kind == "U" else str(array.dtype.name)
