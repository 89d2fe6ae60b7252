"""Read a table one row at a time, as spreadsheets and scripts save it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bench.core import limits
from bench.core.column_names import is_index
from bench.core.errors import BenchError
from bench.core.text import counted
from bench.requests.samples.layout import Expected, Record, find_header, separator_of, without_quoted, without_title
from bench.requests.samples.numbers import DecimalMarks, decimal_marks, is_finite, readings

# The separator, the header and the decimal mark are taken from so many first rows.
HEAD_ROWS = 200
PARQUET_ROWS, CHUNK_CELLS = 64, 200_000
# Spreadsheets leave empty cells after the last column of some rows.
SPARE_COLUMNS = 4


@dataclass(frozen=True)
class Row:
    place: str
    """The file and the line, for a message."""
    cells: dict[str, Any]
    index: str | None = None
    """The index that pandas saved with it."""
    is_named: bool = True
    """Whether the table has a header. Otherwise its columns are named 1, 2 and so on."""
    marks: DecimalMarks = field(default_factory=DecimalMarks)

    def number(self, column: str) -> int | float:
        """The cell's number, or NaN where it is empty. Raises BenchError where it holds none, or could be two."""
        cell = self.cells.get(column)
        if not (found := readings(cell)):
            step = "Write it as a plain number with no unit, or leave the column out with `columns`."
            raise self.error(f"column '{column}' holds {str(cell)[:40]!r}, which is not a number. {step}")
        if len({*map(repr, found.values())}) == 1:
            return next(iter(found.values()))
        if mark := self.marks.of(column, cell):
            return found[mark]
        either = " or ".join(map(str, sorted(found.values(), key=abs, reverse=True)))
        step = f"Give the decimal mark, as `{self.marks.key}: {{decimal: ','}}` or `'.'`."
        raise self.error(f"column '{column}' holds {cell}, which could be {either}. {step}")

    def error(self, problem: str) -> BenchError:
        return BenchError("bad_data", f"{self.place}: {problem}")


class TextFile(io.TextIOWrapper):
    """UTF-8 text whose lines have a limit, whoever iterates over them."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.open("rb"), encoding="utf-8-sig")
        self._path = path
        self.line = 0
        self.open_quote: int | None = None
        """The line of a quote that is not yet closed. pandas does not say where a bad one is."""

    def __next__(self) -> str:  # type: ignore[override]
        if not (line := self.readline(limits.LINE_CHARACTERS + 1)):
            raise StopIteration
        what = f"A line of {self._path}"
        limits.require_within(limits.LINE_CHARACTERS, len(line), what, "characters or more", "Split it.")
        if "\0" in line:
            raise _not_utf8(self._path)
        self.line += 1
        if line.count('"') % 2:
            self.open_quote = None if self.open_quote else self.line
        return line


@contextmanager
def open_text(path: Path) -> Iterator[TextFile]:
    try:
        with TextFile(path) as file:
            yield file
    except OSError as error:
        raise BenchError("bad_data", f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise _not_utf8(path) from None


def _not_utf8(path: Path) -> BenchError:
    return BenchError("bad_data", f"{path} is not UTF-8 text. Save it as UTF-8, which Excel calls 'CSV UTF-8'.")


def read_rows(path: Path, expected: Expected) -> Iterator[Row]:
    usual: str | None = "."
    if path.suffix.lower() == ".parquet":
        rows = _parquet(path)
    elif path.suffix.lower() in (".jsonl", ".ndjson"):
        rows = _json_lines(path)
    else:
        with open_text(path) as file:
            text = "".join(islice(file, expected.keys.skip_lines or 0, (expected.keys.skip_lines or 0) + HEAD_ROWS))
        separator = expected.keys.separator or separator_of(text, path, expected)
        rows = _separated(path, _records(path, text, separator, expected), separator, expected)
        # Spreadsheets use the other separators where a comma is the decimal mark.
        usual = "." if separator == "," else None
    head = [*islice(rows, HEAD_ROWS)]
    if expected.keys.decimal:
        marks = DecimalMarks(otherwise=expected.keys.decimal)
    else:
        marks = decimal_marks([row.cells for row in head], usual, expected.key)
    for row in chain(head, rows):
        yield replace(row, marks=marks)


def _row(place: str, cells: dict[str, Any], is_named: bool = True) -> Row:
    index = next((str(cell) for name, cell in cells.items() if is_index(name) and cell != ""), None)
    return Row(place, {name: cell for name, cell in cells.items() if not is_index(name)}, index, is_named)


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        batches = parquet.ParquetFile(path, buffer_size=1 << 20).iter_batches(PARQUET_ROWS, use_threads=False)
        for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
            yield _row(f"{path}, row {number}", cells)
    except (OSError, pyarrow.ArrowException) as error:
        raise BenchError("bad_data", f"Cannot read {path} as Parquet ({error}). Save it again.") from None


def _json_lines(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        for line in filter(str.strip, file):
            try:
                cells = json.loads(line)
            except (ValueError, RecursionError):
                cells = None
            place = f"{path}, line {file.line}"
            if not isinstance(cells, dict):
                step = "Write one on each line, with no list around them, no comment and no comma at the end."
                raise BenchError("bad_data", f"{place} is not a JSON object. {step}")
            yield _row(place, cells)


def _records(path: Path, head: str, separator: str, expected: Expected) -> Iterator[Record]:
    """Every row as text, with as many cells as it has."""
    import pandas as pd

    if not head.strip():
        return
    skipped = expected.keys.skip_lines or 0
    width = SPARE_COLUMNS + max(line.count(separator) for line in f"{head}\n{without_quoted(head)}".split("\n"))
    # Text in a file with tabs is seldom quoted, and often starts with a quotation mark.
    is_quoted = separator != "\t" if expected.keys.quotes is None else expected.keys.quotes
    csv.field_size_limit(limits.LINE_CHARACTERS)
    with open_text(path) as file:
        for _ in islice(file, skipped):
            pass
        line = skipped + 1
        try:
            # Only this engine refuses an unmatched quote, and tells a row that is short from one with empty cells.
            chunks = pd.read_csv(
                file,
                engine="python",
                sep=separator,
                header=None,
                names=[*range(width)],
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
                chunksize=max(1, CHUNK_CELLS // width),
            )
            for chunk in chunks:
                for padded in chunk.to_numpy().tolist():
                    cells = [cell for cell in padded if cell is not None]
                    yield Record(line, [(cell if is_quoted else _unquoted(cell)).strip() for cell in cells])
                    line += 1 + sum(cell.count("\n") for cell in cells)
        except (csv.Error, pd.errors.ParserError) as error:
            if too_long := re.search(r"in line (\d+), saw", str(error)):
                problem = f"{path}, row {too_long[1]}: it has more values than the rows above it."
                step = "Put a text that holds the separator in double quotes."
            else:
                problem = f"{path}, line {file.open_quote or file.line}: it has an unmatched quote."
                step = 'Put the whole text in double quotes, and write each one inside it as "".'
            raise BenchError("bad_data", f"{problem} {step}") from None


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*+"', cell) else cell


def _separated(path: Path, records: Iterator[Record], separator: str, expected: Expected) -> Iterator[Row]:
    head: Sequence[Record] = [*islice(records, HEAD_ROWS)]
    if expected.keys.skip_lines is None:
        head = without_title(head)
    if not (filled := [record for record in head if any(record.cells)]):
        return
    header = find_header(head, path, expected)
    first = header or filled[0]
    names = header.cells if header else _numbered(first, filled)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BenchError("bad_data", f"{path}, line {first.line}: two columns are named '{twice[0]}'. Rename one.")
    last = None
    for line, cells in chain(head, records):
        if line < first.line or not any(cells) or (header and cells == names):
            continue
        last, padded = Record(line, cells), names + [""] * (len(cells) - len(names))
        is_beyond = any(cell and not name for name, cell in zip(padded[1:], cells[1:], strict=False))
        if is_beyond or any(names[len(cells) :]):
            raise _ragged(path, last, Record(first.line, names), separator, expected.key)
        named = {name: cell for name, cell in zip(padded, cells, strict=False) if name or cell}
        yield _row(f"{path}, line {line}", named, is_named=bool(header))
    if last and _is_a_total(last):
        problem = f"'{last.cells[0]}' could be a sample, or the sum of the rows above"
        raise BenchError("bad_data", f"{path}, line {last.line}: {problem}. Remove a sum, or move a sample up.")


def _numbered(first: Record, filled: list[Record]) -> list[str]:
    """Names for the columns of a table with no header. Empty ones at its end get none."""
    used = max(index for record in filled for index, cell in enumerate(record.cells, 1) if cell)
    return [str(number) for number in range(1, min(used, len(first.cells)) + 1)]


def _ragged(path: Path, record: Record, first: Record, separator: str, key: str) -> BenchError:
    filled, named = (len([*filter(None, own.cells)]) for own in (record, first))
    problem = f"it has {counted(filled, 'value')}, and line {first.line} names {counted(named, 'column')}."
    if separator == "\t":
        step = f"If quoted texts hold tabs or line breaks, give `{key}: {{quotes: true}}`."
    else:
        step = f"Put a text that holds {separator!r} in double quotes, or name another `separator`."
    title = f"If the table starts further down, give `{key}: {{skip_lines: N}}`."
    return BenchError("bad_data", f"{path}, line {record.line}: {problem} {step} {title}")


def _is_a_total(record: Record) -> bool:
    is_named_so = re.fullmatch(r"((grand )?totals?|sum|average|mean):?", record.cells[0], re.IGNORECASE)
    return bool(is_named_so) and any(map(is_finite, record.cells))
