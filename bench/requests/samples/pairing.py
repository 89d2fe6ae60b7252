"""Which label of a second file belongs to which sample. Where that is not certain, it is an error."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from bench.core.column_names import LABEL_COLUMNS, first_column, is_id
from bench.core.errors import BenchError
from bench.core.text import counted
from bench.requests.samples.class_names import loose, plain
from bench.requests.samples.files import Listing, kind_of, natural_key
from bench.requests.samples.items import Item, columns_of
from bench.requests.samples.label_files import Label, LabelFile, file_column
from bench.requests.samples.numbers import is_number
from bench.requests.samples.rows import Row

BY_POSITION = "or give `pair_by: position` if both files are in the same order"
SAVED_INDEX = "the index that pandas saved"


def pair(file: LabelFile, listing: Listing, items: Sequence[Item], total: int) -> tuple[list[Label], str]:
    """The label of each Item, and how it was found, in words."""
    if file.pair_by != "position" and file.shared_key:
        return _by_key(file, items), f"by {' and '.join(map(repr, file.shared_key))}"
    if file.pair_by != "position" and file.is_for_files and len(file.first.cells) > 1:
        return _by_file(file, listing, items), "by the files' names"
    return _by_position(file, listing, items, total), "by position"


def _only(file: LabelFile, item: Item, found: Sequence[Label], hint: str = "") -> Label:
    if not found:
        step = hint or "Add one, or remove that sample."
        raise BenchError("bad_data", f"{file.path} has no label for {item.name}. {step}")
    if other := next((label for label in found if label.text != found[0].text), None):
        places = f"{found[0].row.place} and {other.row.place}"
        raise BenchError("bad_data", f"{item.name} has two labels, in {places}. Keep one.")
    return found[0]


def _key(cell: object) -> str:
    """A spreadsheet, or a column with a gap, turns the id 7 into 7.0."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", plain(str(cell)))


def _by_key(file: LabelFile, items: Sequence[Item]) -> list[Label]:
    ours, theirs = [*file.shared_key], [*file.shared_key.values()]
    keys = [tuple(_key(item.row.cells.get(column)) for column in ours) for item in items if item.row]
    found: dict[tuple[str, ...], list[Label]] = {key: [] for key in keys}
    for row in file:
        if (key := tuple(_key(row.cells.get(column)) for column in theirs)) in found:
            found[key].append(file.label(row, theirs))
    for key, labels in found.items():
        if len({label.text for label in labels}) > 1 and keys.count(key) > 1:
            problem = f"several samples and labels have {', '.join(key)} under {', '.join(ours)}"
            raise BenchError("bad_data", f"{file.path}: {problem}. Give each sample an `id` in both, {BY_POSITION}.")
    return [
        _only(file, item, found[key], f"Add one for {', '.join(ours)} {', '.join(key)}, or remove that sample.")
        for item, key in zip(items, keys, strict=True)
    ]


def _by_file(file: LabelFile, listing: Listing, items: Sequence[Item]) -> list[Label]:
    names = [item.path.relative_to(listing.root).as_posix() for item in items]
    namesakes: dict[str, list[str]] = {_stem(name).casefold(): [] for name in names}
    for name in listing.names:
        namesakes.get(_stem(name).casefold(), []).append(name)
    column = file_column(file.first)
    found = defaultdict[str, dict[int, list[Label]]](lambda: defaultdict(list))
    hints: dict[str, str] = {}
    for row in file:
        typed = _key(row.cells.get(column)).replace("\\", "/")
        candidates = namesakes.get(_stem(typed).casefold(), [])
        fitting = [name for name in candidates if _is_in_its_folder(file, typed, listing.root / name)]
        for name in {*candidates} - {*fitting}:
            problem = f"{row.place} names {typed}, which is in another folder."
            hints[name] = f"{problem} If it is the same sample, give `pair_by: file_name`. Otherwise add a label."
        if fitting:
            name, doubt = _closest(row, typed, fitting)
            found[name][doubt].append(file.label(row, [column]))
    return [
        _only(file, item, found[name][min(found[name], default=0)], hints.get(name, ""))
        for item, name in zip(items, names, strict=True)
    ]


def _stem(name: str) -> str:
    path = PurePosixPath(plain(name))
    return path.stem if kind_of(name) else path.name


def _is_in_its_folder(file: LabelFile, typed: str, sample: Path) -> bool:
    """Whether the folders that a label names, if it names any, are those of the sample."""
    if file.pair_by == "file_name":
        return True
    if os.path.isfile(beside := file.path.parent / typed):  # noqa: PTH113 (Path's raises for a name that is too long.)
        return beside.parent.samefile(sample.parent)
    named = [_caseless(part) for part in PurePosixPath(typed).parts[:-1] if part != ".."]
    own = [*map(_caseless, PurePosixPath(Path(os.path.normpath(sample)).as_posix()).parts[:-1])]
    return not named or own[-len(named) :] == named


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _closest(row: Row, typed: str, names: Sequence[str]) -> tuple[str, int]:
    """The sample that a label names, and a rank that is 0 where it does so to the letter."""

    def last(name: str) -> str:
        return PurePosixPath(plain(name)).name

    spellings: tuple[Callable[[str], object], ...] = (
        lambda name: PurePosixPath(plain(name)),
        last,
        lambda name: last(name).casefold(),
        _stem,
        lambda name: _stem(name).casefold(),
    )
    ranked = ((rank, [name for name in names if spell(name) == spell(typed)]) for rank, spell in enumerate(spellings))
    rank, alike = next((rank, alike) for rank, alike in ranked if alike)
    if len(alike) > 1:
        raise row.error(f"{typed} could be {alike[0]} or {alike[1]}. Write each file's path, from `data` on.")
    return alike[0], max(0, rank - 1)


def _by_position(file: LabelFile, listing: Listing, items: Sequence[Item], total: int) -> list[Label]:
    _require_one_order(file, listing)
    wanted = {item.number + step for item in items for step in (0, 1)}
    rows, count, texts = dict[int, Row](), 0, Counter[str]()
    for count, row in enumerate(file, 1):
        if count - 1 in wanted:
            rows[count - 1] = row
            texts[loose(str([*row.cells.values()]))] += count > 1
    skipped = int(count == total + 1 and _starts_with_a_header(file, texts))
    if count - skipped != total:
        problem = f"{file.path} has {counted(count, 'label')} for {counted(total, 'sample')}."
        step = "Give one for each."
        if count == total + 1 and not file.first.is_named:
            step = "Its first line could be a header, or a label too many. Name a header `label`, or remove that label."
        raise BenchError("bad_data", f"{problem} {step}")
    labels = [file.label(rows[item.number + skipped]) for item in items]
    if file.pair_by != "position" and (key := next(_possible_keys(file, items, labels), None)):
        problem = f"{file.path} could be paired with the samples by {key}, or by position."
        step = "Name the key's column alike in both files"
        if key == SAVED_INDEX:
            step = "To pair by the index, save both files with `index_label='id'`"
        raise BenchError("bad_data", f"{problem} {step}, {BY_POSITION}.")
    return labels


def _starts_with_a_header(file: LabelFile, below: Counter[str]) -> bool:
    """Where there is one line more than there are samples: whether the first has a usual name, or is no class."""
    first = [str(cell) for cell in file.first.cells.values()]
    if file.first.is_named or file.expected.keys.header is False:
        return False
    if file.expected.keys.header or first_column(LABEL_COLUMNS, first):
        return True
    are_classes = 2 * len(+below) <= below.total()
    return are_classes and not any(map(is_number, first)) and not below[loose(str(first))]


def _require_one_order(file: LabelFile, listing: Listing) -> None:
    """Raise where the files' order is ambiguous, since programs and file managers sort names in different ways."""
    for key in (natural_key, str.casefold, lambda name: name.split("/")):
        for one, other in zip(sorted(listing.names), sorted(listing.names, key=key), strict=True):
            if one != other:
                problem = f"{file.path} names no files, and their order is ambiguous"
                step = "Give it two columns, `file` and `label`."
                if not file.is_for_files:
                    step = "Give the samples and the labels an `id` column, or put the samples in one file."
                raise BenchError("bad_data", f"{problem}: {one} or {other} could come first. {step}")


def _possible_keys(file: LabelFile, items: Sequence[Item], labels: Sequence[Label]) -> Iterator[str]:
    """Columns beside the labels that tell their rows apart, and could give them another order than that of the file."""
    rows = [item.row for item in items if item.row]
    ours = [[_key(row.cells.get(column)) for row in rows] for column in columns_of(items)]
    ours.append([_key(row.index) for row in rows])
    keys = {
        f"its column '{column}'": [_key(label.row.cells.get(column)) for label in labels]
        for column in labels[0].row.cells
        if column != labels[0].column
    }
    keys = {name: own for name, own in keys.items() if _are_distinct_words(own)}
    if any(own in ours for own in keys.values()):
        return
    countings = [[str(item.number + start) for item in items] for start in (0, 1)]
    has_id = any(map(is_id, columns_of(items)))
    for name, own in keys.items():
        if own not in countings or has_id or any({*own} == {*column} for column in ours):
            yield name
    # An index that was reset in one of the files has other values, and says nothing.
    if not rows or rows[0].index is None or [_key(label.row.index) for label in labels] == ours[-1]:
        return
    if {*ours[-1]} <= {_key(row.index) for row in file}:
        yield SAVED_INDEX


def _are_distinct_words(values: Sequence[str]) -> bool:
    return len({*values}) == len(values) > 1 and not any(re.search(r"\s|^-?\d*[.,]\d+$", own) for own in values)
