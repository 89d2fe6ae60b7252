"""Under `generate` a folder or a checkpoint stands for its models, its tokenizer and its configuration file."""

import copy
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.core.progress import Progress
from bench.requests.samples.processor import with_file_named
from bench.scenario.decoder_config import GENERATION_CONFIG, read_config
from bench.scenario.decoder_export import export_decoder, has_weights
from bench.scenario.decoders import Decoder
from bench.scenario.exports import run_command
from bench.scenario.folders import CONFIGS
from bench.scenario.loader import Source, source_of
from bench.scenario.model import Model
from bench.scenario.model_folders import list_of_models, may_be_folder
from bench.scenario.sources import Folder, folder_of

# The files of the usual exports by the name of their session, the likeliest export first.
ENCODER = "encoder_model.onnx"
DECODERS = (
    {"decoder": "decoder_model_merged.onnx"},
    {"decoder": "decoder_model.onnx", "decoder_with_past": "decoder_with_past_model.onnx"},
    {"decoder": "model.onnx"},
)


def with_decoder_files(source: Source, offline: bool, progress: Progress) -> Source:
    """The scenario as if its user had named each of those files."""
    scenario, home = source.scenario, source.origin.folder
    if not scenario.generate:
        return source
    written: dict[str, Any] = copy.deepcopy(source.written) | {"name": source.name}
    first = next(iter(scenario.models.values()), scenario)
    if scenario.command:
        run_command(scenario.command, home, progress)
        del written["command"]
    is_file = bool(scenario.models) or not may_be_folder(first.model, home)
    folder = folder_of(first.model, is_file, first.revision, home, offline, progress)
    # This also downloads it to where `read_config` looks for it, beside the other.
    generation_config = folder.beside(GENERATION_CONFIG)
    config = next(filter(None, map(folder.beside, CONFIGS)), generation_config)
    if not is_file:
        files = _models(source, folder, offline, progress)
        written = {key: value for key, value in written.items() if key not in ("model", "revision")}
        entries = {
            name: {"model": file, "revision": scenario.revision if file.startswith("hf://") else None}
            for name, file in files.items()
        }
        written |= {"models": entries} if len(files) > 1 else entries["decoder"]
    if config and not scenario.generate.config:
        asked = written["generate"] if isinstance(written["generate"], dict) else {}
        written["generate"] = asked | {"config": str(config)}
    if not scenario.tokenizer and (tokenizer := folder.beside("tokenizer.json")):
        written["tokenizer"] = str(tokenizer)
    # It lies beside the checkpoint, and not beside its export.
    if scenario.data and (keys := with_file_named(scenario.preprocess, folder.beside)):
        written["preprocess"] = keys
    return replace(source_of(written, source.origin), commit=source.commit)


def _models(source: Source, folder: Folder, offline: bool, progress: Progress) -> dict[str, str]:
    """A checkpoint on the Hub is exported, whatever ONNX files its owner has added."""
    is_exported = source.scenario.is_checkpoint and has_weights(folder)
    if not is_exported and (files := _export_in(folder) or _export_in(replace(folder, path=folder.location("onnx")))):
        return files
    if is_exported or has_weights(folder):
        return _export_in(export_decoder(folder, offline, progress))
    found = folder.onnx_files()
    if len(found) == 1:
        return {"decoder": folder.location(found[0])}
    names = ", ".join(name for files in DECODERS for name in files.values())
    problem = f"it holds neither safetensors weights nor one of {names}."
    step = "Name the .onnx file, or several under `models`" + (f":{list_of_models(source, found)}" if found else ".")
    raise source.origin.error(("model",), f"{problem} {step}")


def _export_in(folder: Folder) -> dict[str, str]:
    for files in DECODERS:
        if all(map(folder.find, files.values())):
            encoder = {"encoder": ENCODER} if folder.find(ENCODER) else {}
            return {name: folder.location(file) for name, file in (encoder | files).items()}
    found = [] if folder.is_remote else sorted(Path(folder.path).glob("*.onnx"))
    return {"decoder": str(found[0])} if len(found) == 1 else {}


def is_language_model(source: Source, offline: bool, progress: Progress) -> bool:
    """Whether the config.json of a checkpoint, or of an export on the Hub, names a language model."""
    scenario = source.scenario
    config = folder_of(scenario.model, False, scenario.revision, Path(), offline, progress).beside("config.json")
    architectures = rb'(CausalLM|LMHeadModel|VisionEncoderDecoderModel|ConditionalGeneration)"'
    return bool(config and re.search(architectures, config.read_bytes()))


def is_other_repository(source: Source, offline: bool, progress: Progress) -> bool:
    """Whether it is a repository or one of its folders, and shows no sign of a language model. It spares a download."""
    scenario = source.scenario
    if not (scenario.model.startswith("hf://") and may_be_folder(scenario.model, Path())):
        return False
    folder = folder_of(scenario.model, False, scenario.revision, Path(), offline, progress)
    if is_language_model(source, offline, progress) or folder.find("genai_config.json"):
        return False
    return scenario.is_checkpoint or not any("decoder" in name for name in folder.onnx_files())


def can_generate(source: Source, models: Mapping[str, Model]) -> bool:
    assert source.scenario.generate
    try:
        Decoder(models, read_config(source.scenario.generate.config)).generation(1)
    except ValueError:
        return False
    return True
