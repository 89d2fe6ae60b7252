"""Images as samples."""

import warnings
from collections import Counter

import numpy as np
from PIL import ExifTags, Image, ImageOps

from bench.core.errors import BenchError
from bench.core.text import counted
from bench.data.items import Item, unreadable
from bench.data.preprocess import read_preprocessing
from bench.data.reader import Arrays, Reader, Target, repeated
from bench.data.tensors import fit
from bench.scenario.model import ModelInput
from bench.scenario.values import dtype_of

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
# The grey that YOLO models are trained to see beside an image.
PADDING = 114
# A mean or a deviation above this is in units of 0 to 255.
PIXEL_UNITS = 2.0


class Images(Reader):
    def __init__(self, target: Target) -> None:
        self._entry, found = _image_input(target), read_preprocessing(target.files)
        self._own, self._origin, self._adjusted = found.merged, found.origin, Counter[str]()
        wanted = target.wanted(self._entry) or (None,) * 4
        self._batch = wanted[:-3]
        self._is_last = self._own.layout == "nhwc" if self._own.layout else _has_channels_last(self._entry, wanted)
        height, width, channels = wanted[-3:] if self._is_last else (*wanted[-2:], wanted[-3])
        self._channels, self._fixed = channels or 3, (height, width)
        if self._channels not in MODES:
            raise target.refusal("images", "an input with 1, 3 or 4 channels")
        self._size, self._resize = self._sizes(target, found.asked.size, found.configured.size)
        if found.asked.fit and not found.asked.resize:
            self._resize = None
        self._scale, self._mean, self._std = self._normalization(target)
        if not found.origin and dtype_of(self._entry).kind == "f":
            problem = "Images were only scaled to 0 to 1, as there is no `preprocess` and no preprocessor_config.json."
            usual = "preprocess: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}"
            target.notices.add("guessed_preprocessing", f"{problem} Many models need more, such as `{usual}`.")

    def _sizes(
        self, target: Target, asked: tuple[int, ...] | None, configured: tuple[int, ...] | None
    ) -> tuple[tuple[int, int] | None, tuple[int, ...] | None]:
        """The final size, and that before the crop. A configured margin around the crop keeps its proportion."""
        usual = (asked or configured or ()) * 2
        height, width = (own or (usual[axis] if usual else None) for axis, own in enumerate(self._fixed))
        size, resize = (height, width) if height and width else None, self._own.resize
        if asked and size != usual[:2]:
            problem = f"input '{self._entry.name}' takes {height}x{width}, by the model or by its shape. Remove this."
            raise target.files.source.origin.error(("preprocess", "size"), problem)
        if size and configured and resize and not (target.scenario.preprocess and target.scenario.preprocess.resize):
            ends = size if resize[1:] else [min(size)]
            resize = tuple(side * end // was for side, end, was in zip(resize, ends, configured * 2, strict=False))
        return size, resize

    def _normalization(self, target: Target) -> tuple[float, np.ndarray, np.ndarray]:
        is_float, own = dtype_of(self._entry).kind == "f", self._own
        mean, std = (own.mean or [0.0], own.std or [1.0]) if is_float else ([0.0], [1.0])
        for key, values in {"mean": mean, "std": std}.items():
            if len(values) not in (1, self._channels):
                channels = counted(self._channels, "channel")
                problem = f"it has {len(values)} values, and the model takes {channels}. Make them agree."
                raise target.files.source.origin.error(("preprocess", key), problem)
        if not is_float and (asked := target.scenario.preprocess) and (asked.mean or asked.std or asked.scale):
            problem = f"Input '{self._entry.name}' holds integers, so it gets plain pixels"
            target.notices.add("no_effect", f"{problem}: `mean`, `std` and `scale` are ignored.")
        scale = own.scale or (1.0 if max(*mean, *std) > PIXEL_UNITS else 1 / 255)
        return scale if is_float else 1.0, np.array(mean, np.float32), np.array(std, np.float32)

    def read(self, item: Item) -> Arrays:
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(item.file, formats=FORMATS) as opened:
                image = self._sized(self._plain(opened))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise unreadable(item, "an image", error) from None
        pixels = np.atleast_3d(np.asarray(image, np.float32))
        pixels = (self._in_order(pixels) * self._scale - self._mean) / self._std
        pixels -= 128 * (dtype_of(self._entry) == np.int8)
        pixels = pixels if self._is_last else pixels.transpose(2, 0, 1)
        pixels = repeated(pixels[None], self._batch[0]) if self._batch else pixels
        return {self._entry.name: fit(pixels, self._entry, item.name)}

    def _in_order(self, pixels: np.ndarray) -> np.ndarray:
        is_reversed = self._own.channels == "bgr" and self._channels > 1
        return pixels[..., [2, 1, 0, 3][: self._channels]] if is_reversed else pixels

    def _plain(self, image: Image.Image) -> Image.Image:
        """Upright, with 8 bits, and in the model's channels."""
        mode, adjusted = MODES[self._channels], self._adjusted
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

    def _sized(self, image: Image.Image) -> Image.Image:
        method, size, resize = Image.Resampling[self._interpolation.upper()], self._size, self._resize
        if size and not resize and self._own.fit == "pad":
            return ImageOps.pad(image, size[::-1], method, color=(*[PADDING] * 3, 255)[: self._channels])
        height, width = self._before_crop(image.height, image.width)
        image = image.resize((width, height), method)
        if not size:
            return image
        top, left = (height - size[0]) // 2, (width - size[1]) // 2
        return image.crop((left, top, left + size[1], top + size[0]))

    def _before_crop(self, height: int, width: int) -> tuple[int, ...]:
        size, resize = self._size, self._resize
        if resize and resize[1:]:
            return resize
        if size and not resize and self._own.fit == "stretch":
            return size
        # Each is a length to reach, over the length that it is reached from.
        ends = [(own, side) for own, side in zip(size or self._fixed, (height, width), strict=True) if own]
        ends += [(resize[0], min(height, width))] if resize else []
        to, of = max(ends, key=lambda end: end[0] / end[1], default=(1, 1))
        if not size and self._own.longest and max(height, width) * to > self._own.longest * of:
            to, of = self._own.longest, max(height, width)
        if height * width * to**2 > of**2 * (Image.MAX_IMAGE_PIXELS or 0):
            raise ValueError(f"it is {height}x{width}, too narrow to be resized")
        return max(1, height * to // of), max(1, width * to // of)

    @property
    def _interpolation(self) -> str:
        return self._own.interpolation or "bilinear"

    def steps(self) -> list[str]:
        order = "BGR" if self._own.channels == "bgr" and self._channels == 3 else MODES[self._channels]
        done = [self._sizing(), "grey" if order == "L" else order]
        done += [f"times {'1/255' if abs(self._scale * 255 - 1) < 1e-6 else f'{self._scale:g}'}"] * (self._scale != 1)
        done += [f"minus the mean {_listed(self._mean)}"] * bool(self._mean.any())
        done += [f"divided by the standard deviation {_listed(self._std)}"] * bool((self._std != 1).any())
        layout = "N" * len(self._batch) + ("HWC" if self._is_last else "CHW")
        adjusted = ", ".join(f"{count:,} {what}" for what, count in self._adjusted.items() if count)
        first = f"To '{self._entry.name}'{self._origin}: {'; '.join(done)}; as {dtype_of(self._entry).name} {layout}."
        return [first, *[f"Of the images, {adjusted}."] * bool(adjusted)]

    def _sizing(self) -> str:
        size, resize = ("x".join(map(str, each or ())) for each in (self._size, self._resize))
        if resize:
            how = f"stretched to {resize}" if "x" in resize else f"shorter side to {resize}"
            return f"{how} ({self._interpolation})" + f", centre {size}" * (size not in ("", resize))
        if not size:
            return "resized in proportion" if any(self._fixed) else "each in its own size"
        how = {"stretch": "stretched", "pad": "resized and padded"}.get(self._own.fit or "", "resized and cropped")
        return f"{how} to {size} ({self._interpolation})"

    def describe(self, arrays: Arrays) -> str:
        return "".join(f"from {array.min():.3g} to {array.max():.3g}" for array in arrays.values())

    def draw(self, arrays: Arrays) -> Image.Image:
        """From the tensor itself, with the normalization undone."""
        pixels = arrays[self._entry.name].astype(np.float32) + 128 * (dtype_of(self._entry) == np.int8)
        pixels = pixels[0] if self._batch else pixels
        pixels = ((pixels if self._is_last else pixels.transpose(1, 2, 0)) * self._std + self._mean) / self._scale
        pixels = self._in_order(pixels).round().clip(0, 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if self._channels == 1 else pixels)


def _image_input(target: Target) -> ModelInput:
    fitting = [entry for entry in target.open_inputs if len(target.wanted(entry) or "NCHW") in (3, 4)]
    fitting = [entry for entry in fitting if dtype_of(entry).kind in "fiu" and "mask" not in entry.name]
    if not fitting:
        raise target.refusal("images", "an input of rank 3 or 4")
    if len(same := [entry for entry in fitting if entry.dims == fitting[0].dims]) > 1:
        message = f"Both '{same[0].name}' and '{same[1].name}' could take the images. Set the other under `inputs`."
        raise BenchError("bad_data", message)
    return max(fitting, key=lambda entry: len(entry.dims or ()))


def _has_channels_last(entry: ModelInput, wanted: tuple[int | None, ...]) -> bool:
    is_named = "chan" in str((entry.dims or [""])[-1]).lower()
    return wanted[-3] not in MODES and (wanted[-1] in MODES or is_named)


def _listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.4g}" for value in values)
