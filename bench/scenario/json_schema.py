"""The scenario's JSON Schema, with the options of the installed providers filled in."""

from collections.abc import Iterable
from typing import Any

from bench.core.config import Option
from bench.core.options import SHARING_OPTIONS
from bench.core.provider import Provider
from bench.scenario.schema import Scenario

JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


def json_schema(providers: Iterable[Provider]) -> dict[str, Any]:
    providers = sorted(providers, key=lambda provider: provider.name)
    versions: dict[str, list[Option]] = {}
    for provider in providers:
        for name, option in (provider.options | {each.name: each for each in SHARING_OPTIONS}).items():
            versions.setdefault(name, []).append(option)
    values = {name: _value(options) for name, options in versions.items()}
    values["provider"] = {"type": "string", "examples": [provider.name for provider in providers]}
    lists = {
        name: {"description": value.get("description", ""), "anyOf": [value, {"type": "array", "items": value}]}
        for name, value in values.items()
    }

    schema = Scenario.model_json_schema()
    for section, known in (("baseline", values), ("search", lists)):
        own = schema["properties"][section]
        # A name with a dot may belong to one of `models`, or to a provider that is not installed here.
        own |= {"properties": known, "patternProperties": {r"\.": own["additionalProperties"]}}
        own["additionalProperties"] = False
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _value(options: list[Option]) -> dict[str, Any]:
    """Providers can allow different values for one option."""
    first = options[0]
    if not all(option.allowed for option in options):
        return {"description": first.help, "type": JSON_TYPES[type(first.default)]}
    allowed = [value for option in options for value in option.allowed]
    numbers = [int(value) for value in allowed if isinstance(value, str) and value.isdecimal()]
    return {"description": first.help, "enum": list(dict.fromkeys([*allowed, *numbers]))}
