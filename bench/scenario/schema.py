"""What a scenario may say."""

import os
import re
import shlex
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    create_model,
    model_validator,
)

from bench.core.config import Value
from bench.core.errors import suggest
from bench.core.metric import OBJECTIVES, Metric
from bench.files import limits
from bench.scenario import units


def resolve_path(typed: str | Path, folder: Path) -> Path:
    """Links are not followed: a model's external weights lie beside its link in the Hugging Face cache."""
    # Not Path's own, which raises for a name that only starts with a tilde.
    return (folder / os.path.expanduser(str(typed).replace("\\", "/"))).absolute()  # noqa: PTH111


def _unescaped(typed: object) -> object:
    if isinstance(typed, str) and re.search(r"[\x00-\x1f\x85]", typed):
        step = "Put a Windows path in single quotes, or use forward slashes."
        raise ValueError(f"{typed!r} holds a control code, as a backslash in double quotes makes one. {step}")
    return typed


def _beside_scenario(path: Path, info: ValidationInfo) -> Path:
    return resolve_path(path, (info.context or {}).get("folder", Path()))


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _words(value: object) -> object:
    # A backslash is part of a Windows path, unless it is there for a space or a quote.
    backslashes = re.compile(r"('[^']*'|\\\\)|\\(?=[\w.])")
    words = shlex.split(backslashes.sub(lambda found: found[1] or "\\\\", value)) if isinstance(value, str) else value
    if not words:
        raise ValueError("expected a program and its arguments.")
    return words


def _scalar(value: object) -> object:
    if not isinstance(value, bool | int | float | str):
        raise ValueError("expected a number, a word, true or false.")
    return value


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number.")
    return value


def _typed(parse: Callable[[object], object], *json_types: str) -> tuple[BeforeValidator, WithJsonSchema]:
    return BeforeValidator(parse), WithJsonSchema({"type": list(json_types or ["string"])})


FilePath = Annotated[Path, BeforeValidator(_unescaped), AfterValidator(_beside_scenario)]
Location = Annotated[str, BeforeValidator(_unescaped)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Word = BeforeValidator(lambda typed: str(typed).strip().lower().replace("-", "_"))
Count = Annotated[int, BeforeValidator(_not_boolean), Field(gt=0)]
Size = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Scalar = Annotated[Value, BeforeValidator(_scalar)]
Scalars = Annotated[
    list[Scalar], Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=Value | list[Value])
]
Seconds = Annotated[float, *_typed(units.seconds)]
Milliseconds = Annotated[float, *_typed(units.milliseconds)]
Megabytes = Annotated[float, *_typed(units.megabytes)]
PerSecond = Annotated[float, *_typed(units.per_second, "number", "string")]
Share = Annotated[float, *_typed(units.share)]
TensorShape = Annotated[tuple[int, ...], *_typed(units.shape, "array", "string", "integer")]


class UnknownKey(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        super().__init__(f"unknown key. {suggest(key, known)}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError(f"expected `key: value` pairs, with keys from: {', '.join(cls.model_fields)}.")
        for key in data:
            if key not in cls.model_fields:
                raise UnknownKey(key, list(cls.model_fields))
        # A key whose entries are all commented out is as good as absent.
        return {key: value for key, value in data.items() if value is not None}


class Input(Section):
    shape: TensorShape | None = None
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
            raise ValueError(f"{' and '.join(given)} both say what the input holds. Keep one.")
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("a range is [lowest, highest].")
        return self


class MixEntry(Section):
    dims: dict[str, Size] = Field(default_factory=dict)
    inputs: dict[str, Input] = Field(default_factory=dict)
    weight: Number = Field(1.0, gt=0)
    """Its share of the requests, relative to the other entries."""


class _Constraints(Section):
    @property
    def limits(self) -> dict[Metric, float]:
        return {Metric(name): limit for name, limit in self if limit is not None}


def _limit(metric: Metric) -> Any:
    kind = {"ms": Milliseconds, "MB": Megabytes, "/s": PerSecond}[metric.unit]
    return kind | None, Field(None, description="A floor." if metric.higher_is_better else "A ceiling.")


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
    """Callers that send back to back or, with `rate`, the most calls in flight."""


class Batch(Section):
    dim: str
    """The symbolic dimension along which requests can be stacked."""
    sizes: Annotated[list[Annotated[Count, Field(le=4096)]], Field(min_length=1), BeforeValidator(_listed)] = Field(
        default=[1, 2, 4, 8]
    )


class Tolerance(Section):
    rtol: Number | None = Field(None, ge=0)
    atol: Number | None = Field(None, ge=0)


class Accuracy(Section):
    min_cosine: Number | None = Field(None, gt=0, le=1)
    """Holds for the worst sample of every float output."""
    max_error: Number | None = Field(None, ge=0)
    """The largest difference in any element of a float output."""
    min_top1: Annotated[float, *_typed(units.fraction, "number", "string"), Field(le=1)] | None = None
    """How often the first output must pick the original's class, such as 99%."""
    metric: str | None = Field(None, pattern=r"\.py:\w+$")
    """FILE.py:FUNCTION. It takes (outputs, samples), and returns a number that is higher for a better model."""
    max_drop: Number | None = Field(None, ge=0)
    """How far the metric may fall below the original's."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if (self.metric is None) != (self.max_drop is None):
            raise ValueError("`metric` and `max_drop` go together. Give both.")
        if not self.model_fields_set:
            raise ValueError("give `min_cosine`, `max_error`, `min_top1` or `metric`.")
        return self


class OtherProvider(Section):
    name: str
    """Its name in ORT, such as CoreMLExecutionProvider."""
    library: FilePath | None = None
    """The plug-in library that holds it."""
    runtime: str | None = None
    """DIST==VERSION of the ORT wheel that holds it."""
    device: Annotated[Literal["cpu", "accelerator"], Word] = "accelerator"


class Scenario(Section):
    version: Annotated[int, Field(ge=1, le=1)] = 1
    name: str | None = None
    model: Location
    """A path, hf://OWNER/REPO/FILE or an https URL. To export from PyTorch: hf://OWNER/REPO or FILE.py:FUNCTION."""
    command: Annotated[list[str], BeforeValidator(_words, json_schema_input_type=str | list[str])] | None = None
    """Makes the model, in this file's folder and with no shell."""
    revision: str | None = None
    """The commit, tag or branch of an hf:// model."""
    dims: dict[str, Size] = Field(default_factory=dict)
    """Sizes of symbolic dimensions."""
    workloads: Annotated[list[MixEntry], Field(max_length=limits.MIX_ENTRIES), BeforeValidator(_listed)] = Field(
        default_factory=list
    )
    """A mix of shapes, tuned to one configuration and reported per shape."""
    inputs: dict[str, Input] = Field(default_factory=dict)
    data: FilePath | None = None
    """Real samples: a folder of .npz files or of ONNX test_data_set_N folders, or a .txt file with one on each line."""
    tokenizer: Location | None = None
    """The tokenizer.json for text samples: a path, hf:// or https://."""
    custom_ops: Annotated[list[FilePath], BeforeValidator(_listed)] = Field(default_factory=list)
    objective: Annotated[ObjectiveName, Word] = Metric.LATENCY_P50
    constraints: Constraints = Constraints()
    """Each is met once the whole of its interval is within the limit."""
    load: LoadSpec = LoadSpec()
    batch: Batch | None = None
    """Lets waiting requests be served together, under a rate."""
    io: Annotated[Literal["host", "device"], Word] = "host"
    """With `device`, inputs and outputs stay on the accelerator."""
    tolerance: Tolerance = Tolerance()
    accuracy: Accuracy | None = None
    """Permits reduced precision."""
    providers: dict[str, OtherProvider] = Field(default_factory=dict)
    """Providers that bench has no code for, by a short name of your choice."""
    baseline: dict[str, Scalar] = Field(default_factory=dict)
    """What you deploy today. The default is ORT's defaults on the CPU."""
    search: dict[str, Scalars] = Field(default_factory=dict)
    """A value fixes an option, a list limits it, and no entry leaves it to bench."""
    sampler: str = "bench"
    """What chooses the trials: bench's own sampler, or one of Optuna's, such as tpe, gp, random or grid."""
    vary: dict[str, Scalars] = Field(default_factory=dict)
    """For `bench sweep`: the values of each dimension, option, `rate` or `clients`."""
    threshold: Annotated[Share, Field(lt=1)] = 0.02
    """The smallest difference that matters."""
    budget: Seconds = 60.0
    """How long the command may take. Downloads and builds come on top."""

    @property
    def is_checkpoint(self) -> bool:
        return bool(re.fullmatch(r"hf://[^/]+/[^/]+/?", self.model))

    @property
    def is_module(self) -> bool:
        return bool(re.search(r"\.py:\w+$", self.model)) and "://" not in self.model

    @property
    def has_text(self) -> bool:
        return self.data is not None and self.data.suffix.lower() == ".txt"

    @property
    def code(self) -> list[tuple[str, ...]]:
        """The keys that name something which would run on this machine."""
        named = {("model",): self.is_module, ("command",): self.command, ("custom_ops",): self.custom_ops}
        paths: list[tuple[str, ...]] = [path for path, value in named.items() if value]
        paths += [("accuracy", "metric")] if self.accuracy and self.accuracy.metric else []
        return paths + [("providers", name) for name, spec in self.providers.items() if spec.library or spec.runtime]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.has_text != bool(self.tokenizer):
            raise ValueError("a .txt file under `data` and a `tokenizer` go together. Give both.")
        if self.revision and not self.model.startswith("hf://"):
            raise ValueError("`revision` applies only to an hf:// model. Remove it.")
        if self.data and self.workloads:
            raise ValueError("`data` and `workloads` both give the shapes. Keep one.")
        if self.batch and (self.data or self.workloads):
            raise ValueError("`batch` stacks requests of one shape, so it cannot go with `data` or `workloads`.")
        if self.load.rate and Metric.THROUGHPUT in (self.objective, *self.constraints.limits):
            raise ValueError("under `load.rate` the throughput is the rate. Remove it, or use `bench capacity`.")
        return self
