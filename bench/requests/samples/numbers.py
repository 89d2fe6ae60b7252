"""Numbers as tables spell them.

pandas' `thousands` option is not used, since it drops the separator wherever it stands, and so reads 1,5 as 15.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
TRUTHS = {"true": 1, "false": 0}
# What may stand between thousands, under each decimal mark.
THOUSANDS = {".": "[, '\u2019]", ",": "[. '\u2019]"}
# The minus sign, the full-width point and the no-break spaces.
TYPOGRAPHY = str.maketrans("\u2212\uff0e\u00a0\u202f\u2009", "-.   ")
SPELLINGS = {
    mark: re.compile(rf"[-+]?(([1-9]\d{{0,2}}({thousands}\d{{3}})++|\d++)([{mark}]\d*+)?|[{mark}]\d++)(e[-+]?\d++)?")
    for mark, thousands in THOUSANDS.items()
}


@dataclass(frozen=True)
class DecimalMarks:
    """Which mark a table uses. It decides a cell such as 1.200, which is a number under both."""

    by_column: Mapping[str, str | None] = field(default_factory=dict)
    otherwise: str | None = None
    usual: str | None = "."
    """Where nothing shows the mark, a cell that holds this one is a decimal, and any other is ambiguous."""
    key: str = "table"
    """The scenario's key that can name the mark."""

    def of(self, column: str, cell: object) -> str | None:
        if column in self.by_column:
            return self.by_column[column]
        if self.otherwise:
            return self.otherwise
        return self.usual if self.usual and self.usual in str(cell) else None


def decimal_marks(rows: Sequence[Mapping[str, object]], usual: str | None, key: str) -> DecimalMarks:
    """A column has the mark that its own numbers show, or else the one that all the other columns show."""
    shown: dict[str, set[str]] = {}
    for row in rows:
        for column, cell in row.items():
            if isinstance(cell, str) and ("." in cell or "," in cell) and len(found := readings(cell)) == 1:
                shown.setdefault(column, set()).update(found)
    everywhere = {mark for marks in shown.values() for mark in marks}
    by_column = {column: _only(marks) for column, marks in shown.items()}
    return DecimalMarks(by_column, _only(everywhere), usual, key)


def readings(cell: object) -> Mapping[str, int | float]:
    """The cell's value under each decimal mark that it fits. An empty cell is NaN."""
    if isinstance(cell, int | float):
        return dict.fromkeys(SPELLINGS, cell)
    return _readings("" if cell is None else str(cell))


@lru_cache(maxsize=4096)
def _readings(typed: str) -> dict[str, int | float]:
    text = typed.translate(TYPOGRAPHY).strip().lower()
    if text in MISSING or text in TRUTHS:
        return dict.fromkeys(SPELLINGS, TRUTHS.get(text, math.nan))
    if re.fullmatch(r"[-+]?inf(inity)?", text):
        return dict.fromkeys(SPELLINGS, float(text))
    return {mark: _value(text, mark) for mark, spelling in SPELLINGS.items() if spelling.fullmatch(text)}


def is_number(cell: object) -> bool:
    """An empty cell is one too, since it is read as NaN."""
    return bool(readings(cell))


def is_finite(cell: object) -> bool:
    return any(map(math.isfinite, readings(cell).values()))


def _value(text: str, mark: str) -> int | float:
    plain = re.sub(THOUSANDS[mark], "", text).replace(mark, ".")
    return int(plain) if re.fullmatch(r"[-+]?\d{1,19}", plain) else float(plain)


def _only(marks: set[str]) -> str | None:
    return next(iter(marks)) if len(marks) == 1 else None
