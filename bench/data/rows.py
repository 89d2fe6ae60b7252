"""Read a table one row at a time, as spreadsheets and scripts save it."""

import csv
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from bench.core.errors import BenchError
from bench.core.text import counted
from bench.files import limits

SEPARATORS = ",;\t|"
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
TRUTHS = {"true": 1, "false": 0}
# pandas writes its index under one of these names.
INDEX = r"|unnamed: \d+|__index_level_\d+__"
PARQUET_ROWS = 64


@dataclass(frozen=True)
class Row:
    place: str
    """The file and the line, for a message."""
    cells: dict[str, Any]
    separator: str = ""

    def number(self, column: str) -> int | float:
        """NaN where the cell is empty. Raises BenchError where it holds no number, or could be two."""
        cell = self.cells.get(column)
        if (value := as_number(cell)) is None:
            step = "Write it with no unit and no thousands separator, or leave the column out with `columns`."
            raise self.error(f"column '{column}' holds {str(cell)[:40]!r}, which is not a number. {step}")
        if isinstance(cell, str) and self.separator != ";" and re.fullmatch(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*", cell):
            either = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
            raise self.error(f"column '{column}' holds {cell}, which could be {either}. Write it as one of those.")
        return value

    def error(self, problem: str) -> BenchError:
        return BenchError("bad_data", f"{self.place}: {problem}")


def as_number(cell: object) -> int | float | None:
    """None where it is no number. A comma is a decimal mark."""
    if isinstance(cell, int | float):
        return cell
    text = "" if cell is None else str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in MISSING or text in TRUTHS:
        return TRUTHS.get(text, math.nan)
    if re.fullmatch(r"[-+]?[0-9]{1,19}", text):
        return int(text)
    is_float = re.fullmatch(r"[-+]?((\d++[.,]?\d*+|[.,]\d++)(e[-+]?\d+)?|inf(inity)?)", text)
    return float(text.replace(",", ".")) if is_float else None


def folded(name: str) -> str:
    """Names that are equal in this form are taken for one. Exporters write `_` for a space or a bracket."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def read_rows(path: Path, has_header: bool = True) -> Iterator[Row]:
    """Without a header, columns are named 1, 2 and so on."""
    if path.suffix.lower() == ".parquet":
        yield from _parquet(path)
        return
    with open_text(path) as file:
        is_json = path.suffix.lower() in (".jsonl", ".ndjson")
        yield from _json_lines(file, path) if is_json else _separated(file, path, has_header)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise BenchError("bad_data", f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise _not_utf8(path) from None


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(limits.LINE_CHARACTERS + 1):
        limits.require_within(limits.LINE_CHARACTERS, len(line), f"A line of {path}", "characters or more", "Split it.")
        if "\0" in line:
            raise _not_utf8(path)
        yield line


def _not_utf8(path: Path) -> BenchError:
    return BenchError("bad_data", f"{path} is not UTF-8 text. Save it as UTF-8, which Excel calls 'CSV UTF-8'.")


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        batches = parquet.ParquetFile(path, buffer_size=1 << 20).iter_batches(PARQUET_ROWS, use_threads=False)
        for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
            yield Row(f"{path}, row {number}", _without_index(cells))
    except (OSError, pyarrow.ArrowException) as error:
        raise BenchError("bad_data", f"Cannot read {path} as Parquet ({error}). Save it again.") from None


def _json_lines(file: TextIO, path: Path) -> Iterator[Row]:
    for number, line in enumerate(lines_of(file, path), 1):
        if not line.strip():
            continue
        try:
            cells = json.loads(line)
        except (ValueError, RecursionError):
            cells = None
        if not isinstance(cells, dict):
            raise BenchError("bad_data", f"{path}, line {number} is not a JSON object. Write one on each line.")
        yield Row(f"{path}, line {number}", cells)


def _separated(file: TextIO, path: Path, has_header: bool) -> Iterator[Row]:
    header, first = None, 0
    for number, cells, separator in _cells(file, path):
        place = f"{path}, line {number}"
        if header is None:
            first, has_header = number, has_header and _is_header(cells)
            header = cells if has_header else [str(column) for column in range(1, len(cells) + 1)]
            if twice := [name for index, name in enumerate(header) if name and name in header[:index]]:
                raise BenchError("bad_data", f"{place}: two columns are named '{twice[0]}'. Rename one.")
        if has_header and cells == header:
            continue
        names = header + [""] * (len(cells) - len(header))
        if any(header[len(cells) :]) or any(
            cell and not name for name, cell in zip(names[1:], cells[1:], strict=False)
        ):
            filled, named = (len([*filter(None, each)]) for each in (cells, header))
            step = f"Put a text that holds {separator!r} in double quotes, and keep nothing above the header."
            problem = f"it has {counted(filled, 'value')}, and line {first} names {counted(named, 'column')}."
            raise BenchError("bad_data", f"{place}: {problem} {step}")
        yield Row(place, _without_index(dict(zip(names, cells, strict=False))), separator)


def _cells(file: TextIO, path: Path) -> Iterator[tuple[int, list[str], str]]:
    """Each row that holds something, with the number of its line and the file's separator."""
    lines, skipped = lines_of(file, path), 0
    while (head := next(lines, "")) and not head.strip(f"{SEPARATORS} \n"):
        skipped += 1
    # Excel may name the separator in a line of its own.
    if named := re.fullmatch(r'"?sep=(.)"?\s*', head):
        head, skipped = next(lines, ""), skipped + 1
    outside_quotes = re.sub(r'"[^"]*"', "", head)
    usual = "\t" * (path.suffix.lower() == ".tsv") + SEPARATORS
    separator = named[1] if named else max(usual, key=lambda own: (own in outside_quotes, own != ","))
    separator = separator if named or separator in outside_quotes else usual[0]
    csv.field_size_limit(limits.LINE_CHARACTERS)
    # Text in a file with tabs is seldom quoted, and often starts with a quotation mark.
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader(chain([head], lines), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    began = 1
    try:
        for cells in reader:
            cells = [(_unquoted(cell) if separator == "\t" else cell).strip() for cell in cells]
            if any(cells):
                yield skipped + began, cells, separator
            began = reader.line_num + 1
    except csv.Error:
        step = 'Put the whole text in double quotes, and write each one inside it as "".'
        raise BenchError("bad_data", f"{path}, line {skipped + began}: it has an unmatched quote. {step}") from None


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*+"', cell) else cell


def _is_header(cells: list[str]) -> bool:
    """Numbers are a first row, unless they count the columns."""
    numbers = [as_number(cell) for cell in cells if cell]
    return None in numbers or numbers in ([*range(len(numbers))], [*range(1, len(numbers) + 1)])


def _without_index(cells: dict[str, Any]) -> dict[str, Any]:
    return {name: cell for name, cell in cells.items() if not re.fullmatch(INDEX, name, re.IGNORECASE)}
