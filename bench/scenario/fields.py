"""The kinds of value that a scenario holds, and the section that refuses unknown keys."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, WithJsonSchema, model_validator

from bench.core.config import Value
from bench.core.errors import suggest


def resolve_path(typed: str | Path, folder: Path) -> Path:
    """Links are not followed: a model's external weights lie beside its link in the Hugging Face cache."""
    # Not Path's own, which raises for a name that only starts with a tilde.
    return (folder / os.path.expanduser(str(typed).replace("\\", "/"))).absolute()  # noqa: PTH111


def _unescaped(typed: object) -> object:
    if isinstance(typed, str) and re.search(r"[\x00-\x1f\x85]", typed):
        step = "Put a Windows path in single quotes, or use forward slashes."
        raise ValueError(f"{typed!r} holds a control character, probably from a backslash in double quotes. {step}")
    return typed


def _beside_scenario(path: Path, info: ValidationInfo) -> Path:
    return resolve_path(path, (info.context or {}).get("folder", Path()))


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def command_words(value: object) -> object:
    # A backslash is part of a Windows path, unless it is there for a space or a quote.
    backslashes = re.compile(r"('[^']*'|\\\\)|\\(?=[\w.])")
    words = shlex.split(backslashes.sub(lambda found: found[1] or "\\\\", value)) if isinstance(value, str) else value
    if not words:
        raise ValueError("expected a program and its arguments.")
    return words


def _scalar(value: object) -> object:
    if not isinstance(value, bool | int | float | str):
        raise ValueError("expected a number, a word, true or false.")
    return value


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number.")
    return value


def accepts(kind: object, convert: Callable[[object], object]) -> BeforeValidator:
    return BeforeValidator(convert, json_schema_input_type=kind)


def typed_as(parse: Callable[[object], object], *json_types: str) -> tuple[BeforeValidator, WithJsonSchema]:
    return BeforeValidator(parse), WithJsonSchema({"type": list(json_types or ["string"])})


FilePath = Annotated[Path, BeforeValidator(_unescaped), AfterValidator(_beside_scenario)]
Location = Annotated[str, BeforeValidator(_unescaped)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Word = BeforeValidator(lambda typed: str(typed).strip().lower().replace("-", "_"))
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(gt=0)]
Size = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Scalar = Annotated[Value, BeforeValidator(_scalar)]
Scalars = Annotated[list[Scalar], Field(min_length=1), accepts(Value | list[Value], listed)]


class KeyProblem(ValueError):
    """`path` leads from the section that finds it to the key."""

    def __init__(self, path: tuple[str | int, ...], problem: str) -> None:
        super().__init__(problem)
        self.path = path


class Section(
    BaseModel,
    extra="forbid",
    frozen=True,
    use_attribute_docstrings=True,
    coerce_numbers_to_str=True,
    allow_inf_nan=False,
):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError(f"expected `key: value` pairs, with keys from: {', '.join(cls.model_fields)}.")
        for key in data:
            if key not in cls.model_fields:
                raise KeyProblem((key,), f"unknown key. {suggest(key, cls.model_fields)}")
        # A key whose entries are all commented out is as good as absent.
        return {key: value for key, value in data.items() if value is not None}
