"""Read a scenario file, or make a scenario from a bare model, and say where a mistake stands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from bench.core.errors import BenchError
from bench.scenario.schema import Scenario, UnknownKey

SCENARIO_SUFFIXES = (".yaml", ".yml", ".json")
KeyPath = tuple[str | int, ...]


@dataclass
class Origin:
    """Where a scenario's words came from."""

    file: Path | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    flagged: set[KeyPath] = field(default_factory=set)

    @property
    def folder(self) -> Path:
        return self.file.parent if self.file else Path()

    def error(self, path: Sequence[str | int], problem: str) -> BenchError:
        prefixes = [tuple(path[:length]) for length in range(len(path), 0, -1)]
        place = ""
        if self.file and not self.flagged.intersection(prefixes):
            line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
            place = f"{self.file}, line {line}: " if line else f"{self.file}: "
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
        return BenchError("bad_scenario", f"{place}{key}: {problem}" if key else place + problem)


@dataclass(frozen=True)
class Source:
    scenario: Scenario
    written: dict[str, Any]
    """As the user wrote it, with the flags applied."""
    origin: Origin

    @property
    def name(self) -> str:
        return self.scenario.name or Path(self.origin.file or self.scenario.model.partition("?")[0]).stem


def load_scenario(target: str | Path, overrides: Mapping[KeyPath, object] | None = None) -> Source:
    """`target` is a scenario file or a model. `overrides` maps a key's path to the value that a flag gave it."""
    origin = Origin()
    written: dict[str, Any] = {"model": str(target)}
    if str(target).lower().endswith(SCENARIO_SUFFIXES) and "://" not in str(target):
        origin.file = Path(target).expanduser()
        written = _plain(_parse(origin.file), (), origin.lines)
    # The file alone first, so that flags are applied only to sections of the right kind.
    _validate(written, origin)
    for path, value in (overrides or {}).items():
        _override(written, path, value)
        origin.flagged.add(path)
    return Source(_validate(written, origin), written, origin)


def _override(written: dict[Any, Any], path: KeyPath, value: object) -> None:
    section = written
    for key in path[:-1]:
        section[key] = section.get(key) or {}
        section = section[key]
    if path[-1] == "value":
        section.pop("range", None)
        section.pop("file", None)
    section[path[-1]] = value


def _parse(file: Path) -> Any:
    try:
        document = YAML().load(file.read_bytes())
    except OSError as error:
        hint = "Check the path, or write one with `bench init MODEL`."
        raise BenchError("no_scenario", f"Cannot read the scenario {file}: {error.strerror}. {hint}") from None
    except MarkedYAMLError as error:
        problem = f"{error.problem}. Check the indentation, brackets and quotes here and just above."
        if isinstance(error, DuplicateKeyError):
            problem = f"{str(error.problem).partition(' with value')[0]}. Keep one of the two."
        elif "'\\t'" in str(error.problem):
            problem = "YAML does not allow a tab here. Use spaces."
        elif "\N{NO-BREAK SPACE}".encode() in file.read_bytes():
            problem = f"{error.problem}. The file has a no-break space, as pasted text can. Type a plain one."
        elif "double-quoted" in str(error.context):
            problem = f"{error.problem}. Put a Windows path in single quotes, or use forward slashes."
        raise BenchError("bad_scenario", f"{file}, line {error.problem_mark.line + 1}: {problem}") from None
    except YAMLError as error:
        cause = str(error).splitlines()[0]
        raise BenchError("bad_scenario", f"{file} is not readable text ({cause}). Save it as UTF-8.") from None
    if document is None:
        raise BenchError("bad_scenario", f"{file} is empty. It needs at least `model: PATH`.")
    return document


def _plain(node: Any, path: KeyPath, lines: dict[KeyPath, int]) -> Any:
    """Built-in types in place of ruamel's, noting the line of each key on the way."""
    if isinstance(node, dict | list):
        # A key that a merge brought in has no position of its own.
        positions = getattr(getattr(node, "lc", None), "data", None) or {}
        name = str if isinstance(node, dict) else int
        lines.update({(*path, name(key)): position[0] + 1 for key, position in positions.items()})
    if isinstance(node, dict):
        return {str(key): _plain(value, (*path, str(key)), lines) for key, value in node.items()}
    if isinstance(node, list):
        return [_plain(value, (*path, index), lines) for index, value in enumerate(node)]
    if isinstance(node, bool | ScalarBoolean):
        return bool(node)
    return None if node is None else next((kind for kind in (int, float) if isinstance(node, kind)), str)(node)


def _validate(written: object, origin: Origin) -> Scenario:
    try:
        return Scenario.model_validate(written, context={"folder": origin.folder})
    except ValidationError as invalid:
        first = invalid.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, UnknownKey):
            raise origin.error((*first["loc"], cause.key), str(cause)) from None
        if first["type"] == "missing":
            raise origin.error(first["loc"], "this is required. Add it.") from None
        problem = str(cause) if cause else f"{first['msg'].replace('Input should', 'should')}, not {first['input']!r}."
        raise origin.error(first["loc"], problem) from None
