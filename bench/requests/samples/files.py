"""Find the files that `data` names, and tell what kind of sample they hold."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path, PurePosixPath

from bench.core import limits
from bench.core.errors import BenchError, first_few


class Kind(StrEnum):
    TENSORS = "tensor files"
    IMAGES = "images"
    AUDIO = "audio files"
    ARRAYS = ".npy files"
    TABLE = "tables"
    TEXT = "text files"


SUFFIXES = {
    Kind.TENSORS: ".npz",
    Kind.IMAGES: ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm",
    Kind.AUDIO: ".wav .flac .ogg .opus .mp3 .aif .aiff",
    Kind.ARRAYS: ".npy",
    Kind.TABLE: ".csv .tsv .parquet .jsonl .ndjson",
    Kind.TEXT: ".txt",
}
KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes.split()}
TEXTUAL = (Kind.TABLE, Kind.TEXT)
TAKES = "bench takes images, audio (WAV, FLAC, Ogg, MP3), .csv, .tsv, .parquet, .jsonl, .txt, .npy and .npz."
# What an OS or an archiver leaves among people's files. So is any name that starts with a dot.
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
TEST_DATA = "test_data_set_"


@dataclass(frozen=True)
class Listing:
    kind: Kind
    root: Path
    names: list[str]
    """The files' paths, which are relative to the root, sorted, and written with forward slashes."""
    others: list[str]
    """The files of other kinds that lie among them."""
    is_one_file: bool = False
    """Whether `data` names the file itself. Its lines or rows are then the samples."""


def kind_of(name: str) -> Kind | None:
    path = PurePosixPath(name)
    return Kind.TENSORS if path.name.startswith(TEST_DATA) else KINDS.get(path.suffix.lower())


def natural_key(name: str) -> str:
    """Sorts as file managers do, so that p2 comes before p10."""
    return re.sub(r"\d+", lambda found: found[0].zfill(20), name)


def list_data(data: Path, labels: Path | None = None) -> Listing:
    """`data` is a file, a folder or a pattern. The file of `labels` may lie among the samples."""
    if data.is_file() or any(data.glob("input_*.pb")):
        kind = kind_of(data.name) if data.is_file() else Kind.TENSORS
        if kind is None and not is_archive(data):
            raise BenchError("bad_data", f"`data` names {data}, which is not a supported file type. {TAKES}")
        return Listing(kind or Kind.TENSORS, data.parent, [data.name], [], is_one_file=True)
    root = next(folder for folder in (data, *data.parents) if folder.is_dir())
    pattern = data.relative_to(root).as_posix()
    if root != data and not re.search(r"[*?[]", pattern):
        raise BenchError("bad_data", f"`data` names {data}, which does not exist. Check the path.")
    found: dict[Kind | None, list[str]] = defaultdict(list)
    for count, name in enumerate(_walk(root, "") if root == data else _matches(root, pattern), 1):
        limits.require_within(limits.DATA_FILES, count, str(data), "files or more", "Name a subset.")
        found[None if labels and root / name == labels else kind_of(name)].append(name)
    if not (kinds := [kind for kind in Kind if kind in found]):
        held = f"only {first_few(found[None])}. {TAKES}" if found[None] else "no file. Check the path."
        raise BenchError("bad_data", f"`data` names {data}, which holds {held}")
    # A table or a text beside images describes them.
    kind = Kind.TENSORS if Kind.TENSORS in found else max(kinds, key=lambda own: (own not in TEXTUAL, len(found[own])))
    others = [name for own, names in found.items() if own is not kind for name in names]
    if kind is Kind.TENSORS and (on_top := [name for name in found[kind] if "/" not in name]):
        found[kind] = on_top
    return Listing(kind, root, sorted(found[kind]), sorted(others))


def files_under(folder: Path) -> list[str]:
    """List the files at any depth, without what an OS leaves among them."""
    names = [*islice(_walk(folder, ""), limits.DATA_FILES + 1)]
    limits.require_within(limits.DATA_FILES, len(names), str(folder), "files or more", "Name a subset.")
    return names


def is_archive(path: Path) -> bool:
    """An .npz file may have been saved under any name, and a spreadsheet or a .zip starts as one does."""
    with path.open("rb") as file:
        return bool(re.match(rb"PK\x03\x04.{26}[^\0]*?\.npy", file.read(256), re.DOTALL))


def _matches(root: Path, pattern: str) -> Iterator[str]:
    """Yield the files that match in either case, since cameras write .JPG."""
    cases = re.sub(r"\[.*?\]|[A-Za-z]", _either_case, pattern)
    names = {Path(name).as_posix() for name in glob.iglob(cases, root_dir=root, recursive=True)}  # noqa: PTH207
    names = {name for name in names if not any(map(_is_clutter, name.split("/")))}
    yield from {each for name in names for each in (_walk(root, name) if _is_folder(root / name) else [name])}


def _either_case(found: re.Match[str]) -> str:
    return found[0] if found[0].startswith("[") else f"[{found[0].lower()}{found[0].upper()}]"


def _walk(root: Path, inner: str, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Links are followed, but not in a circle."""
    if (real := (root / inner).resolve()) in above:
        return
    try:
        with os.scandir(real) as entries:
            for entry in entries:
                name = f"{inner}/{entry.name}".lstrip("/")
                if not _is_clutter(entry.name):
                    yield from _walk(root, name, above | {real}) if _is_folder(entry) else [name]
    except OSError as error:
        raise BenchError("bad_data", f"Cannot read {root / inner}: {error.strerror}. Check its permissions.") from None


def _is_folder(path: Path | os.DirEntry[str]) -> bool:
    return path.is_dir() and not path.name.startswith(TEST_DATA)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER
