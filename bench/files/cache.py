"""An entry of the cache is a folder, and beside it a seal: the hash of each file, dated at the entry's last use."""

import json
from contextlib import suppress
from enum import StrEnum
from functools import cache
from pathlib import Path

from bench.files.disk import atomic, cache_root, files_in, hash_files, remove

SEAL = ".seal"


class Kind(StrEnum):
    MODELS = "models"
    EXPORTS = "exports"
    VARIANTS = "variants"
    ENGINES = "engines"
    RUNTIMES = "runtimes"
    RECEIVED = "received"
    JOBS = "jobs"


def beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(entry.name + suffix)


def seal(entry: Path, made_in: Path | None = None) -> None:
    """`made_in` is the folder that is about to become the entry."""
    folder = made_in or entry
    files = [file for file in files_in(folder) if not file.name.startswith(".")]
    with atomic(beside(entry, SEAL)) as partial:
        partial.write_text(json.dumps({file.relative_to(folder).as_posix(): hash_of(file) for file in files}))


def is_intact(entry: Path) -> bool:
    """Whether its files are as they were sealed. An entry from bench 0.1 has no seal, and passes."""
    try:
        hashes = json.loads(beside(entry, SEAL).read_bytes()) if beside(entry, SEAL).exists() else {}
        return entry.is_dir() and all(hash_of(entry / name) == digest for name, digest in hashes.items())
    except (OSError, ValueError, AttributeError):
        return False


def use(entry: Path) -> bool:
    """Whether it can be used. If so it is marked as used now, unless the cache is read-only."""
    if intact := is_intact(entry):
        with suppress(OSError):
            (beside(entry, SEAL) if beside(entry, SEAL).exists() else entry).touch()
    return intact


def discard(entry: Path) -> None:
    """The folder first, since without its seal a part of it would pass for whole."""
    hidden = entry.with_name(f".discarded.{entry.name}")
    remove(hidden)
    if entry.exists():
        remove(entry.rename(hidden))
    beside(entry, SEAL).unlink(missing_ok=True)


def replace(entry: Path, made: Path) -> None:
    """Make the folder `made` the entry."""
    discard(entry)
    seal(entry, made)
    made.rename(entry)


def forget_download(file: Path) -> None:
    """So that a server's mistake is not kept."""
    if file.parent.parent == cache_root() / Kind.MODELS:
        discard(file.parent)


def hash_of(file: Path) -> str:
    """It is read again only once it has changed."""
    facts = file.stat()
    return _hash_once(file, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


@cache
def _hash_once(file: Path, *stamp: int) -> str:
    return hash_files([file])
