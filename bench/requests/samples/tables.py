"""A table's rows as samples: which columns go to which inputs."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.core.column_names import FILE_COLUMNS, TEXT_COLUMNS, find_column, first_column, folded, is_id
from bench.core.errors import BenchError, first_few, suggest
from bench.core.text import counted
from bench.requests.samples.files import Kind, kind_of, natural_key
from bench.requests.samples.items import Item, columns_of
from bench.requests.samples.numbers import is_number
from bench.requests.samples.reader import Arrays, Destination, Reader, as_request
from bench.requests.samples.rows import Row
from bench.requests.samples.tensors import fit
from bench.requests.samples.texts import takes_text, text_reader
from bench.scenario.model import ModelInput
from bench.scenario.values import Array, dtype_of, follows_from_name

MediaReader = Callable[[Kind], Reader]


def file_of(item: Item, column: str) -> Item:
    """The image or the recording that a cell names or, as in the Hub's data sets, holds."""
    assert item.row
    cell = item.row.cells.get(column)
    if isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes):
        return replace(item, content=cell["bytes"])
    path = item.path.parent / _file_name(cell).replace("\\", "/")
    return replace(item, name=f"{path} ({Path(item.row.place).name})", path=path)


def media_columns(items: Sequence[Item], columns: Sequence[str]) -> dict[str, Kind]:
    first = items[0].row.cells if items[0].row else {}
    return {column: kind for column in columns if (kind := _media_kind(first.get(column)))}


def _file_name(cell: object) -> str:
    return str(cell.get("path") if isinstance(cell, dict) else cell)


def _media_kind(cell: object) -> Kind | None:
    kind = kind_of(_file_name(cell))
    if isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes) and not kind:
        return Kind.AUDIO if re.match(rb"RIFF.{4}WAVE|fLaC|OggS|ID3", cell["bytes"], re.DOTALL) else Kind.IMAGES
    return kind if kind in (Kind.IMAGES, Kind.AUDIO) else None


def _mostly(truths: Sequence[bool]) -> bool:
    return 2 * sum(truths) > len(truths)


class Table(Reader):
    def __init__(
        self, target: Destination, items: Sequence[Item], label: str | None, key: Sequence[str], media: MediaReader
    ) -> None:
        """An id, and the `key` that pairs a row with its label, are no feature unless `columns` or an input says so."""
        self._target, self._path = target, items[0].path
        self._rows = [item.row for item in items if item.row]
        self._missing, self._has_decimal_comma = 0, False
        self._inner: Reader | None = None
        """The reader of the texts or the files that columns hold."""
        self._file: str | None = None
        self._said: list[str] = []
        columns = self._chosen([column for column in columns_of(items) if column != label])
        named = {entry: find_column(entry.name, columns) for entry in target.inputs}
        self._fed = {entry: [column] for entry, column in named.items() if column}
        free = [column for column in columns if column not in named.values()]
        if not target.scenario.columns:
            free = [column for column in free if not is_id(column)]
        files, unfed = media_columns(items, free), self._unfed()
        if any(entry.name == "input_ids" for entry in unfed) and not files:
            self._take_texts(free)
        elif not self._fed and files and not takes_text(target):
            self._take_files(files, media)
        elif len(unfed) == 1 and (not self._fed or math.prod(size or 1 for size in self._inner_shape(unfed[0])) > 1):
            self._take_all(unfed[0], free, key)
        elif unfed:
            step = f"{suggest(unfed[0].name, free)} Rename the column, or set the input under `inputs`."
            raise BenchError("bad_data", f"{self._path} has no column for input '{unfed[0].name}'. {step}")

    def _unfed(self) -> list[ModelInput]:
        return [entry for entry in self._target.open_inputs if entry not in self._fed and not follows_from_name(entry)]

    def _inner_shape(self, entry: ModelInput) -> tuple[int | None, ...]:
        wanted = self._target.wanted(entry) or (None,)
        return wanted[1:] or wanted

    def _chosen(self, columns: list[str]) -> list[str]:
        chosen = []
        for name in dict.fromkeys(self._target.scenario.columns):
            if not (column := find_column(name, columns)):
                problem = f"{self._path.name} has no column '{name}', other than as its labels."
                raise self._target.files.source.origin.error(("columns",), f"{problem} {suggest(name, columns)}")
            chosen.append(column)
        return chosen or columns

    def _cells(self, column: str) -> list[Any]:
        return [cell for row in self._rows if (cell := row.cells.get(column)) not in (None, "")]

    def _is_numeric(self, column: str) -> bool:
        """Whether most cells are numbers, so that a mistyped cell is named and does not cost its column."""
        return _mostly([isinstance(cell, list) or is_number(cell) for cell in self._cells(column)])

    def _take_files(self, files: dict[str, Kind], media: MediaReader) -> None:
        self._file = next(iter(files)) if len(files) == 1 else first_column(FILE_COLUMNS, [*files])
        if self._file is None:
            problem = f"{self._path} has files under {' and '.join(map(repr, files))}."
            raise BenchError("bad_data", f"{problem} Name the column that the model takes under `columns`.")
        self._inner = media(files[self._file])
        self._said.append(f"The {files[self._file]} are those of column '{self._file}'.")

    def _take_texts(self, free: list[str]) -> None:
        columns = free if self._target.scenario.columns else self._text_columns(free)
        if len(columns) not in (1, 2):
            has = f"Its columns are {', '.join(free) or 'only labels and ids'}."
            problem = f"{self._path} needs one text column, or a pair."
            raise BenchError("bad_data", f"{problem} {has} Name it under `columns`.")

        def texts(item: Item) -> list[str]:
            assert item.row
            found = [" ".join(str(cell).split()) for c in columns if (cell := item.row.cells.get(c)) is not None]
            if len(found) < len(columns) or not all(found):
                raise item.row.error(f"it has no text under {' or '.join(map(repr, columns))}. Fill it, or remove it.")
            return found

        self._inner = text_reader(self._target, texts)
        self._said.append(f"The {'pair' if columns[1:] else 'text'} is that of {' and '.join(map(repr, columns))}.")

    def _text_columns(self, free: list[str]) -> list[str]:
        for names in TEXT_COLUMNS:
            if all(found := [find_column(name, free) for name in names.split()]):
                return [*filter(None, found)]
        words = [column for column in free if self._cells(column) and not self._is_numeric(column)]
        sentences = [name for name in words if _mostly([len(str(cell).split()) > 1 for cell in self._cells(name)])]
        if len(sentences) == 2:
            self._check_order(sentences, "the pair of texts")
        return sentences or (words if len(words) == 1 else [])

    def _take_all(self, entry: ModelInput, free: list[str], key: Sequence[str]) -> None:
        inner = self._inner_shape(entry)
        width = None if None in inner else math.prod(size or 1 for size in inner)
        if dtype_of(entry).kind == "U" and (width or 1) == 1:
            self._take_texts(free)
            return
        # Labels that share several columns with the samples may simply repeat their features.
        if len(key) == 1 and not self._target.scenario.columns:
            free = [column for column in free if column not in key]
        is_any = entry.keys or dtype_of(entry).kind == "U" or self._target.scenario.columns
        columns = free if is_any else [*filter(self._is_numeric, free)]
        count = sum(np.size(next(iter(self._cells(column)), 0)) for column in columns)
        if not columns or (width not in (None, count) and not entry.keys):
            has = f"{count:,} ({first_few(columns)})" if columns else "none"
            step = "Name the features in their order under `columns`, and the labels' column as `labels`."
            wants = counted(width, "value") if width else "numbers"
            problem = f"Input '{entry.name}' takes {wants} per row, and {self._path} has {has}."
            raise BenchError("bad_data", f"{problem} {step}")
        if entry.keys and not any(str(key).partition("=")[0] in columns for key in entry.keys):
            step = f"Name the columns as its keys: {first_few(map(str, entry.keys))}."
            problem = f"Input '{entry.name}' is a map, and none of its keys is a column of {self._path}."
            raise BenchError("bad_data", f"{problem} {step}")
        if not (entry.keys or self._target.scenario.columns):
            self._check_order(columns, f"input '{entry.name}'")
        self._fed[entry] = columns

    def _check_order(self, columns: list[str], taker: str) -> None:
        """A model does not name the values of one input, so only the table says in which order they come."""
        if len(columns) < 2 or not self._rows[0].is_named:
            return
        step = "List them in the model's order under `columns`."
        places = {column: place for place, column in enumerate(columns)}
        for row in self._rows:
            own = [column for column in row.cells if column in places]
            if own != sorted(own, key=lambda column: places[column]):
                problem = f"it has {first_few(own)}, and the rows before it have {first_few(columns)}."
                raise row.error(f"{problem} Either could be the order of {taker}. {step}")
        are_numbered = len({re.sub(r"\d+", "0", column) for column in columns}) == 1
        if are_numbered and columns != (counted_up := sorted(columns, key=natural_key)):
            either = f"{first_few(columns)}, as in the file, or {first_few(counted_up)}"
            raise BenchError("bad_data", f"{self._path}: the order of {taker} could be {either}. {step}")
        if not are_numbered:
            problem = f"The columns go to {taker} in the order of {self._path.name}: {first_few(columns)}."
            self._target.notices.add("guessed_columns", f"{problem} Another order gives other results. {step}")

    def read(self, item: Item) -> Arrays:
        assert item.row
        arrays: Arrays = {}
        if self._inner:
            arrays = self._inner.read(file_of(item, self._file) if self._file else item)
        for entry, columns in self._fed.items():
            values = self._by_keys(item.row, entry) if entry.keys else self._values(item.row, entry, columns)
            arrays[entry.name] = fit(as_request(values, self._target.wanted(entry)), entry, item.name)
        return arrays

    def _values(self, row: Row, entry: ModelInput, columns: list[str]) -> Array:
        cells = [row.cells.get(column) for column in columns]
        if dtype_of(entry).kind == "U":
            parts = [np.array("" if cell is None else cell, str) for cell in cells]
        else:
            parts = [self._array(row, column) for column in columns]
        return parts[0] if len(parts) == 1 else np.concatenate([part.ravel() for part in parts])

    def _array(self, row: Row, column: str) -> Array:
        if not isinstance(row.cells.get(column), list):
            return np.array(self._number(row, column))
        try:
            return np.array(row.cells[column], float if None in row.cells[column] else None)
        except (ValueError, TypeError):
            raise row.error(f"the lists in column '{column}' differ in length. Make them equal.") from None

    def _number(self, row: Row, column: str) -> int | float:
        value, cell = row.number(column), row.cells.get(column)
        self._missing += math.isnan(value)
        self._has_decimal_comma |= "," in str(cell) and value % 1 != 0 and "." not in str(cell).rpartition(",")[2]
        return value

    def _by_keys(self, row: Row, entry: ModelInput) -> Array:
        """Read a row as DictVectorizer does: a number under its column's name, and a category as `column=value`."""
        cells = {name: cell for name in self._fed[entry] if (cell := row.cells.get(name)) not in (None, "")}
        cells = next((cell for cell in cells.values() if isinstance(cell, dict)), cells)
        own, keys = replace(row, cells=cells), [*map(str, entry.keys)]
        values = {f"{name}={cell}": 1.0 for name, cell in cells.items()}
        values |= {name: self._number(own, name) for name in cells.keys() & keys}
        return np.array([values.get(key, 0.0) for key in keys])

    def steps(self) -> list[str]:
        said = self._said + (self._inner.steps() if self._inner else [])
        if not self._rows[0].is_named:
            said.append("The table has no header, so its columns are named 1, 2 and so on.")
        by_name = [entry.name for entry, own in self._fed.items() if [*map(folded, own)] == [folded(entry.name)]]
        if by_name:
            said.append(f"The columns {first_few(by_name)} go to the inputs of those names.")
        together = {entry.name: own for entry, own in self._fed.items() if entry.name not in by_name}
        said += [f"The columns {first_few(own)} go to '{name}'." for name, own in together.items()]
        if self._missing:
            said.append(f"Read as NaN: {counted(self._missing, 'empty cell')}.")
        if self._has_decimal_comma:
            said.append("A comma is read as the decimal mark.")
        return said

    def describe(self, arrays: Arrays) -> str:
        return self._inner.describe(arrays) if self._inner else super().describe(arrays)

    def draw(self, arrays: Arrays) -> Any:
        return self._inner.draw(arrays) if self._inner else None
