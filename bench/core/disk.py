"""Where bench keeps what it can make again, and how it writes a file whole or not at all."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from bench.core.errors import BenchError, Exit, could_not_run
from bench.core.text import printable

if TYPE_CHECKING:
    import pandas as pd

WORKER_DIR = Path(__file__).parent.parent / "worker"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# The start of the name of whatever bench has begun to write, outside the folder for temporary files.
TEMPORARY = ".bench-"
# A disk that cannot take this much is full.
PROBE_BYTES = 1 << 16


def cache_root() -> Path:
    return Path(os.environ.get("BENCH_CACHE_DIR") or user_cache_path("ortbench")).expanduser().absolute()


def cache_dir(kind: str) -> Path:
    folder = cache_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        message = f"Cannot write the cache, {folder}: {error.strerror}. Name another folder in BENCH_CACHE_DIR."
        raise could_not_run("bad_cache", message) from None
    return folder


def hash_files(files: Iterable[Path]) -> str:
    """The SHA-256 of the files' contents, one after the other."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def hash_of(file: Path) -> str:
    """The SHA-256 of a file, which is read again only once it has changed."""
    facts = file.stat()
    return _hash_once(file, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


@cache
def _hash_once(file: Path, *stamp: int) -> str:
    return hash_files([file])


def shortened(path: Path) -> Path:
    """The path as it is shown: relative to the working folder, where it lies in that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-link a large file that nothing changes, or else copy it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # Another file system, or one without links.
        shutil.copyfile(source, target)


def remove(path: Path) -> None:
    """Remove what this process made under a temporary name. Anything else is for `remove_own`."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def require_room(folder: Path) -> None:
    """Raises OSError where its disk is full. A write is tried, since the free space says nothing of a quota."""
    try:
        with TemporaryFile(prefix=TEMPORARY, dir=folder) as probe:
            probe.write(os.urandom(PROBE_BYTES))
    except OSError as error:
        if error.errno in NO_ROOM:
            raise OSError(error.errno, error.strerror, str(folder)) from None


@contextmanager
def naming_full_disk(folder: Path) -> Iterator[None]:
    """Report a failure as a full disk if the folder's is full. ORT, numpy and other processes do not say so."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, BenchError) and error.exit_code is Exit.BAD_INPUT):
            require_room(folder)
        raise


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write, which becomes `path` only if the block ends well.

    It is for a file of a folder that bench made, or one that the user named. For any other, see `replacing`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{TEMPORARY}{os.getpid()}.{path.name}")
    try:
        with naming_full_disk(path.parent):
            yield partial
        partial.replace(path)
    except OSError as error:
        # A write that fails does not say which file it was for.
        raise OSError(error.errno, error.strerror, str(path)) if error.errno in NO_ROOM else error from None
    finally:
        with suppress(OSError):
            remove(partial)


@contextmanager
def staging_folder(parent: Path, name: str = "") -> Iterator[Path]:
    """Yield a hidden folder in which to make what is then moved to its place on the same disk."""
    parent.mkdir(parents=True, exist_ok=True)
    staging = TemporaryDirectory(prefix=TEMPORARY + name, dir=parent, ignore_cleanup_errors=True)
    with staging as folder, naming_full_disk(parent):
        yield Path(folder)


def spreadsheet_text(table: "pd.DataFrame") -> str:
    """CSV in which no text starts as a spreadsheet's formula would, or holds a control code."""

    def text(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        return f"'{printable(cell)}" if cell.startswith(("=", "+", "-", "@")) else printable(cell)

    return table.map(text).rename(columns=text).to_csv(index=False, lineterminator="\n")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="bench-") as folder, naming_full_disk(Path(gettempdir())):
        yield Path(folder)
