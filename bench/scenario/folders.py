"""Tell a folder of scenarios from the folder of a model."""

import json
from pathlib import Path

from bench.core import limits

SCENARIO_SUFFIXES = (".yaml", ".yml", ".json")
CONFIGS = ("genai_config.json", "config.json")


def onnx_files_in(folder: Path) -> list[str]:
    """The ONNX files, relative to the folder. Exports often lie in `onnx/`."""
    files = (file for home in (folder, folder / "onnx") for file in home.glob("[!.]*"))
    return sorted(file.relative_to(folder).as_posix() for file in files if file.suffix.lower() == ".onnx")


def is_model_folder(path: Path) -> bool:
    """Whether it holds a model or a checkpoint, and no scenario."""
    return path.is_dir() and _has_model(path) and not any(map(_is_scenario, _documents(path)))


def scenarios_in(folder: Path) -> list[Path]:
    if is_model_folder(folder):
        return []
    # The JSON files of an export describe the model.
    is_export = _has_model(folder) and any((folder / name).is_file() for name in CONFIGS)
    return [file for file in _documents(folder) if not is_export or _is_scenario(file)]


def _has_model(folder: Path) -> bool:
    return bool(onnx_files_in(folder) or any(folder.glob("*.safetensors")))


def _documents(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in SCENARIO_SUFFIXES)
    return [file for file in files if not file.name.endswith(".schema.json")]


def _is_scenario(file: Path) -> bool:
    """A JSON file that cannot be read counts as one, so that its mistake is reported."""
    try:
        if file.suffix.lower() != ".json":
            return True
        content = json.loads(file.read_bytes()) if file.stat().st_size <= limits.SCENARIO_BYTES else None
    except (OSError, ValueError, RecursionError):
        return True
    return isinstance(content, dict) and (isinstance(content.get("model"), str) or "models" in content)
