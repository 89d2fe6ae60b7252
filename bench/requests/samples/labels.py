"""Find the label of each sample: in a column, in a second file, in its own file, or as the name of its folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.core.column_names import LABEL_COLUMNS, TRANSCRIPTS, find_column, first_column
from bench.core.errors import suggest
from bench.requests.samples.files import Kind, Listing, kind_of
from bench.requests.samples.items import Item, columns_of
from bench.requests.samples.label_files import FilesOfSplits, Label, LabelFile, label_in
from bench.requests.samples.pairing import pair
from bench.requests.samples.rows import Row
from bench.requests.samples.tensors import read_label
from bench.scenario.fields import resolve_path
from bench.scenario.loader import Source

# Among the samples, a file of this name holds their labels.
USUAL_FILES = r"(labels|metadata)\.(csv|tsv|jsonl)"


@dataclass(frozen=True)
class Labels:
    each: list[Label]
    origin: str
    names: tuple[str, ...] = ()
    """Where labels are folders, the names of all of them, and not only of those whose samples were taken."""
    pairing: str | None = None
    """How those of a second file were paired with the samples, in words."""

    @property
    def values(self) -> list[str]:
        return [label.text for label in self.each]


def labels_file(source: Source) -> Path | None:
    """The file that `labels` names, or None where it names a column."""
    named = source.scenario.labels
    path = resolve_path(named, source.origin.folder) if named else None
    return path if path and (path.is_file() or kind_of(path.name)) else None


def usual_files(listing: Listing) -> list[Path]:
    """The file of labels at the top, or else the first one in each folder."""
    paths = [listing.root / name for name in listing.others if re.fullmatch(USUAL_FILES, Path(name).name.lower())]
    by_folder = {path.parent: path for path in reversed(paths)}
    return [by_folder[listing.root]] if listing.root in by_folder else sorted(by_folder.values())


def label_column(source: Source, items: Sequence[Item], inputs: Sequence[str], has_audio: bool) -> str | None:
    named, columns = source.scenario.labels, columns_of(items)
    if named and not labels_file(source):
        if column := find_column(named, columns):
            return column
        known = suggest(named, columns) if columns else "`data` is not a table, so name a file."
        raise source.origin.error(("labels",), f"there is neither a file nor a column of this name. {known}")
    free = [column for column in columns if not find_column(column, [*inputs, *source.scenario.columns])]
    return first_column((*LABEL_COLUMNS, *TRANSCRIPTS) if has_audio else LABEL_COLUMNS, free)


def second_file(source: Source, listing: Listing, items: Sequence[Item], column: str | None) -> LabelFile | None:
    if named := labels_file(source):
        return LabelFile(named, source.scenario, listing, items)
    if column or not (paths := usual_files(listing)):
        return None
    if paths[0].parent == listing.root:
        return LabelFile(paths[0], source.scenario, listing, items)
    return FilesOfSplits(paths, source.scenario, listing, items)


def read_labels(
    file: LabelFile | None, listing: Listing, items: Sequence[Item], total: int, column: str | None
) -> Labels | None:
    """`total` counts all samples, of which `items` were taken."""
    if file:
        found, how = pair(file, listing, items, total)
        return Labels(found, file.path.name, pairing=f"The labels are paired with the samples {how}.")
    if column:
        return Labels([label_in(item.row, column) for item in items if item.row], f"column '{column}'")
    if listing.kind is Kind.TENSORS and read_label(items[0].path) is not None:
        return Labels([_label(item, read_label(item.path)) for item in items], "the files' own")
    return None if listing.kind is Kind.TABLE else _from_folders(listing, items)


def _label(item: Item, value: object) -> Label:
    return label_in(Row(item.name, {"label": value}), "label")


def _from_folders(listing: Listing, items: Sequence[Item]) -> Labels | None:
    """Take the labels from the innermost level at which the samples' folders differ."""
    for level in range(2, 2 + min(name.count("/") for name in listing.names)):
        if len(names := {name.split("/")[-level] for name in listing.names}) > 1:
            found = [_label(item, item.path.parts[-level]) for item in items]
            return Labels(found, "the folders' names", tuple(sorted(names)))
    return None
