"""A Config is one point of the search space, in the user's words. An Option describes one of its keys."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bench.core.errors import suggest
from bench.core.metric import Metric

Value = bool | int | float | str
Config = dict[str, Value]
# The value of one model's option while it follows the option of all models. A Config leaves it out.
SHARED = "shared"


@dataclass(frozen=True)
class Option:
    name: str
    default: Value
    help: str
    allowed: tuple[Value, ...] = ()
    """What a user may ask for. Empty means any value of the default's type."""
    maximum: int = 2**63
    aliases: Mapping[str, Value] = field(default_factory=dict)
    """Other spellings, in lower case."""
    lossy: tuple[Value, ...] = ()
    """Values that reduce precision. They are searched only when the scenario has `accuracy`."""
    when: Callable[[Config], bool] = lambda _: True
    """Whether it has any effect, given the options declared before it."""
    helps: tuple[Metric, ...] = ()
    """Objectives for which it is worth trying early."""
    mends: bool = False
    """Whether it is changed only to win back accuracy."""
    remedies: tuple[Value, ...] = ()
    """The values that can win back accuracy, for an option that has other uses too."""
    model: str | None = None
    """The one model of several that it is for. Its name then starts with that model's."""

    @property
    def plain_name(self) -> str:
        return self.name.removeprefix(f"{self.model}.") if self.model else self.name

    def is_lossy(self, value: Value | None) -> bool:
        return value in self.lossy

    def parse(self, typed: Value) -> Value:
        """The value that a user meant. Raises ValueError with the reason."""
        word = show(typed).strip().lower()
        if isinstance(self.default, str):
            if not self.allowed:
                return typed if isinstance(typed, str) else show(typed)
            spellings = {show(value).lower(): value for value in self.allowed} | dict(self.aliases)
            value = spellings.get(word, word)
        else:
            value = self._convert(word)
        if self.allowed and value not in self.allowed:
            raise ValueError(f"'{show(typed)}' is not allowed. {suggest(word, map(show, self.allowed))}")
        return value

    def _convert(self, word: str) -> Value:
        kind = type(self.default)
        try:
            value: bool | int | float = TypeAdapter[Any](kind).validate_python(word)
        except ValidationError:
            wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
            raise ValueError(f"expected {wanted}, not '{word}'.") from None
        minimum = min(1, float(self.default))
        if kind is not bool and not minimum <= value <= self.maximum:
            raise ValueError(f"{value} is out of range: use {minimum:g} to {self.maximum}.")
        return value


def show(value: Value) -> str:
    """A value as it is written in a scenario."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe(config: Mapping[str, Value]) -> str:
    return ", ".join(f"{name}={show(value)}" for name, value in config.items())
