"""Open images, and bring them to the layout, the channels and the size of the input that takes them."""

import warnings
from collections import Counter

import numpy as np
from PIL import ExifTags, Image, ImageOps

from bench.core.errors import BenchError
from bench.core.text import counted
from bench.requests.samples.items import Item, unreadable
from bench.requests.samples.reader import Destination
from bench.scenario.model import ModelInput
from bench.scenario.schema import Preprocess
from bench.scenario.values import Array, dtype_of

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The grey that YOLO models are trained to see beside an image.
PADDING = 114
# A mean or a deviation above this is in units of 0 to 255.
PIXEL_UNITS = 2.0


class ImageInput:
    def __init__(self, target: Destination, entry: ModelInput) -> None:
        self.entry, self.asked = entry, target.scenario.preprocess or Preprocess()
        self.wanted = target.wanted(entry) or (None,) * 4
        sides = (None, None, *self.wanted)[-3:]
        self.has_channels_last = self.asked.layout == "nhwc" if self.asked.layout else _has_channels_last(entry, sides)
        height, width, channels = sides if self.has_channels_last else (*sides[1:], sides[0])
        self.channels, self._fixed = channels or 3, (height, width)
        self._interpolation = self.asked.interpolation or "bilinear"
        self.size = self._size(target)
        """The height and the width, where the scenario and the model settle both."""
        self.is_float = dtype_of(entry).kind == "f"
        self.offset = 128 if dtype_of(entry) == np.int8 else 0
        """It is taken off plain pixels, so that they fit the input's type."""
        largest = max((self.asked.mean or [0]) + (self.asked.std or [0]))
        self.scale = self.asked.scale or (1.0 if largest > PIXEL_UNITS else None)
        self._check_normalization(target)

    def _size(self, target: Destination) -> tuple[int, int] | None:
        asked = ((self.asked.size or ()) * 2)[:2]
        height, width = (own or usual for own, usual in zip(self._fixed, asked or (None, None), strict=True))
        if asked and (height, width) != asked:
            problem = f"input '{self.entry.name}' takes {height}x{width}, by the model or by its shape. Remove this."
            raise target.files.source.origin.error(("preprocess", "size"), problem)
        return (height, width) if height and width else None

    def _check_normalization(self, target: Destination) -> None:
        asked = self.asked
        if not self.is_float:
            if asked.mean or asked.std or asked.scale:
                problem = f"Input '{self.entry.name}' holds integers, so it gets plain pixels"
                target.notices.add("no_effect", f"{problem}: `mean`, `std` and `scale` are ignored.")
            return
        for key, values in {"mean": asked.mean, "std": asked.std}.items():
            if values and len(values) not in (1, self.channels):
                channels = counted(self.channels, "channel")
                problem = f"it has {len(values)} values, and the model takes {channels}. Make them agree."
                raise target.files.source.origin.error(("preprocess", key), problem)

    def in_order(self, pixels: Array) -> Array:
        """Reorder the last axis from RGB to the order that the scenario asks for, or back."""
        if self.asked.channels != "bgr" or pixels.shape[-1] == 1:
            return pixels
        return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]]

    def takes(self, height: int, width: int) -> bool:
        return all(own in (None, side) for own, side in zip(self.size or self._fixed, (height, width), strict=True))

    def sized(self, image: Image.Image, item: Item) -> Image.Image:
        method, size = Image.Resampling[self._interpolation.upper()], self.size
        if size and not self.asked.resize and self.asked.fit == "pad":
            return ImageOps.pad(image, size[::-1], method, color=(*[PADDING] * 3, 255)[: len(image.getbands())])
        height, width = self._before_crop(image.height, image.width)
        require_room(item, image, height * width)
        image = image.resize((width, height), method)
        if not size:
            return image
        top, left = (height - size[0]) // 2, (width - size[1]) // 2
        return image.crop((left, top, left + size[1], top + size[0]))

    def _before_crop(self, height: int, width: int) -> tuple[int, ...]:
        size, resize, longest = self.size, self.asked.resize, self.asked.longest
        if resize and resize[1:]:
            return resize
        if size and not resize and self.asked.fit == "stretch":
            return size
        # Each is a length to reach, over the length that it is reached from.
        ends = [(own, side) for own, side in zip(size or self._fixed, (height, width), strict=True) if own]
        ends += [(resize[0], min(height, width))] if resize else []
        to, of = max(ends, key=lambda end: end[0] / end[1], default=(1, 1))
        if not size and longest and max(height, width) * to > longest * of:
            to, of = longest, max(height, width)
        return max(1, height * to // of), max(1, width * to // of)

    @property
    def sizing(self) -> str:
        """Say in words what `sized` does."""
        size, resize = ("x".join(map(str, each or ())) for each in (self.size, self.asked.resize))
        if resize:
            how = f"stretched to {resize}" if "x" in resize else f"shorter side to {resize}"
            crop = "" if size in ("", resize) else f", centre {size}"
            return f"{how} ({self._interpolation}){crop}"
        if not size:
            return "resized in proportion" if any(self._fixed) or self.asked.longest else "each in its own size"
        how = {"stretch": "stretched", "pad": "resized and padded"}.get(self.asked.fit or "", "resized and cropped")
        return f"{how} to {size} ({self._interpolation})"


def open_image(item: Item, mode: str, adjusted: Counter[str]) -> Image.Image:
    """Open an image upright, with 8 bits, and in this Pillow mode. Each adjustment is counted in `adjusted`."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(item.file, formats=FORMATS) as opened:
            return _converted(opened, mode, adjusted)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise unreadable(item, "an image", error) from None


def _converted(image: Image.Image, mode: str, adjusted: Counter[str]) -> Image.Image:
    adjusted["turned upright"] += image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        adjusted["reduced from 16 bits"] += 1
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        adjusted["composited on white"] += 1
    elif image.mode != mode:
        adjusted[f"converted from {({'L': 'grey', 'P': 'a palette'}).get(image.mode, image.mode)}"] += 1
    return image.convert(mode)


def require_room(item: Item, image: Image.Image, pixels: float) -> None:
    """Refuse to resize an image to more pixels than Pillow would open."""
    if pixels > (Image.MAX_IMAGE_PIXELS or 0):
        raise unreadable(item, "an image", ValueError(f"it is {image.height}x{image.width}, too narrow to be resized"))


def input_by_rank(target: Destination) -> ModelInput:
    fitting = [entry for entry in target.open_inputs if len(target.wanted(entry) or "NCHW") in (3, 4)]
    fitting = [entry for entry in fitting if dtype_of(entry).kind in "fiu" and "mask" not in entry.name]
    if not fitting:
        raise target.refusal("images", "an input of rank 3 or 4")
    if len(same := [entry for entry in fitting if entry.dims == fitting[0].dims]) > 1:
        message = f"Both '{same[0].name}' and '{same[1].name}' could take the images. Set the other under `inputs`."
        raise BenchError("bad_data", message)
    return max(fitting, key=lambda entry: len(entry.dims or ()))


def _has_channels_last(entry: ModelInput, sides: tuple[int | None, ...]) -> bool:
    is_named = "chan" in str((entry.dims or [""])[-1]).lower()
    return sides[0] not in MODES and (sides[-1] in MODES or is_named)
