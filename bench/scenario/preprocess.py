"""What a scenario may say under `preprocess`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bench.core import limits
from bench.scenario import units
from bench.scenario.fields import Count, Location, Number, Section, Word, listed, typed_as

LEAST_RATE, MOST_RATE = 1000, 768_000


def _sides(typed: object) -> tuple[int, ...]:
    sides = units.shape(typed)
    if len(sides) not in (1, 2) or not all(0 < side <= limits.IMAGE_SIDE for side in sides):
        step = f"Write 224, or [height, width], of 1 to {limits.IMAGE_SIDE:,} pixels."
        raise ValueError(f"'{typed}' is not a size. {step}")
    return sides


Sides = Annotated[tuple[int, ...], *typed_as(_sides, "array", "string", "integer")]
Rate = Annotated[int, *typed_as(units.hertz, "integer", "string"), Field(ge=LEAST_RATE, le=MOST_RATE)]
_listed = BeforeValidator(listed, json_schema_input_type=float | list[float])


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
    """Without `resize`: how an image of another aspect ratio is fitted to `size`. The default is crop."""
    interpolation: Annotated[Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"], Word] | None = None
    channels: Annotated[Literal["rgb", "bgr"], Word] | None = None
    layout: Annotated[Literal["nchw", "nhwc"], Word] | None = None
    """The order of the axes. Needed only if the input's shape is ambiguous."""
    scale: Annotated[float, *typed_as(units.factor, "number", "string")] | None = None
    """Multiplies the pixels, which are 0 to 255, before `mean` and `std`. The default is 1/255."""
    mean: Annotated[list[Number], Field(min_length=1), _listed] | None = None
    std: Annotated[list[Annotated[Number, Field(gt=0)]], Field(min_length=1), _listed] | None = None
    """One value, or one for each of the channels in their order."""
    sample_rate: Rate | None = None
    """The sample rate that the model expects. The default is 16000."""
    normalize: bool | None = None
    """Whether each recording is scaled to a mean of 0 and a variance of 1."""


def file_or_keys(typed: object) -> object:
    return {"config": typed} if isinstance(typed, str) else typed
