"""How images and audio are prepared: the scenario's `preprocess`, over the model's preprocessor_config.json."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from bench.core.errors import BenchError
from bench.data.model_files import PREPROCESSOR, ModelFiles, read_json
from bench.scenario.preprocess import Preprocess

# By Pillow's numbers, which the file holds.
INTERPOLATIONS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
# For these families a bare number is the shorter side. For the others it is both sides.
KEEP_ASPECT = ("CLIP", "Bit", "MobileNet", "MobileViT", "ConvNext", "Detr", "Yolos", "Levit")
# From this size on, ConvNeXt's and ResNet's images are stretched and not cropped.
CONVNEXT_STRETCHES = 384


@dataclass(frozen=True)
class Preprocessing:
    asked: Preprocess
    """What the scenario says."""
    configured: Preprocess
    """What the file says."""
    config: dict[str, Any]
    """The file as it is."""

    @property
    def merged(self) -> Preprocess:
        return self.configured.model_copy(update=self.asked.model_dump(exclude_none=True))

    @property
    def origin(self) -> str:
        given = ["`preprocess`"] * bool(self.asked.model_fields_set) + [PREPROCESSOR] * bool(self.config)
        return f", by {' and '.join(given)}" if given else ""

    @property
    def family(self) -> str:
        return _family(self.config)


def read_preprocessing(files: ModelFiles) -> Preprocessing:
    asked = files.source.scenario.preprocess or Preprocess()
    path = files.fetch(asked.config) if asked.config else files.find(PREPROCESSOR)
    config = read_json(path) if path else {}
    try:
        fields = _of_audio(config) if "sampling_rate" in config else _of_images(config) if config else {}
        return Preprocessing(asked, Preprocess.model_validate(fields), config)
    except (ValidationError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
        step = "Move it away, and write `preprocess` in the scenario."
        raise BenchError("bad_data", f"{path} has a size, a mean or a rate that bench cannot read. {step}") from None


def _family(config: dict[str, Any]) -> str:
    return str(config.get("image_processor_type") or config.get("feature_extractor_type") or "")


def _of_audio(config: dict[str, Any]) -> dict[str, Any]:
    return {"sample_rate": config["sampling_rate"], "normalize": config.get("do_normalize")}


def _of_images(config: dict[str, Any]) -> dict[str, Any]:
    normalizes = config.get("do_normalize", True)
    return _sizes(config) | {
        "scale": config.get("rescale_factor") if config.get("do_rescale", True) else 1,
        "mean": config.get("image_mean") if normalizes else None,
        "std": config.get("image_std") if normalizes else None,
        "interpolation": INTERPOLATIONS[config.get("resample", 2)],
        "channels": "bgr" if config.get("do_flip_channel_order") else None,
    }


def _sizes(config: dict[str, Any]) -> dict[str, Any]:
    size, crop = config.get("size") if config.get("do_resize", True) else None, config.get("crop_size")
    crop = [crop["height"], crop["width"]] if isinstance(crop, dict) else crop
    crop = crop if config.get("do_center_crop", True) else None
    if isinstance(size, int):
        keeps_aspect = _family(config).startswith(KEEP_ASPECT) or "crop_pct" in config
        size = {"shortest_edge": size, "longest_edge": config.get("max_size")} if keeps_aspect else [size, size]
    if not isinstance(size, dict):
        return {"resize": size, "size": crop or size}
    if "shortest_edge" not in size:
        return {"resize": (both := [size["height"], size["width"]]), "size": crop or both}
    side = size["shortest_edge"]
    if config.get("crop_pct"):
        return {"resize": int(side / config["crop_pct"]) if side < CONVNEXT_STRETCHES else [side, side], "size": side}
    return {"resize": side, "longest": size.get("longest_edge"), "size": crop}
