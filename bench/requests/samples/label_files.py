"""A second file that holds the labels, as rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from bench.core.column_names import FILE_COLUMNS, LABEL_COLUMNS, TRANSCRIPTS, find_column, first_column, is_id
from bench.core.errors import BenchError
from bench.requests.samples.class_names import plain
from bench.requests.samples.files import KINDS, Listing, kind_of
from bench.requests.samples.items import Item, columns_of
from bench.requests.samples.layout import Expected
from bench.requests.samples.rows import HEAD_ROWS, Row, open_text, read_rows
from bench.requests.samples.tensors import open_array
from bench.scenario.schema import Scenario, TableKeys

# As ImageNet's and LibriSpeech's lists have it: a file's name, and then its label.
NAME_WITH_SUFFIX = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, KINDS))}))[\s,;]+(.+)", re.IGNORECASE)
FIRST_WORD = re.compile(r"(\S+)\s*(.*)")


@dataclass(frozen=True)
class Label:
    text: str
    row: Row
    column: str

    def number(self) -> int | float:
        return self.row.number(self.column)


def label_in(row: Row, column: str) -> Label:
    cell = row.cells.get(column)
    if isinstance(cell, bytes):
        return label_in(Row(row.place, {column: cell.decode(errors="replace")}), column)
    if cell is None or cell != cell or not str(cell).strip():
        raise row.error("it has no label. Give it one, or remove it.")
    return Label(plain(str(cell)), row, column)


def file_column(first: Row) -> str:
    with_files = [column for column, cell in first.cells.items() if kind_of(str(cell))]
    columns = with_files or [column for column in first.cells if not first_column(LABEL_COLUMNS, [column])]
    return first_column(FILE_COLUMNS, columns) or next(iter(columns or first.cells))


class LabelFile:
    def __init__(self, path: Path, scenario: Scenario, listing: Listing, items: Sequence[Item]) -> None:
        self.path, self.pair_by = path, scenario.pair_by
        self.is_for_files = items[0].name == str(items[0].path)
        """Whether each sample is a file, and not a row or a line of one."""
        self._listing = listing
        self._data_columns = columns_of(items) if items[0].row and items[0].row.is_named else []
        # A header that is taken for a label names no sample, or makes one label too many, and so comes to light.
        keys = scenario.labels_table or TableKeys()
        self.expected = Expected(keys, "labels_table", tuple(self._data_columns), header_if_unclear=False)

    def __iter__(self) -> Iterator[Row]:
        if self.path.suffix.lower() == ".npy":
            return self._array()
        if self.path.suffix.lower() == ".txt":
            return self._lines()
        return read_rows(self.path, self.expected)

    @cached_property
    def first(self) -> Row:
        if row := next(iter(self), None):
            return row
        raise BenchError("bad_data", f"{self.path} holds no labels. Write one on each line.")

    @cached_property
    def shared_key(self) -> dict[str, str]:
        """The columns of the samples that the labels have too, each with its name there. An id is enough."""
        if not self._data_columns or not self.first.is_named or len(self.first.cells) == 1:
            return {}
        label = first_column(LABEL_COLUMNS, [*self.first.cells])
        others = [column for column in self.first.cells if column != label]
        shared = {column: own for column in self._data_columns if (own := find_column(column, others))}
        return {column: own for column, own in shared.items() if is_id(column)} or shared

    def label(self, row: Row, keys: Sequence[str] = ()) -> Label:
        others = [column for column in row.cells if column not in keys]
        if named := first_column((*LABEL_COLUMNS, *TRANSCRIPTS), others):
            return label_in(row, named)
        others = [column for column in others if not is_id(column)]
        if len(others) > 1:
            raise row.error(f"no column is named `label`, of {', '.join(others)}. Name the one that holds the labels.")
        return label_in(row, others[0] if others else "label")

    def _array(self) -> Iterator[Row]:
        for number, values in enumerate(np.atleast_1d(open_array(self.path)), 1):
            place = f"{self.path}, row {number}"
            if values.size == 1:
                yield Row(place, {"label": values.item()})
            elif values.dtype.kind in "biuf" and values.min() >= 0 and abs(values.sum() - 1) < 0.01:
                yield Row(place, {"label": int(values.argmax())})
            else:
                problem = f"it has {values.size:,} values, which are neither one-hot nor probabilities"
                raise BenchError("bad_data", f"{place}: {problem}. Save one label for each sample.")

    def _lines(self) -> Iterator[Row]:
        with open_text(self.path) as file:
            for line in filter(None, map(str.strip, file)):
                place = f"{self.path}, line {file.line}"
                if self._lists_files and (found := NAME_WITH_SUFFIX.fullmatch(line) or FIRST_WORD.fullmatch(line)):
                    yield Row(place, {"file": found[1], "label": found[2]})
                else:
                    yield Row(place, {"label": line}, is_named=False)

    @cached_property
    def _lists_files(self) -> bool:
        """Whether the lines of a text file start with the name of a sample."""
        if not self.is_for_files or self.pair_by == "position":
            return False
        with open_text(self.path) as file:
            lines = [*islice(filter(None, map(str.strip, file)), HEAD_ROWS)]
        starts = [words[0] for line in lines if len(words := line.split()) > 1]
        stems = {PurePosixPath(name).stem.casefold() for name in self._listing.names}
        if any(map(NAME_WITH_SUFFIX.fullmatch, lines)) or any(word.casefold() in stems for word in starts):
            return True
        return len(starts) == len(lines) and all(re.search(r"\d", word) for word in starts)


class FilesOfSplits(LabelFile):
    """A file in each folder, as the Hub's image and audio folders have for `train` and `test`, read as one."""

    def __init__(self, paths: Sequence[Path], scenario: Scenario, listing: Listing, items: Sequence[Item]) -> None:
        super().__init__(listing.root / "*" / paths[0].name, scenario, listing, items)
        self._paths = paths

    def __iter__(self) -> Iterator[Row]:
        for path in self._paths:
            folder = path.parent.relative_to(self._listing.root).as_posix()
            for row in read_rows(path, self.expected):
                if len(row.cells) < 2:
                    raise row.error("it names no file. Give it two columns, `file_name` and `label`.")
                column = file_column(row)
                yield replace(row, cells=row.cells | {column: f"{folder}/{row.cells[column]}"})
