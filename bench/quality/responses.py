"""Compare a server's responses with those of the unchanged server. No message quotes one."""

import json
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from bench.quality.tolerance import Tolerance
from bench.scenario.values import Array

# Floats with this many decimals are taken to have been rounded, so that their last digit can flip.
DECIMALS = range(2, 7)
Field = tuple[str, ...]
"""The keys that lead to a value. The items of a list share one."""


class Change(Enum):
    SINGLE_NUMBER = auto()
    VALUE = auto()
    """Of a text, or of the numbers or the length of a list."""
    STRUCTURE = auto()


class Mismatch(NamedTuple):
    field: Field
    change: Change
    words: str


class Responses:
    def __init__(self) -> None:
        self._expected: dict[int, Any] = {}
        self._contents: set[tuple[int, bytes]] = set()
        self._decimals: dict[Field, int] = {}
        self.varying: set[Field] = set()
        """What differs between the unchanged server's own responses to one request, such as an id or a time."""

    @property
    def is_all_varying(self) -> bool:
        return () in self.varying

    def learn(self, responses: Iterable[tuple[int, bytes]], tolerance: Tolerance, is_under_load: bool) -> None:
        """Take responses of the unchanged server, each with the position of its body.

        Load can change a time or a count in them. Anything else that only load changes is a fault, and is not learned.
        """
        for body, content in responses:
            if (body, content) in self._contents:
                continue
            value = _parsed(content)
            if body not in self._expected:
                self._expected[body] = value
                self._contents.add((body, content))
                self._note_decimals(value, ())
            found = self._mismatches(self._expected[body], value, (), tolerance)
            self.varying |= {own.field for own in found if not is_under_load or own.change is Change.SINGLE_NUMBER}

    def first_difference(
        self, responses: Iterable[tuple[int, bytes]], tolerance: Tolerance, is_lossy: bool
    ) -> tuple[int, str] | None:
        """Return the first body whose response differs, and how. A lossy model's values are left to its gate."""
        for body, content in responses:
            if (body, content) not in self._contents:
                for found in self._mismatches(self._expected[body], _parsed(content), (), tolerance):
                    if found.change is Change.STRUCTURE or not is_lossy:
                        return body, found.words
        return None

    def _mismatches(self, want: Any, got: Any, field: Field, tolerance: Tolerance) -> Iterator[Mismatch]:
        if field in self.varying:
            return
        if isinstance(want, np.ndarray) and isinstance(got, np.ndarray):
            if words := self._numbers_differ(want, got, field, tolerance):
                yield Mismatch(field, Change.VALUE if want.ndim or got.ndim else Change.SINGLE_NUMBER, words)
        elif isinstance(want, list | np.ndarray) and isinstance(got, list | np.ndarray):
            if type(want) is not type(got) or len(want) != len(got):
                yield Mismatch(field, Change.VALUE, "a list has other items")
            else:
                for pair in zip(want, got, strict=True):
                    yield from self._mismatches(*pair, (*field, "*"), tolerance)
        elif type(want) is not type(got):
            yield Mismatch(field, Change.STRUCTURE, "a value is of another type")
        elif isinstance(want, dict) and want.keys() != got.keys():
            yield Mismatch(field, Change.STRUCTURE, "it has other keys")
        elif isinstance(want, dict):
            for key in want:
                yield from self._mismatches(want[key], got[key], (*field, key), tolerance)
        elif want != got:
            yield Mismatch(field, Change.VALUE, "its bytes differ" if isinstance(want, bytes) else "a text differs")

    def _numbers_differ(self, want: Array, got: Array, field: Field, tolerance: Tolerance) -> str | None:
        if want.shape != got.shape:
            return "a list has another length"
        if "f" in (want.dtype.kind, got.dtype.kind):
            want, got = want.astype(float), got.astype(float)
            if (decimals := self._decimals.get(field, DECIMALS.stop)) in DECIMALS:
                got = np.where(np.abs(got - want) < 1.5 * 10.0**-decimals, want, got)
        problem = tolerance.tensor_difference(np.atleast_1d(want), np.atleast_1d(got))
        return f"{'a list' if want.ndim else 'a number'} {problem}" if problem else None

    def _note_decimals(self, value: Any, field: Field) -> None:
        if isinstance(value, dict):
            for key, own in value.items():
                self._note_decimals(own, (*field, key))
        elif isinstance(value, list):
            for own in value:
                self._note_decimals(own, (*field, "*"))
        elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
            # A rounded float32 is printed with more digits than it has.
            fitting = (count for count in DECIMALS if np.allclose(value.round(count), value, rtol=1e-7, atol=0))
            self._decimals[field] = max(self._decimals.get(field, 0), next(fitting, DECIMALS.stop))


def _parsed(content: bytes) -> Any:
    """Read JSON with its numbers and lists of numbers as arrays. Anything else stays bytes."""
    try:
        return _with_arrays(json.loads(content))
    except (ValueError, RecursionError):
        return content


def _with_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_arrays(own) for key, own in value.items()}
    if isinstance(value, list | int | float) and (array := _numbers(value)) is not None:
        return array
    return [*map(_with_arrays, value)] if isinstance(value, list) else value


def _numbers(value: Any) -> Array | None:
    try:
        array = np.array(value)
    except ValueError:  # Its rows have different lengths.
        return None
    return array if array.dtype.kind in "iuf" and array.size else None
