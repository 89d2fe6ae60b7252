"""What a scenario may say."""

import re
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from bench.core import limits
from bench.core.config import show
from bench.core.errors import suggest
from bench.core.metric import OBJECTIVES, Metric
from bench.core.task import TASK_METRICS
from bench.scenario import units
from bench.scenario.fields import (
    Count,
    FilePath,
    KeyProblem,
    Location,
    Number,
    Scalar,
    Scalars,
    Section,
    Size,
    Whole,
    Word,
    accepts,
    command_words,
    listed,
    typed_as,
)
from bench.targets.environments import is_official

# It matches the provider options through which ORT loads a library or writes a file.
NAMES_A_FILE = r"(?<!pro)file|path|folder|dir|lib|dump|cache|config"

OWN_URL = r"http://(127\.0\.0\.1|localhost|\[::1\]):\{port\}([/?]\S*)?"

LEAST_RATE, MOST_RATE = 1000, 768_000
OF_THE_LABELS = ("labels", "pair_by", "label_offset", "labels_table")
OF_THE_DATA = (*OF_THE_LABELS, "columns", "table", "preprocess", "max_samples", "tokenizer")


Seconds = Annotated[float, *typed_as(units.seconds)]
Milliseconds = Annotated[float, *typed_as(units.milliseconds)]
Megabytes = Annotated[float, *typed_as(units.megabytes)]
PerSecond = Annotated[float, *typed_as(units.per_second, "number", "string")]
Share = Annotated[float, *typed_as(units.share)]
TensorShape = Annotated[tuple[int, ...], *typed_as(units.shape, "array", "string", "integer")]
Names = Annotated[list[str], accepts(str | list[str], listed)]
Tokens = Annotated[Count, Field(le=limits.TOKENS)]
PromptLengths = Annotated[list[Tokens], Field(max_length=limits.PROMPT_LENGTHS), accepts(int | list[int], listed)]
BatchSize = Annotated[Count, Field(le=4096)]


class Input(Section):
    shape: TensorShape | None = None
    """Its shape, such as 1x3x224x224."""
    value: Scalars | None = None
    """One value for every element, or a list that fills the last axis."""
    range: tuple[Number, Number] | None = None
    """Uniform random values between these two, both included."""
    file: FilePath | None = None
    """A .npy file or an ONNX TensorProto (.pb)."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [name for name in ("value", "range", "file") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} both set the input's values. Keep one.")
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("a range is [lowest, highest].")
        return self


class MixEntry(Section):
    dims: dict[str, Size] = Field(default_factory=dict)
    """As `dims`, for this entry."""
    inputs: dict[str, Input] = Field(default_factory=dict)
    """As `inputs`, for this entry."""
    weight: Number = Field(1.0, gt=0)
    """Its share of the requests, relative to the other entries."""


class _Constraints(Section):
    @property
    def limits(self) -> dict[Metric, float]:
        return {Metric(name): limit for name, limit in self if limit is not None}


def _limit(metric: Metric) -> Any:
    kind: Any = {"ms": Milliseconds, "MB": Megabytes, "/s": PerSecond, "": Annotated[Number, Field(gt=0)]}[metric.unit]
    return kind | None, Field(None, description="A minimum." if metric.higher_is_better else "A maximum.")


if TYPE_CHECKING:
    Constraints = _Constraints
    ObjectiveName = Metric
else:
    Constraints = create_model("Constraints", __base__=_Constraints, **{m.value: _limit(m) for m in OBJECTIVES})
    ObjectiveName = Annotated[StrEnum("Objective", [metric.value for metric in OBJECTIVES]), AfterValidator(Metric)]


class LoadSpec(Section):
    rate: PerSecond | None = None
    """Poisson arrivals per second."""
    clients: Annotated[Count, Field(le=1024)] | None = None
    """The number of clients that send requests back to back. With `rate`, the most calls in flight."""
    streams: Annotated[Count, Field(le=limits.STREAMS)] | None = None
    """Under `stream`: the number of concurrent streams, each with its own state and start time."""


class Generate(Section):
    prompt_tokens: PromptLengths = Field(default_factory=list)
    """One prompt length or several. By default prompts from `data` keep their length, and a generated one has 128."""
    new_tokens: Tokens = 32
    """How many tokens are decoded, even after an end token."""
    batch: BatchSize = 1
    """The number of sequences in one request."""
    config: FilePath | None = None
    """The model's genai_config.json or config.json, if it is not in the model's folder."""


class StreamSpec(Section):
    state: dict[str, str] = Field(default_factory=dict)
    """Maps each state input to the output that feeds it. By default they are paired by name and shape."""
    every: Milliseconds | None = None
    """The time from one chunk to the next. Without it, a chunk follows as soon as the last is done."""
    chunks: Annotated[Count, Field(le=limits.CHUNKS)] | None = None
    """The length of a generated stream, which is 64 unless chunks are large, or of each stream of single files.

    Where the state grows, it is also the number of the late chunk that is timed.
    """


def _switched(value: object) -> object:
    if isinstance(value, bool):
        return {} if value else None
    return value


class Batch(Section):
    dim: str | None = None
    """The symbolic dimension along which requests can be stacked."""
    axes: dict[str, Size] = Field(default_factory=dict)
    """In place of `dim`: the batch axis of each input, counted from 0."""
    sizes: Annotated[list[BatchSize], Field(min_length=1), BeforeValidator(listed)] = Field(default=[1, 2, 4, 8])
    """The batch sizes to try."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.dim) == bool(self.axes):
            problem = "give this, or else `axes`." if self.dim else "this is required, or else `axes`."
            raise KeyProblem(("dim",), problem)
        return self


class Tolerance(Section):
    rtol: Number | None = Field(None, ge=0)
    """The relative tolerance."""
    atol: Number | None = Field(None, ge=0)
    """The absolute tolerance."""


def _metric_name(typed: str) -> str:
    word = re.sub(r"[\W_]+", " ", typed.lower()).strip()
    names = {name: name for name in TASK_METRICS} | {own.label.lower(): name for name, own in TASK_METRICS.items()}
    if word not in names and not re.search(r"\.py:\w+$", typed):
        raise ValueError(f"'{typed}' is not a metric. {suggest(word, TASK_METRICS)} Or write FILE.py:FUNCTION.")
    return names.get(word, typed)


class Accuracy(Section):
    min_cosine: Number | None = Field(None, gt=0, le=1)
    """The lowest cosine similarity to the original, for every sample and each part of every float output."""
    max_error: Number | None = Field(None, ge=0)
    """The largest difference in any element of a float output."""
    min_top1: Annotated[float, *typed_as(units.fraction, "number", "string"), Field(le=1)] | None = None
    """How often the top class or token must match the original's, such as 99%."""
    min_detections: Annotated[float, *typed_as(units.fraction, "number", "string"), Field(gt=0, le=1)] | None = None
    """For a detector: the least F1 of its detections against the original's, by class and overlap, such as 95%."""
    min_neighbors: Annotated[float, *typed_as(units.fraction, "number", "string"), Field(gt=0, le=1)] | None = None
    """For embeddings: the least overlap of each sample's ten nearest neighbours with the original's, such as 90%."""
    max_perplexity_rise: Annotated[float, *typed_as(units.fraction, "number", "string"), Field(lt=1)] | None = None
    """Under `generate`: how far perplexity may rise over the original's, such as 2%."""
    metric: Annotated[str, AfterValidator(_metric_name)] | None = None
    """accuracy, f1, mae or wer, on the labels. Or FILE.py:FUNCTION of (outputs, samples), where higher is better."""
    max_drop: Annotated[float, *typed_as(units.allowance, "number", "string")] | None = None
    """By how much the metric may be worse than the original's. 1% is 0.01."""

    @property
    def task_metric(self) -> str | None:
        return self.metric if self.metric in TASK_METRICS else None

    @property
    def function(self) -> str | None:
        return None if self.task_metric else self.metric

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.task_metric and TASK_METRICS[self.task_metric].is_share and (self.max_drop or 0) >= 1:
            raise KeyProblem(("max_drop",), f"{self.max_drop:g} would allow any model. Write it like 1% or 0.01.")
        if (self.metric is None) != (self.max_drop is None):
            raise ValueError("`metric` and `max_drop` go together. Give both.")
        if all(limit is None for _, limit in self):
            keys = "`min_cosine`, `max_error`, `min_top1`, `min_detections`, `min_neighbors`, `max_perplexity_rise`"
            raise ValueError(f"give {keys} or `metric`.")
        return self


class OtherProvider(Section):
    name: str
    """Its name in ORT, such as VitisAIExecutionProvider."""
    library: FilePath | None = None
    """The plug-in library that provides it."""
    runtime: str | None = None
    """DIST==VERSION of the ORT wheel that provides it."""
    device: Annotated[Literal["cpu", "accelerator"], Word] = "accelerator"
    """What it computes on."""
    device_index: Annotated[int, Field(ge=0)] = 0
    """Which of a plug-in's devices, in ORT's order."""
    device_type: str | None = None
    """ORT's name for its device's memory, such as cann. `io: device` needs it."""


class CallKeys(Section):
    """What a call is given beside its inputs."""

    outputs: Names = Field(default_factory=list)
    """The outputs that a timed call asks for. The default is all, and all are checked."""
    run_options: dict[str, Scalar] = Field(default_factory=dict)
    """The config entries of a timed call's RunOptions, and its `only_execute_path_to_fetches`."""


def _separator(typed: object) -> object:
    return "\t" if typed in ("tab", "\\t") else typed


class TableKeys(Section):
    header: bool | None = None
    """Whether the first row names the columns. If it does not, they are named 1, 2 and so on."""
    skip_lines: Size | None = None
    """How many lines stand above the table."""
    separator: Annotated[Literal[",", ";", "|", "\t", " "] | None, BeforeValidator(_separator)] = None
    """What divides the cells: a comma, a semicolon, a bar, a space or `tab`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which decides whether 1.200 is 1.2 or 1200."""
    quotes: bool | None = None
    """Whether a cell in double quotes can hold a separator or a line break. The default is true, except with tabs."""


def _sides(typed: object) -> tuple[int, ...]:
    sides = units.shape(typed)
    if len(sides) not in (1, 2) or not all(0 < side <= limits.IMAGE_SIDE for side in sides):
        step = f"Write 224, or [height, width], of 1 to {limits.IMAGE_SIDE:,} pixels."
        raise ValueError(f"'{typed}' is not a size. {step}")
    return sides


Sides = Annotated[tuple[int, ...], *typed_as(_sides, "array", "string", "integer")]
Rate = Annotated[int, *typed_as(units.hertz, "integer", "string"), Field(ge=LEAST_RATE, le=MOST_RATE)]
_listed = accepts(float | list[float], listed)


class Preprocess(Section):
    config: Location | None = None
    """A preprocessor_config.json or processor_config.json, in place of the model's own. The other keys override it."""
    size: Sides | None = None
    """The size of the model's input image: one number or [height, width]. Not needed if the model fixes it."""
    resize: Sides | None = None
    """Before the centre is cropped to `size`: the length of the shorter side, or [height, width]."""
    longest: Annotated[Count, Field(le=limits.IMAGE_SIDE)] | None = None
    """A limit on the longer side, where `resize` gives the shorter."""
    fit: Annotated[Literal["crop", "stretch", "pad"], Word] | None = None
    """Without `resize`: how an image of another aspect ratio is fitted to `size`."""
    interpolation: Annotated[Literal["bilinear", "nearest", "lanczos", "bicubic", "box", "hamming"], Word] | None = None
    """How an image is resized."""
    channels: Annotated[Literal["rgb", "bgr"], Word] | None = None
    """The order of the channels."""
    layout: Annotated[Literal["nchw", "nhwc"], Word] | None = None
    """The order of the axes. Needed only if the input's shape is ambiguous."""
    scale: Annotated[float, *typed_as(units.factor, "number", "string")] | None = None
    """Multiplies the pixels, which are 0 to 255, before `mean` and `std`. The default is 1/255."""
    mean: Annotated[list[Number], Field(min_length=1), _listed] | None = None
    """Subtracted from the scaled pixels. One value, or one for each channel."""
    std: Annotated[list[Annotated[Number, Field(gt=0)]], Field(min_length=1), _listed] | None = None
    """What they are then divided by."""
    sample_rate: Rate | None = None
    """The sample rate that the model expects. The default is 16000."""
    normalize: bool | None = None
    """Whether each recording is scaled to a mean of 0 and a variance of 1."""


def _file_or_keys(typed: object) -> object:
    return {"config": typed} if isinstance(typed, str) else typed


class ModelKeys(CallKeys):
    """What a scenario says of a model."""

    model: Location = ""
    """An ONNX file or a folder with one: a path, hf:// or https://. PyTorch: hf://OWNER/REPO or FILE.py:FUNCTION."""
    command: Annotated[list[str], accepts(str | list[str], command_words)] | None = None
    """A command that produces the model. It runs in this file's folder, with no shell."""
    revision: str | None = None
    """The commit, tag or branch of an hf:// model."""
    dims: dict[str, Size] = Field(default_factory=dict)
    """The sizes of symbolic dimensions, such as {batch: 1}."""
    workloads: Annotated[list[MixEntry], Field(max_length=limits.MIX_ENTRIES), BeforeValidator(listed)] = Field(
        default_factory=list
    )
    """A mix of shapes, tuned to one configuration and reported per shape."""
    inputs: dict[str, Input] = Field(default_factory=dict)
    """The shape and the values of each input, by its name."""
    data: FilePath | None = None
    """Real samples: a file, a folder or a glob of images, audio, .csv, .parquet, .jsonl, .txt, .npy or .npz."""
    labels: Location | None = None
    """A column of `data`, or a file. The default is a `label` column, or the folders' names."""
    pair_by: Annotated[Literal["position", "file_name"], Word] | None = None
    """Pairs labels with samples by their order, or by a file's name alone. Without it, bench looks for a key."""
    label_offset: Whole | None = None
    """Added to each class's number: 1 where the model's class 0 is a background, -1 where labels count from 1."""
    labels_table: TableKeys | None = None
    """As `table`, for the file of labels."""
    table: TableKeys | None = None
    """How a CSV or TSV file is read, where its content does not decide that."""
    columns: Names = Field(default_factory=list)
    """The table's columns that the model takes, in the order in which it takes them."""
    preprocess: Annotated[Preprocess | None, accepts(Preprocess | str | None, _file_or_keys)] = None
    """How images and audio are prepared. The default is the model's preprocessor_config.json."""
    max_samples: Count | None = None
    """If `data` has more, a random subset is used. The default is 2,000, or 200 if they are only timed."""
    tokenizer: Location | None = None
    """The tokenizer.json for text samples: a path, hf:// or https://. The default is the model's own."""
    custom_ops: Annotated[list[FilePath], BeforeValidator(listed)] = Field(default_factory=list)
    """Libraries of custom operators."""
    accuracy: Accuracy | None = None
    """The accuracy that a variant must keep. It allows the search to try reduced precision."""
    session_config: dict[str, Scalars] = Field(default_factory=dict)
    """Session config entries. A single value is always set, and a list is searched. ORT ignores an unknown key."""
    provider_options: dict[str, dict[str, Scalar]] = Field(default_factory=dict)
    """By a provider's name in ORT: options that it always gets, by ORT's names. `baseline` and `search` come first."""
    sample_calls: dict[str, CallKeys] = Field(default_factory=dict)
    """By the name of a file under `data`: the `outputs` and `run_options` of its call, in place of the model's."""
    only_session: str | None = None
    """From `bench record`: the fingerprint of the sessions that apply() tunes, where the program has others."""

    def sets(self, name: str) -> bool:
        """Whether it says what this input holds."""
        spec = self.inputs.get(name, Input())
        return any(source is not None for source in (spec.value, spec.range, spec.file))

    @property
    def is_checkpoint(self) -> bool:
        return bool(re.fullmatch(r"hf://[^/]+/[^/]+/?", self.model))

    @property
    def is_module(self) -> bool:
        return bool(re.search(r"\.py:\w+$", self.model)) and "://" not in self.model

    @property
    def code(self) -> list[tuple[str, ...]]:
        """The keys that name something which would run on this machine, or have ORT write where it says."""
        named = {("model",): self.is_module, ("command",): self.command, ("custom_ops",): self.custom_ops}
        paths: list[tuple[str, ...]] = [path for path, value in named.items() if value]
        paths += [("session_config", key) for key in self.session_config if re.search("file|path|folder|dir", key)]
        for provider, options in self.provider_options.items():
            paths += [("provider_options", provider, key) for key in options if re.search(NAMES_A_FILE, key, re.I)]
        if self.accuracy and self.accuracy.function:
            paths.append(("accuracy", "metric"))
        return paths

    @model_validator(mode="after")
    def _provider_options_are_orts(self) -> Self:
        for name in self.provider_options:
            if not name.endswith("ExecutionProvider"):
                raise KeyProblem(("provider_options", name), "give its name in ORT, such as CUDAExecutionProvider.")
        problem = 'providers read a switch as "1" or as "true". Write this one in quotes, as its provider does.'
        for name, options in self.provider_options.items():
            for key, value in options.items():
                if isinstance(value, bool):
                    raise KeyProblem(("provider_options", name, key), problem)
        return self

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if getattr(self, "models", None):
            return self
        if not self.model:
            raise KeyProblem(("model",), "this is required. Add it.")
        for key in OF_THE_DATA:
            if getattr(self, key) and not self.data and not (key == "tokenizer" and getattr(self, "generate", None)):
                raise KeyProblem((key,), "this goes with `data`. Give both.")
        if self.revision and not self.model.startswith("hf://"):
            raise ValueError("`revision` applies only to an hf:// model. Remove it.")
        if self.data and self.workloads:
            raise ValueError("`data` and `workloads` both give the shapes. Keep one.")
        return self


class ModelEntry(ModelKeys):
    calls: Annotated[Count, Field(le=limits.REQUEST_CALLS)] = 1
    """How often one request calls it."""


class CallEntry(Section):
    model: str
    """Its name under `models`."""
    sample: str | None = None
    """The name of a file under that model's `data`. Without it, its samples are used in rotation."""
    work: Milliseconds | None = None
    """How long the program computes before this call."""
    wait: Milliseconds | None = None
    """How long it then sleeps, or waits for something else."""


class RequestEntry(Section):
    calls: Annotated[list[CallEntry], Field(min_length=1, max_length=limits.REQUEST_CALLS)]
    """The calls, in order."""
    weight: Number = Field(1.0, gt=0)
    """Its share of the requests, relative to the other entries."""


def _own_url(typed: str) -> str:
    """The message does not repeat it, since an address can hold a token."""
    url = re.sub(r"^(?=127|localhost|\[)", "http://", typed.strip())
    if not re.fullmatch(OWN_URL, url):
        problem = "bench sends requests only to the server that it starts, on loopback and on a port that it chooses."
        raise ValueError(f"{problem} Write it like 'http://127.0.0.1:{{port}}/embed', with {{port}} as it stands.")
    return url


def _headers(typed: object) -> dict[str, str]:
    if not isinstance(typed, dict) or not all(isinstance(value, str | int) for value in typed.values()):
        raise ValueError("expected `Name: value` pairs. Put a value in quotes if it is not plain text.")
    headers = {str(name).strip(): show(value).strip() for name, value in typed.items()}
    if not all(
        re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and own.isprintable() for name, own in headers.items()
    ):
        raise ValueError("a header's name has no spaces, and its value no line breaks. Check them.")
    return headers


class ServerSpec(Section):
    url: Annotated[str, AfterValidator(_own_url)] | None = None
    """Where to send requests, such as "http://127.0.0.1:{port}/embed". bench fills in {port} and {workers}."""
    body: FilePath | None = None
    """A file with one JSON body on each line, a folder with one body in each file, or a single file."""
    method: (
        Annotated[Literal["POST", "GET", "PUT", "PATCH"], BeforeValidator(lambda typed: str(typed).upper())] | None
    ) = None
    """The HTTP method. Without a body the default is GET."""
    headers: Annotated[dict[str, str], BeforeValidator(_headers)] = Field(default_factory=dict)
    """HTTP headers. Their values are never stored."""
    form_field: str | None = None
    """Upload each file as this field of a multipart form, and not as the whole body."""

    @property
    def verb(self) -> str:
        return self.method or ("POST" if self.body else "GET")


class Scenario(ModelKeys):
    version: Annotated[int, Field(ge=1, le=1)] = 1
    """The version of the scenario's format."""
    name: str | None = None
    """Names its run folders and its history. The default is the file's name."""
    models: Annotated[dict[str, ModelEntry], Field(max_length=limits.MODELS)] = Field(default_factory=dict)
    """In place of `model`: several sessions in one process, called in this order."""
    requests: Annotated[list[RequestEntry], Field(max_length=limits.MIX_ENTRIES)] = Field(default_factory=list)
    """The calls of `models` one by one, in place of that order."""
    unrecorded: Names = Field(default_factory=list)
    """What `bench record` had to leave out. A change to a model is then recommended only with `-- COMMAND`."""
    generate: Annotated[Generate | None, accepts(Generate | bool | None, _switched)] = None
    """A request is one prompt, and then greedy decoding with the cache fed back."""
    stream: Annotated[StreamSpec | None, accepts(StreamSpec | bool | None, _switched)] = None
    """A request is one chunk, and gets the state that the previous chunk produced."""
    server: ServerSpec | None = None
    """A request is one over HTTP, to the server that the command after `--` starts. It needs no `model`."""
    target: str | None = None
    """Where to measure: local, native, ssh://USER@HOST, adb://SERIAL, node or browser. --target replaces it."""
    runtime: str | None = None
    """The only ORT to use: DIST==VERSION, or an interpreter's path. --runtime replaces it."""
    objective: Annotated[ObjectiveName, Word] = Metric.LATENCY_P50
    """The figure to improve."""
    constraints: Constraints = Constraints()
    """Limits on those figures, such as {latency_p99: 25ms, memory: 500MB}. For a throughput it is a minimum."""
    load: LoadSpec = LoadSpec()
    """How requests arrive. The default is one caller, back to back."""
    batch: Batch | None = None
    """Allows waiting requests to be batched. It needs `load.rate`, or several `load.clients`."""
    io: Annotated[Literal["host", "device"], Word] = "host"
    """With `device`, inputs and outputs stay on the accelerator."""
    tolerance: Tolerance = Tolerance()
    """How far outputs may differ where nothing should change them."""
    providers: dict[str, OtherProvider] = Field(default_factory=dict)
    """Execution providers that are not built into bench, each under a short name of your choice."""
    baseline: dict[str, Scalar] = Field(default_factory=dict)
    """What you deploy today. The default is ORT's defaults on the CPU."""
    search: dict[str, Scalars] = Field(default_factory=dict)
    """A value fixes an option, a list limits it, and no entry leaves it to bench."""
    sampler: str = "bench"
    """What chooses the trials: bench's own sampler, or one of Optuna's, such as tpe, gp, random or grid."""
    vary: dict[str, Scalars] = Field(default_factory=dict)
    """For `bench sweep`: the values of each dimension, option, `model`, `target`, `rate` or `clients`."""
    threshold: Annotated[Share, Field(lt=1)] = 0.02
    """The smallest relative difference that counts as a gain or a regression. The default is 2%."""
    budget: Seconds = 60.0
    """How long the command may take, without downloads and builds. The default is 60s."""

    @property
    def code(self) -> list[tuple[str, ...]]:
        paths = super().code + [("models", name, *path) for name, own in self.models.items() for path in own.code]
        if self.runtime and not is_official(self.runtime):
            paths.append(("runtime",))
        return paths + [("providers", name) for name, spec in self.providers.items() if spec.library or spec.runtime]

    @property
    def deadline_ms(self) -> float | None:
        """A chunk of a stream must be done before the next is due."""
        return self.stream.every if self.stream else None

    @property
    def wanted(self) -> list[Metric]:
        return [self.objective, *self.constraints.limits]

    @property
    def is_scored(self) -> bool:
        """Whether it needs samples for accuracy."""
        names = ["precision", *(f"{model}.precision" for model in self.models)]
        return bool(self.accuracy) or "model" in self.vary or any(name in self.baseline for name in names)

    @model_validator(mode="before")
    @classmethod
    def _bare_keys(cls, data: Any) -> Any:
        """All of their entries have defaults, so these two mean something on their own."""
        bare = [key for key in ("generate", "stream") if isinstance(data, dict) and data.get(key, ...) is None]
        return data | dict.fromkeys(bare, True) if bare else data
