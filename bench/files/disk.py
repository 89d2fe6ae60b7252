"""Where bench keeps what it can make again, and how it writes a file whole or not at all."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from bench.core.errors import could_not_run
from bench.core.text import printable

if TYPE_CHECKING:
    import pandas as pd

WORKER_DIR = Path(__file__).parent.parent / "worker"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_root() -> Path:
    return Path(os.environ.get("BENCH_CACHE_DIR") or user_cache_path("ortbench")).expanduser().absolute()


def cache_dir(kind: str) -> Path:
    folder = cache_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"Cannot write the cache, {folder}: {error.strerror}. Name another folder in BENCH_CACHE_DIR."
        raise could_not_run("bad_cache", message) from None
    return folder


def hash_files(files: Iterable[Path]) -> str:
    """The SHA-256 of one after the other."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def shortened(path: Path) -> Path:
    """For showing."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def link_or_copy(source: Path, target: Path) -> None:
    """For a large file that nothing changes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # Another file system, or one without links.
        shutil.copyfile(source, target)


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write, a file or a folder, which becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        # A write that fails does not say which file it was for.
        raise OSError(error.errno, error.strerror, str(path)) if error.errno in NO_ROOM else error from None
    finally:
        with suppress(OSError):
            remove(partial)


def spreadsheet_text(table: "pd.DataFrame") -> str:
    """CSV in which no text starts as a spreadsheet's formula would, or holds a control code."""

    def text(cell: object) -> object:
        return "'" * cell.startswith(("=", "+", "-", "@")) + printable(cell) if isinstance(cell, str) else cell

    return table.map(text).rename(columns=text).to_csv(index=False, lineterminator="\n")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)
