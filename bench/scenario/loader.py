"""Read a scenario file, or make a scenario from a bare model, and say on which line a mistake is."""

import os
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bench.core import limits
from bench.core.errors import BenchError, suggest
from bench.core.request import MAIN_SESSION
from bench.core.secrets import public_name
from bench.scenario.addresses import address_of
from bench.scenario.consistency import check_together
from bench.scenario.document import KeyPath, read_document
from bench.scenario.fields import KeyProblem
from bench.scenario.folders import SCENARIO_SUFFIXES
from bench.scenario.schema import OF_THE_DATA, ModelKeys, Scenario


@dataclass
class Origin:
    file: Path | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    flagged: set[KeyPath] = field(default_factory=set)
    base: Path | None = None
    """Where relative paths start, if not beside the file."""
    section: KeyPath = ()
    """The path of one model under `models`, which holds the keys that an error names."""

    @property
    def folder(self) -> Path:
        return self.base or (self.file.parent if self.file else Path())

    def require_known(self, path: KeyPath, names: Iterable[str], known: Collection[str], problem: str) -> None:
        """Raise BenchError, with a suggestion, for the first of the `names` under `path` that is not `known`."""
        for name in names:
            if name not in known:
                raise self.error((*path, name), f"{problem} {suggest(name, known)}")

    def error(self, path: Sequence[str | int], problem: str) -> BenchError:
        path = (*self.section, *path)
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
    """The scenario as the user wrote it, with the flags applied."""
    origin: Origin
    commit: str | None = None
    """The commit of the scenario's repository, where the file itself lies on another machine."""

    @property
    def name(self) -> str:
        named = public_name(self.scenario.model).replace("\\", "/") or "-".join(self.scenario.models)
        path = Path(self.origin.file or named.rstrip("/").removesuffix("/onnx"))
        return self.scenario.name or path.stem or "model"

    @property
    def model_names(self) -> list[str]:
        """The names that the user has given the models. Empty where there is one `model`."""
        return [*self.scenario.models]

    @property
    def parts(self) -> dict[str, "Source"]:
        """The scenario of each model on its own, by the name of its session."""
        return {name: self._part(name) for name in self.scenario.models} or {MAIN_SESSION: self}

    def as_one_call(self) -> "Source":
        """The scenario without its generation, stream or server, for the commands that look into one call."""
        scenario = self.scenario
        if not (scenario.generate or scenario.stream or scenario.server):
            return self
        keys = (
            ("server", "load", "batch")
            if scenario.server
            else ("generate", "stream", "data", *OF_THE_DATA, "load", "batch")
        )
        plain = {key: Scenario.model_fields[key].get_default(call_default_factory=True) for key in keys}
        return replace(self, scenario=scenario.model_copy(update=plain))

    def _part(self, name: str) -> "Source":
        """One model's scenario. It lacks the top-level `dims` and `inputs`: only the model can tell which it has."""
        scenario, entry = self.scenario, self.scenario.models[name]
        own = {key: getattr(entry, key) for key in ModelKeys.model_fields} | {
            "custom_ops": [*scenario.custom_ops, *entry.custom_ops],
            "data": entry.data or scenario.data,
            # A request can name any sample.
            "max_samples": entry.max_samples or (limits.DATA_ROWS if scenario.requests else None),
            "accuracy": entry.accuracy or scenario.accuracy,
            "session_config": scenario.session_config | entry.session_config,
        }
        alone = scenario.model_copy(update=own | {"models": {}, "requests": [], "baseline": {}})
        return Source(alone, self.written["models"][name], replace(self.origin, section=("models", name)))


def load_scenario(target: str | Path, overrides: Mapping[KeyPath, object] | None = None) -> Source:
    """`target` is a scenario file or a model. `overrides` maps a key's path to the value that a flag gave it."""
    return source_of(*read_written(target), overrides)


def read_written(target: str | Path) -> tuple[Any, Origin]:
    """Read a scenario as it was written, before anything in it is checked."""
    if not str(target).lower().endswith(SCENARIO_SUFFIXES) or "://" in str(target):
        return {"model": str(target)}, Origin()
    file = Path(os.path.expanduser(target))  # noqa: PTH111
    written, lines = read_document(file)
    return written, Origin(file, lines)


def source_of(written: dict[str, Any], origin: Origin, overrides: Mapping[KeyPath, object] | None = None) -> Source:
    _rewrite_page_addresses(written)
    # The file alone first, so that flags are applied only to sections of the right kind.
    _validate(written, origin)
    for path, value in (overrides or {}).items():
        _override(written, path, value)
        origin.flagged.add(path)
    return Source(_validate(written, origin), written, origin)


def _rewrite_page_addresses(written: Any) -> None:
    """A `revision` that is given overrides that of the address."""
    if not isinstance(written, dict):
        return
    if isinstance(model := written.get("model"), str):
        written["model"], revision = address_of(model)
        if revision and not written.get("revision"):
            written["revision"] = revision
    if isinstance(models := written.get("models"), dict):
        for entry in models.values():
            _rewrite_page_addresses(entry)


def _override(written: dict[Any, Any], path: KeyPath, value: object) -> None:
    section = written
    for key in path[:-1]:
        section[key] = section.get(key) or {}
        section = section[key]
    if path[-1] == "value":
        section.pop("range", None)
        section.pop("file", None)
    section[path[-1]] = value


def _validate(written: object, origin: Origin) -> Scenario:
    try:
        scenario = Scenario.model_validate(written, context={"folder": origin.folder})
        check_together(scenario)
        return scenario
    except KeyProblem as problem:
        raise origin.error(problem.path, str(problem)) from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, KeyProblem):
            raise origin.error((*first["loc"], *cause.path), str(cause)) from None
        if first["type"] == "missing":
            raise origin.error(first["loc"], "this is required. Add it.") from None
        # A suite stores this message, and any word of a command can be a token.
        given = ". Put each word in quotes" if "command" in first["loc"] else f", not {reprlib.repr(first['input'])}"
        message = str(cause or f"{first['msg'].replace('Input should', 'should')}{given}.")
        raise origin.error(first["loc"], message) from None
