"""The child process in which transformers' processors run. It is started by path, and imports nothing of bench.

Its arguments name the libraries to hide. transformers computes in other ways where it finds PyTorch, so a processor is
shown only the libraries that it cannot do without.
"""

import inspect
import json
import os
import pickle
import sys
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
# These say which class to use, and nothing of what it is to do.
NAMING_KEYS = {*TYPE_KEYS, "processor_class", "_processor_class", "auto_map"}


def describe(kind: str, settings: dict[str, Any], model_config: dict[str, Any]) -> dict[str, Any]:
    """The class that these settings are for, with its settings once its defaults are filled in."""
    name = _class_name(kind, settings, model_config)
    processor = _built(name, json.dumps(settings))
    given = settings.keys() - NAMING_KEYS
    if given and not given & _known_keys(type(processor)):
        raise ValueError(f"{name} knows none of its keys ({', '.join(sorted(given)[:5])})")
    if not given and not settings.keys() & TYPE_KEYS:
        raise ValueError("it holds no settings")
    filled = json.loads(json.dumps(processor.to_dict(), default=str))
    return {"name": name, "settings": filled, "main": processor.model_input_names[0]}


def prepare(name: str, settings: dict[str, Any], sample: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The processor's numeric outputs for one image or one waveform."""
    processor = _built(name, json.dumps(settings))
    # Some crop at random, or add noise.
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    if isinstance(sample, Image.Image):
        made = processor(sample, return_tensors="np", **options)
    else:
        made = processor([sample], sampling_rate=processor.sampling_rate, return_tensors="np", **options)
    if not hasattr(made, "items"):
        made = {processor.model_input_names[0]: made}
    arrays = {key: np.asarray(value) for key, value in made.items() if hasattr(value, "shape")}
    return {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}


def _class_name(kind: str, settings: dict[str, Any], model_config: dict[str, Any]) -> str:
    """Choose a class as the Auto classes do, but only one of transformers' own, and the Pillow one of two."""
    import transformers

    named = [source[key] for source in (settings, model_config) for key in TYPE_KEYS if source.get(key)]
    if not named and settings.get("auto_map"):
        raise ValueError("it names only the model's own code, which bench never runs")
    name = str(named[0]) if named else _of_model_type(kind, model_config.get("model_type"))
    candidates = [name] if name.endswith("FeatureExtractor") else []
    if kind == "images":
        base = name.replace("FeatureExtractor", "ImageProcessor").removesuffix("Fast").removesuffix("Pil")
        candidates = [f"{base}Pil", base] if base.endswith("ImageProcessor") else []
    for candidate in candidates:
        if not candidate.startswith(("Auto", "Base", "Sequence")) and hasattr(transformers, candidate):
            return candidate
    raise ValueError(f"transformers {transformers.__version__} has no {name} for {kind}")


def _of_model_type(kind: str, model_type: str | None) -> str:
    from transformers.models.auto.feature_extraction_auto import FEATURE_EXTRACTOR_MAPPING_NAMES
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

    if kind == "images" and model_type in IMAGE_PROCESSOR_MAPPING_NAMES:
        return str(next(filter(None, IMAGE_PROCESSOR_MAPPING_NAMES[model_type].values())))
    if kind == "audio" and model_type in FEATURE_EXTRACTOR_MAPPING_NAMES:
        return str(FEATURE_EXTRACTOR_MAPPING_NAMES[model_type])
    raise ValueError(f"it names no processor for {kind}, and no config.json beside it has a `model_type` that has one")


@cache
def _built(name: str, settings: str) -> Any:
    import transformers

    return getattr(transformers, name).from_dict(json.loads(settings))


def _known_keys(processor_class: Any) -> set[str]:
    options = getattr(getattr(processor_class, "valid_kwargs", None), "__annotations__", {})
    return {*options, *inspect.signature(processor_class).parameters}


def serve(hidden: list[str]) -> None:
    """Answers one request after another, until bench closes the pipe or dies."""
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    # What a library prints must not reach the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        operation, arguments = pickle.load(requests)
        try:
            reply = {"result": describe(*arguments) if operation == "describe" else prepare(*arguments)}
        except Exception as error:  # Each processor fails in its own way on settings that it cannot use.
            problem = " ".join(str(error).split()) or type(error).__name__
            reply = {"failure": {"problem": problem, "lacks_library": isinstance(error, ImportError | NameError)}}
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1:])
