"""Images as samples, prepared by the scenario's own keys where the model has no processor."""

from collections import Counter

import numpy as np
from PIL import Image

from bench.requests.samples.image_input import MODES, ImageInput, input_by_rank, open_image
from bench.requests.samples.items import Item
from bench.requests.samples.preprocess import origin, processor_file
from bench.requests.samples.processed_images import ProcessedImages
from bench.requests.samples.processor import Processor
from bench.requests.samples.reader import Arrays, Destination, Reader, repeated, tally
from bench.requests.samples.tensors import fit
from bench.scenario.values import dtype_of


def image_reader(target: Destination) -> Reader:
    file = processor_file(target.files, "images")
    return ProcessedImages(target, Processor(file)) if file else Images(target)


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
