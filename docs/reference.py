"""Write the reference pages and the scenario's JSON Schema from the code. `make reference` runs this."""

import json
import typing
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from bench.cli.commands import COMMANDS, GROUPS, application
from bench.core.config import Option, show
from bench.core.options import COMMON_OPTIONS, SHARING_OPTIONS
from bench.scenario.json_schema import json_schema
from bench.scenario.providers import PROVIDER_GROUPS, Registry
from bench.scenario.schema import CallKeys, Constraints, ModelKeys, Scenario

ROOT = Path(__file__).parent.parent
GENERATED = "<!-- Written by `make reference`. -->"


def commands_page() -> str:
    top: Any = typer.main.get_command(application(COMMANDS))
    commands = {name: list(_with_subcommands(name, top.commands[name])) for name in COMMANDS}
    flags = [flag for own in commands.values() for _, command in own for flag in _flags(command)]
    # Where a flag has several meanings, the commonest is the shared one.
    uses = Counter((flag.opts[0], _flag_line(flag)) for flag in flags)
    shared = sorted({name: line for (name, line), count in reversed(uses.most_common()) if count > 1}.values())
    lines = [
        "# Commands",
        GENERATED,
        "`bench COMMAND --help` also lists the [shared flags](#shared-flags) that it takes.",
    ]
    for task, group in GROUPS.items():
        lines.append(f"## {task}")
        for name in group:
            for words, command in commands[name]:
                lines += _command_lines(words, command, shared)
    return _page([*lines, "## Shared flags", "\n".join(shared)])


def _with_subcommands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    yield name, command
    for own, inner in getattr(command, "commands", {}).items():
        yield f"{name} {own}", inner


def _flags(command: Any) -> list[Any]:
    return [each for each in command.params if each.opts[0].startswith("-") and not each.hidden]


def _flag_line(flag: Any) -> str:
    choices = _choices(flag.type_descriptor.annotation)
    value = "" if flag.is_flag else f" {flag.metavar or '|'.join(choices)}"
    return f"- `{flag.opts[0]}{value}` {flag.help}"


def _command_lines(words: str, command: Any, shared: list[str]) -> list[str]:
    arguments = [each.metavar for each in command.params if not each.opts[0].startswith("-")]
    own = [_flag_line(flag) for flag in _flags(command) if _flag_line(flag) not in shared]
    return [f"**`{' '.join(['bench', words, *arguments])}`** {command.help}", "\n".join(own)]


def keys_page() -> str:
    about = "[Scenarios](scenarios.md) says how to write one. Where values follow a key, the first is the default."
    # Few scenarios have the keys of a call, so they come last.
    of_a_model = dict(sorted(ModelKeys.model_fields.items(), key=lambda item: item[0] in CallKeys.model_fields))
    of_the_job = {name: field for name, field in Scenario.model_fields.items() if name not in of_a_model}
    lines = ["# Scenario keys", GENERATED, about]
    lines += ["## The model", "These can also stand under each entry of `models`.", "\n".join(_key_lines(of_a_model))]
    return _page([*lines, "## The job", "\n".join(_key_lines(of_the_job))])


def _key_lines(fields: dict[str, FieldInfo], indent: str = "") -> Iterator[str]:
    for name, field in fields.items():
        description = " ".join(str(field.description).split())
        choices = [choice for choice in _choices(field.annotation) if choice.isidentifier()]
        # A float has a unit, which its description gives.
        defaults = [show(field.default)] if isinstance(field.default, str | int) and field.default != "" else []
        yield indent + _entry(name, defaults + choices, description)
        if not description.startswith("As `"):
            yield from _key_lines(_inner_keys(field), f"{indent}  ")


def _inner_keys(field: FieldInfo) -> dict[str, FieldInfo]:
    """Return the keys of its section, but for those that the page lists in another place."""
    for section in _kinds_in(field.annotation):
        if isinstance(section, type) and issubclass(section, BaseModel) and section not in (Constraints, CallKeys):
            listed = ModelKeys.model_fields if issubclass(section, ModelKeys) else {}
            return {name: inner for name, inner in section.model_fields.items() if name not in listed}
    return {}


def _entry(name: str, values: list[str], description: str) -> str:
    typed = f"{name}: {'|'.join(dict.fromkeys(values))}" if values else name
    return f"- **`{typed}`** {description}"


def _kinds_in(annotation: object) -> Iterator[object]:
    yield annotation
    for inner in typing.get_args(annotation):
        yield from _kinds_in(inner)


def _choices(annotation: object) -> list[str]:
    for kind in _kinds_in(annotation):
        if typing.get_origin(kind) is typing.Literal:
            return list(typing.get_args(kind))
        if isinstance(kind, type) and issubclass(kind, Enum):
            return [member.value for member in kind]
    return []


def options_page() -> str:
    about = (
        "An option goes under `baseline` or `search` in a scenario, or after `--set`. The first value is the default,"
        " and `unset` leaves it to ORT. A value with * reduces precision, so it is searched only with `accuracy`."
    )
    providers = [each for stack in PROVIDER_GROUPS for each in Registry(stack=stack).providers.values()]
    cpu = providers[0].options
    listed = {option.name for option in COMMON_OPTIONS}
    lines = ["# Options", GENERATED, about, "## For every provider"]
    lines.append(_option_lines(cpu[option.name] for option in COMMON_OPTIONS))
    lines += ["## For several models", _option_lines(each for each in SHARING_OPTIONS if each.name not in listed)]
    for provider in providers:
        if own := [option for option in provider.own_options if option.name not in listed]:
            lines += [f"## {provider.name}", _option_lines(own)]
            listed |= {option.name for option in own}
    return _page(lines)


def _option_lines(options: Iterable[Option]) -> str:
    lines = []
    for option in options:
        values = (option.default, *(option.allowed or option.lossy))
        shown = [(show(value) or "unset") + "*" * (value in option.lossy) for value in values]
        lines.append(_entry(option.name, shown, option.help))
    return "\n".join(lines)


def _page(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def files() -> dict[Path, str]:
    schema = json.dumps(json_schema(Registry().providers.values()), indent=1)
    return {
        ROOT / "docs/commands.md": commands_page(),
        ROOT / "docs/keys.md": keys_page(),
        ROOT / "docs/options.md": options_page(),
        ROOT / "scenarios/scenario.schema.json": schema + "\n",
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
