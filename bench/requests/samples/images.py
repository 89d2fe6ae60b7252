"""Images as samples, prepared by the model's own processor, or else by the scenario's keys."""

from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from bench.core import limits
from bench.core.errors import BenchError
from bench.requests.samples.image_input import MODES, ImageInput, input_by_rank, open_image, require_room
from bench.requests.samples.items import Item
from bench.requests.samples.processor import Processor, as_input, find_processor, origin, other_inputs
from bench.requests.samples.reader import Arrays, Destination, Reader, repeated, tally
from bench.requests.samples.tensors import fit
from bench.scenario.shapes import format_shape
from bench.scenario.values import Array, dtype_of

# The image comes in the model's channels already, and LayoutLM would start an OCR program, whose words are no input.
PLAIN = {"do_convert_rgb": False, "apply_ocr": False}
# transformers' options that leave an image in the size that it comes in.
UNSIZED = {"do_resize": False, "do_center_crop": False, "do_pad": False}
# The option of transformers that each key of the scenario stands for.
OPTIONS = {"mean": "image_mean", "std": "image_std", "scale": "rescale_factor", "interpolation": "resample"}


def image_reader(target: Destination) -> Reader:
    processor = find_processor(target.files, "images")
    return ProcessedImages(target, processor) if processor else Images(target)


class Images(Reader):
    def __init__(self, target: Destination) -> None:
        self._input = taker = ImageInput(target, input_by_rank(target))
        self._entry, self._batch, self._adjusted = taker.entry, taker.wanted[:-3], Counter[str]()
        if taker.channels not in MODES:
            raise target.refusal("images", "an input with 1, 3 or 4 channels")
        self._scale, mean, std = 1.0, [0.0], [1.0]
        if taker.is_float:
            self._scale, mean, std = taker.scale or 1 / 255, taker.asked.mean or mean, taker.asked.std or std
        self._mean, self._std = np.array(mean, np.float32), np.array(std, np.float32)
        self._origin = origin(taker.asked, None)
        if not self._origin and taker.is_float:
            problem = "Images were only scaled to 0 to 1, as there is no `preprocess` and no preprocessor_config.json."
            usual = "preprocess: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}"
            target.notices.add("guessed_preprocessing", f"{problem} Many models need more, such as `{usual}`.")

    def read(self, item: Item) -> Arrays:
        image = self._input.sized(open_image(item, MODES[self._input.channels], self._adjusted), item)
        pixels = self._input.in_order(np.atleast_3d(np.asarray(image, np.float32)))
        pixels = (pixels * self._scale - self._mean) / self._std - self._input.offset
        pixels = pixels if self._input.has_channels_last else pixels.transpose(2, 0, 1)
        pixels = repeated(pixels[None], self._batch[0]) if self._batch else pixels
        return {self._entry.name: fit(pixels, self._entry, item.name)}

    def steps(self) -> list[str]:
        order = MODES[self._input.channels]
        if order == "RGB" and self._input.asked.channels == "bgr":
            order = "BGR"
        done = [self._input.sizing, "grey" if order == "L" else order]
        if self._scale != 1:
            done.append("times 1/255" if abs(self._scale * 255 - 1) < 1e-6 else f"times {self._scale:g}")
        if self._mean.any():
            done.append(f"minus the mean {_listed(self._mean)}")
        if (self._std != 1).any():
            done.append(f"divided by the standard deviation {_listed(self._std)}")
        layout = "N" * len(self._batch) + ("HWC" if self._input.has_channels_last else "CHW")
        first = f"To '{self._entry.name}'{self._origin}: {'; '.join(done)}; as {dtype_of(self._entry).name} {layout}."
        return [first, *tally("the images", self._adjusted)]

    def describe(self, arrays: Arrays) -> str:
        return "".join(f"from {array.min():.3g} to {array.max():.3g}" for array in arrays.values())

    def draw(self, arrays: Arrays) -> Image.Image:
        """Draw the tensor itself, with the normalization undone."""
        pixels = arrays[self._entry.name].astype(np.float32) + self._input.offset
        pixels = pixels[0] if self._batch else pixels
        pixels = pixels if self._input.has_channels_last else pixels.transpose(1, 2, 0)
        pixels = self._input.in_order((pixels * self._std + self._mean) / self._scale)
        pixels = pixels.round().clip(0, 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if self._input.channels == 1 else pixels)


def _listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.4g}" for value in values)


class ProcessedImages(Reader):
    def __init__(self, target: Destination, processor: Processor) -> None:
        self._target, self._processor, self._adjusted = target, processor, Counter[str]()
        self._input = ImageInput(target, target.open_input(processor.main) or input_by_rank(target))
        self._entry, self._asked = self._input.entry, self._input.asked
        # On an input of a lower rank, which may take patches, no axis is sure to be that of the channels.
        self._mode = MODES.get(self._input.channels, "RGB") if len(self._input.wanted) > 3 else "RGB"
        for key in ("size", "crop_size", "pad_size"):
            side = max(self._side(key, "height"), self._side(key, "width"))
            where = f"`{key}` in {processor.path}"
            limits.require_within(limits.IMAGE_SIDE, side, where, "pixels on a side", "Check that file.")
        if self._asked.longest and not self._asked.resize:
            problem = f"beside {processor.path.name} it needs `resize`, the length of the shorter side. Add that."
            raise target.files.source.origin.error(("preprocess", "longest"), problem)
        if not self._input.size and (self._asked.resize or self._asked.fit):
            self._input.size = self._constant_size()
        self._is_sized_by_keys = bool(self._asked.resize or (self._asked.fit and self._input.size))
        self._changed = self._changed_settings()
        self._others: list[str] = []

    def _constant_size(self) -> tuple[int, int] | None:
        """The size that the processor gives to a wide image and to a tall one alike, if there is one."""
        images = [Image.new(self._mode, size) for size in ((96, 64), (64, 96))]
        made = [self._processor.prepare(image, "an image", PLAIN) for image in images]
        wide, tall = (each[self._processor.main].shape for each in made)
        return (wide[-2], wide[-1]) if wide == tall else None

    def _changed_settings(self) -> dict[str, Any]:
        asked, settings = self._asked, self._processor.settings
        changed: dict[str, Any] = dict(PLAIN)
        if asked.channels:
            changed["do_flip_channel_order"] = False
        if asked.interpolation and not self._is_sized_by_keys:
            changed |= self._option("interpolation", Image.Resampling[asked.interpolation.upper()].value)
        if not self._input.is_float:
            return changed | {"do_rescale": False, "do_normalize": False}
        if scale := self._input.scale:
            changed |= {"do_rescale": True} | self._option("scale", scale)
        if (asked.mean or asked.std) and not settings.get("do_normalize"):
            changed |= {"do_normalize": True, "image_mean": 0.0, "image_std": 1.0}
        for key, values in {"mean": asked.mean, "std": asked.std}.items():
            if values:
                changed |= self._option(key, values if values[1:] else values[0])
        return changed

    def _option(self, key: str, value: object) -> dict[str, object]:
        if self._processor.settings.get(OPTIONS[key]) is None:
            problem = f"{self._processor.name} has no `{OPTIONS[key]}` to override. {self._processor.way_around}"
            raise self._target.files.source.origin.error(("preprocess", key), problem)
        return {OPTIONS[key]: value}

    def _side(self, key: str, name: str) -> int:
        """One side of a size among the processor's settings, or 0."""
        sides = self._processor.settings.get(key)
        side = sides.get(name) if isinstance(sides, dict) else None
        return side if isinstance(side, int) else 0

    def read(self, item: Item) -> Arrays:
        image = open_image(item, self._mode, self._adjusted)
        if self._asked.channels == "bgr" and image.mode != "L":
            image = Image.fromarray(self._input.in_order(np.asarray(image)))
        made = self._sized_by_keys(image, item) if self._is_sized_by_keys else self._sized_by_processor(image, item)
        pixels = made.pop(self._processor.main)
        if not self._input.is_float:
            pixels = pixels.astype(np.float32).round().clip(0, 255) - self._input.offset
        if self._input.has_channels_last and pixels.ndim > 3:
            pixels = np.moveaxis(pixels, -3, -1)
        others = other_inputs(self._target, made, item)
        self._others = list(others)
        return {self._entry.name: as_input(self._target, self._entry, pixels, item)} | others

    def _sized_by_processor(self, image: Image.Image, item: Item) -> Arrays:
        """Let the processor size the image, unless the input takes another size than it can give."""
        if not self._side("size", "longest_edge"):
            require_room(item, image, self._side("size", "shortest_edge") ** 2 * max(image.size) / min(image.size))
        made = self._processor.prepare(image, item.name, self._changed)
        if self._fits(made):
            return made
        gives, size = format_shape(made[self._processor.main].shape[-2:]), self._input.size
        if size and self._side("size", "height") and not self._processor.settings.get("do_center_crop"):
            sides = {"height": size[0], "width": size[1]}
            made = self._processor.prepare(image, item.name, self._changed | {"size": sides})
            if self._fits(made):
                self._adjusted[f"resized by the processor to {format_shape(size)} in place of {gives}"] += 1
                return made
        if not self._asked.size:
            problem = f"{self._processor.name} gives another size than '{self._entry.name}' takes"
            step = "Say how they are to be sized, with `fit` or `resize` under `preprocess`."
            self._target.notices.add("guessed_preprocessing", f"{problem}, so images were {self._input.sizing}. {step}")
        return self._sized_by_keys(image, item)

    def _sized_by_keys(self, image: Image.Image, item: Item) -> Arrays:
        image = self._input.sized(image, item)
        made = self._processor.prepare(image, item.name, self._changed | UNSIZED)
        shape = made[self._processor.main].shape
        if shape[-2:] != (image.height, image.width):
            problem = f"{self._processor.name} makes {format_shape(shape)} of an image of {image.height}x{image.width}"
            step = f"Give '{self._entry.name}' the processor's own size. {self._processor.way_around}"
            raise BenchError("bad_data", f"{problem}, so bench cannot size the images for it. {step}")
        self._adjusted[f"{self._input.sizing} by bench, and not by the processor"] += 1
        return made

    def _fits(self, made: Arrays) -> bool:
        pixels = made[self._processor.main]
        if _is_picture(pixels):
            return self._input.takes(*pixels.shape[-2:])
        # The last axes of patches are no height and width.
        return not self._asked.size

    def steps(self) -> list[str]:
        names = ", ".join(f"'{name}'" for name in (self._entry.name, *self._others))
        first = f"To {names}{origin(self._asked, self._processor)}: transformers' {self._processor.name}"
        return [f"{first}; as {dtype_of(self._entry).name}.", *tally("the images", self._adjusted)]

    def describe(self, arrays: Arrays) -> str:
        pixels = arrays[self._entry.name]
        return f"{format_shape(pixels.shape)}, from {pixels.min():.3g} to {pixels.max():.3g}"

    def draw(self, arrays: Arrays) -> Image.Image | None:
        """Draw the first picture in the tensor itself, from its least value in black to its greatest in white."""
        pixels = arrays[self._entry.name].astype(np.float32)
        if pixels.ndim < 3:
            return None
        pixels = pixels.reshape(-1, *pixels.shape[-3:])[0]
        pixels = pixels if self._input.has_channels_last else pixels.transpose(1, 2, 0)
        if pixels.shape[-1] != 3 and not _is_picture(arrays[self._entry.name]):
            return None
        shades = self._input.in_order(255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
        return Image.fromarray(shades[..., 0] if shades.shape[-1] == 1 else shades)


def _is_picture(pixels: Array) -> bool:
    return pixels.ndim > 3 and pixels.shape[-3] in MODES
