"""Which file, if any, says how a model's images or audio are prepared. What its keys mean is left to transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bench.requests.samples.model_files import CONFIG, PREPROCESSOR, PROCESSOR, ModelFiles, read_json
from bench.scenario.preprocess import Preprocess

Media = Literal["images", "audio"]
# Where a processor_config.json nests the settings of each.
SECTIONS = {"images": ("image_processor",), "audio": ("feature_extractor", "audio_processor")}
ENOUGH_KEYS = {"images": "`size`, `mean` and `std`", "audio": "`sample_rate` and `normalize`"}


@dataclass(frozen=True)
class ProcessorFile:
    path: Path
    kind: Media
    settings: dict[str, Any]
    model_config: dict[str, Any]
    """The config.json, which names the processor where the file does not."""

    @property
    def way_around(self) -> str:
        keys = f"{ENOUGH_KEYS[self.kind]} under `preprocess`, with no `config`"
        return f"To do without the file, give {keys}, or save the prepared samples as .npz files."


def processor_file(files: ModelFiles, kind: Media) -> ProcessorFile | None:
    """The file that the scenario names, else the model's own, unless the scenario's keys leave nothing to it."""
    asked = files.source.scenario.preprocess or Preprocess()
    if asked.config:
        path: Path | None = files.fetch(asked.config)
    else:
        path = None if _says_all(asked, kind) else _find_file(files.find, SECTIONS[kind])
    if path is None:
        return None
    whole = read_json(path)
    beside = files.find_beside(asked.config, CONFIG) if asked.config else None
    model_config = read_json(beside) if beside else files.settings(CONFIG)
    return ProcessorFile(path, kind, _section(whole, SECTIONS[kind]) or whole, model_config)


def _find_file(find: Callable[[str], Path | None], sections: tuple[str, ...]) -> Path | None:
    """Search in transformers' order: the settings nested in a processor_config.json come first."""
    nested = find(PROCESSOR)
    if nested and _section(read_json(nested), sections):
        return nested
    return find(PREPROCESSOR) or nested


def with_file_named(asked: Preprocess | None, find: Callable[[str], Path | None]) -> dict[str, Any]:
    """The scenario's keys, with `config` set to the file that is found, for a model that will not lie beside it."""
    asked = asked or Preprocess()
    keys = asked.model_dump(mode="json", exclude_none=True)
    if asked.config or _says_all(asked, "images") or _says_all(asked, "audio"):
        return keys
    path = _find_file(find, (*SECTIONS["images"], *SECTIONS["audio"]))
    return keys | {"config": str(path)} if path else keys


def origin(asked: Preprocess, file: ProcessorFile | None) -> str:
    """Where the preparation comes from, as the end of a clause."""
    sources = [file.path.name] if file else []
    if asked.model_dump(exclude_none=True, exclude={"config"}):
        sources.append("`preprocess`" if file else "`preprocess` alone")
    return f", by {' and '.join(sources)}" if sources else ""


def _section(whole: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any] | None:
    return next((whole[name] for name in names if isinstance(whole.get(name), dict)), None)


def _says_all(asked: Preprocess, kind: Media) -> bool:
    if kind == "audio":
        return asked.sample_rate is not None and asked.normalize is not None
    return bool(asked.mean and asked.std and (asked.size or asked.resize or asked.fit))
