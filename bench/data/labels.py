"""Find the label of each sample: in a column, in a second file, in its own file, or as the name of its folder."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bench.core.errors import BenchError, suggest
from bench.core.text import counted
from bench.data.files import Kind, Listing, kind_of
from bench.data.items import Item, read_lines
from bench.data.rows import Row, folded, read_rows
from bench.data.tables import ID_COLUMN, columns_of, find_column
from bench.data.tensors import LABELS, open_array, read_label
from bench.scenario.fields import resolve_path
from bench.scenario.loader import Source

COLUMNS = (*LABELS, "target", "class")
# In a file of labels, and beside a column of audio files, these are labels too.
TRANSCRIPTS = ("transcript", "transcription", "text", "sentence")
FILE_COLUMNS = ("file", "file_name", "filename", "path", "file_path", "filepath", "image", "audio", "name", "id")
# Among the samples, a file of this name holds their labels.
USUAL_FILES = r"(labels|metadata)\.(csv|tsv|jsonl)"


@dataclass(frozen=True)
class Labels:
    values: list[str]
    """One for each Item."""
    origin: str
    names: tuple[str, ...] = ()
    """Where they are folders: those of all samples, and not only of those that were taken."""


def labels_file(source: Source) -> Path | None:
    """Where `labels` names a file, and not a column."""
    named = source.scenario.labels
    path = resolve_path(named, source.origin.folder) if named else None
    return path if path and (path.is_file() or kind_of(path.name)) else None


def usual_file(listing: Listing) -> Path | None:
    return next((listing.root / name for name in listing.others if re.fullmatch(USUAL_FILES, name.lower())), None)


def label_column(source: Source, items: Sequence[Item], inputs: Sequence[str], has_audio: bool) -> str | None:
    named, columns = None if labels_file(source) else source.scenario.labels, columns_of(items)
    if named and not find_column(named, columns):
        known = suggest(named, columns) if columns else "`data` is not a table, so name a file."
        raise source.origin.error(("labels",), f"there is neither a file nor a column of this name. {known}")
    free = [column for column in columns if not find_column(column, [*inputs, *source.scenario.columns])]
    return find_column(named, columns) if named else _first_of((*COLUMNS, *TRANSCRIPTS * has_audio), free)


def read_labels(
    source: Source, listing: Listing, items: Sequence[Item], total: int, column: str | None
) -> Labels | None:
    """`total` counts all samples, of which `items` were taken."""
    if path := labels_file(source) or (not column and usual_file(listing)):
        return Labels(_from_file(path, listing, items, total), path.name)
    if column:
        return Labels([_label(item.row, column) for item in items if item.row], f"column '{column}'")
    if listing.kind is Kind.TENSORS and read_label(items[0].path) is not None:
        own = [Row(item.name, {"label": read_label(item.path)}) for item in items]
        return Labels([_label(row, "label") for row in own], "the files' own")
    return None if listing.kind is Kind.TABLE else _from_folders(listing, items)


def _label(row: Row, column: str) -> str:
    cell = row.cells.get(column)
    if cell is None or cell != cell or not str(cell).strip():
        raise row.error("it has no label. Give it one, or remove it.")
    return " ".join(str(cell).split())


def _first_of(names: Sequence[str], columns: Sequence[str]) -> str | None:
    return next(filter(None, (find_column(name, columns) for name in names)), None)


def _from_folders(listing: Listing, items: Sequence[Item]) -> Labels | None:
    """The innermost level at which the folders differ."""
    for level in range(2, 2 + min(name.count("/") for name in listing.names)):
        if len(names := {name.split("/")[-level] for name in listing.names}) > 1:
            return Labels([item.path.parts[-level] for item in items], "the folders' names", tuple(sorted(names)))
    return None


def _from_file(path: Path, listing: Listing, items: Sequence[Item], total: int) -> list[str]:
    are_files = items[0].name == str(items[0].path)
    if not (first := next(_rows(path, are_files), None)):
        raise BenchError("bad_data", f"{path} holds no labels. Write one on each line.")
    shared = [c for c in columns_of(items) if re.fullmatch(ID_COLUMN, folded(c)) and find_column(c, [*first.cells])]
    if len(first.cells) == 1 or not (are_files or shared):
        return _in_order(path, listing, items, total, are_files)
    if shared:
        keys = [[str(item.row.cells.get(shared[0]))] for item in items if item.row]
    else:
        keys = [_spellings(item.path.relative_to(listing.root).as_posix()) for item in items]
    return _by_key(path, items, keys, shared or FILE_COLUMNS)


def _spellings(name: str) -> list[str]:
    """How a file of labels can name a file, the surest first."""
    path = PurePosixPath(name.replace("\\", "/").casefold())
    ends = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
    return [*ends, *(end.removesuffix(path.suffix) for end in ends if kind_of(path.name))]


def _by_key(path: Path, items: Sequence[Item], keys: list[list[str]], key_columns: Sequence[str]) -> list[str]:
    wanted, found = {key for own in keys for key in own}, dict[str, dict[str, str]]()
    header = [*next(_rows(path, True)).cells]
    has_header = not any(wanted.intersection(_spellings(name)) for name in header)
    for row in _rows(path, True, has_header):
        column = _first_of(key_columns, [*row.cells]) or next(iter(row.cells))
        typed = str(row.cells[column])
        for key in wanted.intersection([typed, *_spellings(typed)]):
            found.setdefault(key, {})[_label(row, _column(row, column))] = row.place
    labels: list[str] = []
    for item, own in zip(items, keys, strict=True):
        places = next((found[key] for key in own if key in found), {})
        if not places:
            raise BenchError("bad_data", f"{path} has no label for {item.name}. Add one, or remove that sample.")
        if len(places) > 1:
            raise BenchError("bad_data", f"{item.name} has two labels, in {' and '.join(places.values())}. Keep one.")
        labels += places
    return labels


def _in_order(path: Path, listing: Listing, items: Sequence[Item], total: int, are_files: bool) -> list[str]:
    numbered = sorted(listing.names, key=lambda name: re.sub(r"\d+", lambda found: found[0].zfill(20), name))
    if are_files and numbered != listing.names:
        problem = f"{path} names no files, and their order is ambiguous, as that of 2 and 10 is."
        raise BenchError("bad_data", f"{problem} Give it two columns, `file` and `label`.")
    count = sum(1 for _ in _rows(path, are_files, has_header=False))
    first = [*map(str, next(_rows(path, are_files, has_header=False)).cells.values())]
    is_text = path.suffix.lower() in (".csv", ".tsv", ".txt")
    skipped = is_text and bool(_first_of(COLUMNS, first) or (count == total + 1 and path.suffix.lower() != ".txt"))
    if count - skipped != total:
        message = f"{path} has {counted(count - skipped, 'label')} for {counted(total, 'sample')}. Give one for each."
        raise BenchError("bad_data", message)
    column = _first_of(COLUMNS, first) if skipped else None
    wanted, labels = {item.number + skipped for item in items}, []
    for number, row in enumerate(_rows(path, are_files, has_header=False)):
        if number in wanted:
            labels.append(_label(row, [*row.cells][first.index(column)] if column else _column(row, None)))
    return labels


def _column(row: Row, key: str | None) -> str:
    """That of the labels."""
    others = [column for column in row.cells if column != key]
    if found := _first_of((*COLUMNS, *TRANSCRIPTS), others) or (len(others) == 1 and others[0]):
        return found
    raise row.error(f"no column is named `label`, of {', '.join(others)}. Rename the one that holds the labels.")


def _rows(path: Path, are_files: bool, has_header: bool = True) -> Iterator[Row]:
    if path.suffix.lower() == ".npy":
        array = open_array(path)
        values = (row.item() if row.size == 1 else row.argmax() for row in (array if array.ndim else array[None]))
        yield from (Row(f"{path}, row {number}", {"label": value}) for number, value in enumerate(values, 1))
    elif path.suffix.lower() == ".txt":
        for number, line in enumerate(read_lines(path), 1):
            # As ImageNet's and LibriSpeech's lists have it: a file's name, a space, and the label.
            name, _, label = line.partition(" ")
            is_keyed = are_files and label and (kind_of(name) or re.search(r"\d", name))
            yield Row(f"{path}, label {number}", {"file": name, "label": label} if is_keyed else {"label": line})
    else:
        yield from read_rows(path, has_header)
