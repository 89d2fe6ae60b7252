"""`bench init`: write a commented scenario for a model."""

import os
from pathlib import Path

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.model.prepared import locate_model, read_models
from bench.requests.feeds import check_names
from bench.requests.generation_files import can_generate, is_other_repository, with_decoder_files
from bench.scenario.fields import resolve_path
from bench.scenario.flags import Flags
from bench.scenario.loader import Source, load_scenario, source_of
from bench.scenario.model import Model, read_model
from bench.scenario.model_folders import refuse_bare_repository, with_model_files
from bench.scenario.template import generation_text, scenario_text


def init(model: str, path: Path | None, flags: Flags, overwrite: bool, progress: Progress) -> Path:
    source = load_scenario(model, flags.overrides())
    if source.origin.file:
        raise BenchError("bad_model", f"{model} is a scenario already. Name an ONNX model.")
    path = path or Path(f"{source.name}.yaml")
    if path.exists() and not overwrite:
        raise BenchError("exists", f"{path} exists. Name another file with --out, or pass --force.")
    decoder = _decoder(source, flags, progress)
    source = source if decoder else with_model_files(source, flags.offline, progress)
    scenario, location = source.scenario, source.scenario.model
    if "://" not in location and not scenario.is_module:
        location = _seen_from(path.absolute().parent, resolve_path(location, Path()))
    if decoder:
        takes_tokens = any(entry.name == "input_ids" for entry in decoder.inputs)
        text = generation_text(source.name, location, scenario, takes_tokens, source.written.get("budget", "3min"))
    else:
        found = read_model(locate_model(source, flags.offline, progress))
        check_names(source, found)
        text = scenario_text(source.name, location, scenario, found, source.written.get("budget", "60s"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise BenchError("bad_out", f"Cannot write {path}: {error.strerror}. Name another file with --out.") from None
    return path


def _decoder(source: Source, flags: Flags, progress: Progress) -> Model | None:
    """Return the first model of a generation, if that is what was named and no single call is described."""
    scenario = source.scenario
    if scenario.is_module or scenario.dims or scenario.inputs:
        return None
    refuse_bare_repository(source)
    if is_other_repository(source, flags.offline, progress):
        return None
    try:
        asked = source_of(source.written | {"generate": True}, source.origin)
        generating = with_decoder_files(asked, flags.offline, progress)
    except BenchError as error:
        if error.code != "bad_scenario":
            raise
        return None  # A folder without a decoder's files.
    models = read_models(generating, flags.offline, progress)
    return next(iter(models.values())) if can_generate(generating, models) else None


def _seen_from(folder: Path, model: Path) -> str:
    """Return a relative path where the two lie together, and so are likely to be moved together."""
    near = model.is_relative_to(folder.parent) and folder.parent != Path(folder.anchor)
    return Path(os.path.relpath(model, folder) if near or model.is_relative_to(folder) else model).as_posix()
