"""The separator and the header of a table, where the scenario does not give them.

pandas guesses both from the first line alone, which a title or a missing header defeats without a word.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import NamedTuple

from bench.core.column_names import USUAL_NAMES, folded, is_id
from bench.core.errors import BenchError, first_few
from bench.requests.samples.files import kind_of
from bench.requests.samples.numbers import is_finite, is_number
from bench.scenario.schema import TableKeys

# Of two that fit equally well, the first is taken: the other is then more likely a decimal mark or part of a text.
SEPARATORS = "\t;|,"
# An empty row among so many first ones may be the end of a title.
TITLE_ROWS = 20


@dataclass(frozen=True)
class Expected:
    """What is known of a table before it is read."""

    keys: TableKeys = field(default_factory=TableKeys)
    key: str = "table"
    """The name of those keys in the scenario."""
    names: tuple[str, ...] = ()
    """Columns that the scenario, the model or another table speaks of."""
    header_if_unclear: bool | None = None
    """Without it, a first row that could be a header or a sample is an error."""


class Record(NamedTuple):
    line: int
    cells: list[str]


def separator_of(head: str, path: Path, expected: Expected) -> str:
    """The separator that cuts the most lines into the same number of cells."""
    # Excel may name it in a line of its own.
    if named := re.match(r'"?sep=(.)"?\s*\n', head):
        return named[1]
    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    lines = [line for line in without_quoted(head).split("\n") if line.strip()]
    second = re.split(f"[{SEPARATORS}]", lines[1]) if len(lines) > 1 else []
    # The texts of a single column can hold anything.
    if _has_known_name(lines[:1], expected) and second and not _has_known_name(second, expected):
        return next((separator for separator in SEPARATORS if separator in lines[0]), usual)
    fits = {}
    for separator in SEPARATORS:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        fits[separator] = max(counts.values(), default=0)
    best = max(SEPARATORS, key=lambda separator: fits[separator])
    if 2 * fits[best] <= len(lines) and not fits[usual]:
        # One column, unless what is without the separator is a long title.
        return best if fits[best] > 1 and all(best in line for line in lines[-fits[best] :]) else usual
    return best


def without_quoted(text: str) -> str:
    return re.sub(rf'(?<![^{SEPARATORS}\n ])"(?:[^"]|"")*+"', "quoted", text)


def without_title(head: Sequence[Record]) -> Sequence[Record]:
    """Drop the first rows that are no part of the table, whether or not it has a header."""
    head = [*dropwhile(_is_a_remark, head)]
    gap = _after_a_gap(head)
    if gap is None:
        return head
    above, below = head[: head.index(gap)], head[head.index(gap) :]
    if any(any(record.cells[1:]) or any(map(_is_value, record.cells)) for record in above):
        return head
    filled = [record for record in below if any(record.cells)]
    return below if _width(filled) > 1 or _is_header(gap, filled) else head


def _is_a_remark(record: Record) -> bool:
    """Whether it is an empty row, a comment, or the line in which Excel names the separator."""
    return not any(record.cells[1:]) and bool(re.fullmatch(r"|sep=.?|#\s.*", "".join(record.cells)))


def find_header(head: Sequence[Record], path: Path, expected: Expected) -> Record | None:
    """`head` is the first rows, of which at least one is filled. What lies above the header is a title."""
    filled = [record for record in head if any(record.cells)]
    if expected.keys.header is False:
        return None
    if expected.keys.header and expected.keys.skip_lines is not None:
        return filled[0]
    first, full = filled[0], _first_full(filled)
    below_title = [record for record in (full, _after_a_gap(head)) if record and record != first]
    # A first row that is as wide as the rows below it, and has a known name, is no title.
    candidates = [first, *below_title] if len(_trimmed(first)) >= _width(filled) else [*below_title, first]
    for record in candidates:
        if _has_known_name(record.cells, expected) and (record == full or all(record.cells[1 : len(_trimmed(record))])):
            return record
    if full and full != first and (expected.keys.header or _is_header(full, filled)):
        return full
    is_header = expected.keys.header or _has_known_name(first.cells, expected) or _is_header(first, filled)
    if is_header is None:
        is_header = expected.header_if_unclear
    if is_header is None:
        held = first_few(cell[:30] for cell in first.cells)
        step = f"Say which with `{expected.key}: {{header: true}}`, or `false`."
        raise BenchError("bad_data", f"{path}, line {first.line} ({held}) could be the header or a sample. {step}")
    return first if is_header else None


def _trimmed(record: Record) -> list[str]:
    last = max(index for index, cell in enumerate(record.cells) if cell)
    return record.cells[: last + 1]


def _width(filled: Sequence[Record]) -> int:
    """The width of most rows. Of widths that are as common, the last is taken."""
    return Counter(len(_trimmed(record)) for record in reversed(filled)).most_common(1)[0][0]


def _first_full(filled: Sequence[Record]) -> Record | None:
    """A header names every column but an index, and a title does not."""
    width = _width(filled)
    return next((own for own in filled[:TITLE_ROWS] if len(_trimmed(own)) >= width and all(own.cells[1:width])), None)


def _after_a_gap(head: Sequence[Record]) -> Record | None:
    pairs = pairwise(head[:TITLE_ROWS])
    return next((record for above, record in pairs if any(record.cells) and not any(above.cells)), None)


def _has_known_name(cells: Sequence[str], expected: Expected) -> bool:
    known = {*USUAL_NAMES, *map(folded, expected.names)}
    return any(folded(cell) in known or is_id(cell) for cell in cells if not is_number(cell))


def _is_header(record: Record, filled: Sequence[Record]) -> bool | None:
    """Judge by how its cells compare with those below them. Return None where it could be either."""
    below = [own.cells for own in filled if own.line > record.line and own.cells != record.cells]
    numbers = [cell for cell in record.cells if is_finite(cell)]
    are_counting = numbers in ([*map(str, range(len(numbers)))], [*map(str, range(1, len(numbers) + 1))])
    is_unlike = is_alike = False
    for index, cell in enumerate(record.cells):
        column = [cells[index] for cells in below if index < len(cells) and cells[index]]
        if _is_value(cell) or (cell in column and not is_number(cell)):
            is_alike = True
        elif not is_number(cell) and 2 * sum(map(_is_value, column)) > len(column):
            is_unlike = True
    if is_unlike:
        return True if are_counting else None
    # pandas numbers the columns that have no names.
    if numbers and are_counting and numbers != ["1"]:
        return True if not record.cells[0] and all(cells[0] for cells in below) else None
    if _are_whole_and_rising(numbers) and not any(_are_whole([*filter(is_finite, cells)]) for cells in below):
        return None
    return False if is_alike else None


def _is_value(cell: str) -> bool:
    return is_finite(cell) or kind_of(cell) is not None


def _are_whole(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[0-9]{1,19}", cell) for cell in cells)


def _are_whole_and_rising(cells: Sequence[str]) -> bool:
    """Whether they are like years or wavelengths, which can name columns."""
    return len(cells) > 2 and _are_whole(cells) and [*map(int, cells)] == sorted({*map(int, cells)})
