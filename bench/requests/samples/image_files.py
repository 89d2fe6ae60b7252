"""From an image's file to plain pixels."""

import warnings
from collections import Counter

import numpy as np
from PIL import ExifTags, Image, ImageOps

from bench.requests.samples.items import Item, unreadable

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


def open_image(item: Item, mode: str, adjusted: Counter[str]) -> Image.Image:
    """Upright, with 8 bits, and in that mode of Pillow's. What had to be done for that is counted in `adjusted`."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(item.file, formats=FORMATS) as opened:
            return _plain(opened, mode, adjusted)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise unreadable(item, "an image", error) from None


def _plain(image: Image.Image, mode: str, adjusted: Counter[str]) -> Image.Image:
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
