"""`bench init`: write a commented scenario for a model."""

import os
from pathlib import Path

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.prepare.model import locate_model
from bench.scenario.feeds import check_names
from bench.scenario.flags import Flags
from bench.scenario.loader import load_scenario
from bench.scenario.model import read_model
from bench.scenario.template import scenario_text


def init(model: str, path: Path | None, flags: Flags, overwrite: bool, progress: Progress) -> Path:
    source = load_scenario(model, flags.overrides())
    if source.origin.file:
        raise BenchError("bad_model", f"{model} is a scenario already. Name an ONNX model.")
    path = path or Path(f"{source.name}.yaml")
    if path.exists() and not overwrite:
        raise BenchError("exists", f"{path} exists. Name another file with --out, or pass --force.")
    found = read_model(locate_model(source, flags.offline, progress))
    check_names(source, found)
    location = model if "://" in model or source.scenario.is_module else _seen_from(path.absolute().parent, found.path)
    text = scenario_text(source.name, location, source.scenario, found, source.written.get("budget", "60s"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BenchError("bad_out", f"Cannot write {path}: {error.strerror}. Name another file with --out.") from None
    return path


def _seen_from(folder: Path, model: Path) -> str:
    """Relative where the two lie together, and so are likely to be moved together."""
    near = model.is_relative_to(folder.parent) and folder.parent != Path(folder.anchor)
    return Path(os.path.relpath(model, folder) if near or model.is_relative_to(folder) else model).as_posix()
