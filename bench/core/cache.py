"""An entry of the cache is a folder, and beside it a seal: the hash of each file, dated at the entry's last use."""

import re
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from bench.core import ownership
from bench.core.disk import TEMPORARY, cache_root, files_in, hash_of
from bench.core.errors import BenchError


class Kind(StrEnum):
    MODELS = "models"
    EXPORTS = "exports"
    VARIANTS = "variants"
    ENGINES = "engines"
    RUNTIMES = "runtimes"
    PACKAGES = "packages"
    RECEIVED = "received"
    JOBS = "jobs"


MANIFEST = "bench-requirements.json"
# A fingerprint, or the hash of a file that a host has received.
KEY = r"[0-9a-f]{20}(\.partial)?|[0-9a-f]{64}"
# What an entry holds beyond its seal: a provider and Python add files as they run, and bench 0.1 sealed nothing.
LAYOUTS: dict[str, str] = {
    Kind.EXPORTS: r"model\.onnx(\.data)?",
    Kind.VARIANTS: r"recipe\.json|required_operators\.config"
    r"|model(\.ctx|\.optimized|\.with_runtime_opt)?\.(onnx|ort)(\.data)?",
    Kind.ENGINES: r".+",
    Kind.RUNTIMES: r"(bin|Scripts|[Ll]ib|lib64|[Ii]nclude|share|etc)(/.+)?|pyvenv\.cfg|CACHEDIR\.TAG|\.(gitignore|lock)"
    + f"|{re.escape(MANIFEST)}",
    Kind.PACKAGES: rf"node_modules/.+|bench-worker|libonnxruntime\.so|{re.escape(MANIFEST)}",
    Kind.JOBS: r"[0-9a-f]{20}(/.+)?",
}


def beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(entry.name + suffix)


def own_files(entry: Path) -> list[Path]:
    """The files that bench wrote in an entry. A path that is no entry has none."""
    return ownership.own_files(entry, _layout(entry), even_changed=True) if _is_entry(entry) else []


def _is_entry(path: Path) -> bool:
    if path.name.startswith(TEMPORARY):
        return True
    if path.parent.name == Kind.RUNTIMES:
        return (path / MANIFEST).is_file()
    return bool(re.fullmatch(KEY, path.name))


def _layout(entry: Path) -> str | None:
    return r".+" if entry.suffix == ".partial" else LAYOUTS.get(entry.parent.name)


def seal(entry: Path, *added: Path) -> None:
    """Seal the files that are known to be bench's, and those that it has just `added`."""
    _seal(entry, entry, [file for file in (*own_files(entry), *added) if file.is_file()])


def _seal(entry: Path, folder: Path, files: list[Path]) -> None:
    shown = [file for file in files if not file.name.startswith(".")]
    ownership.write_seal(entry, {file.relative_to(folder).as_posix(): hash_of(file) for file in shown})


def is_intact(entry: Path) -> bool:
    """Whether its files are as they were sealed. An entry from bench 0.1 has no seal, and passes."""
    hashes = ownership.read_seal(entry) if ownership.seal_of(entry).exists() else {}
    if hashes is None or not entry.is_dir():
        return False
    try:
        return all(hash_of(entry / name) == digest for name, digest in hashes.items())
    except OSError:
        return False


def use(entry: Path) -> bool:
    """Whether it can be used. If so it is marked as used now, unless the cache is read-only."""
    if intact := is_intact(entry):
        with suppress(OSError):
            (ownership.seal_of(entry) if ownership.seal_of(entry).exists() else entry).touch()
    return intact


def discard(entry: Path) -> None:
    """Remove an entry, apart from what somebody else has put into it."""
    if _is_entry(entry):
        ownership.remove_own(entry, _layout(entry), even_changed=True)


def replace(entry: Path, made: Path) -> None:
    """Make the folder `made` the entry."""
    discard(entry)
    _seal(entry, made, files_in(made))
    try:
        ownership.move_in(made, entry)
    except BenchError:
        # The seal names a file that is somebody else's.
        ownership.seal_of(entry).unlink()
        raise


def forget_download(file: Path) -> None:
    """Remove a download from the cache, so that a server's mistake is not kept."""
    if file.parent.parent == cache_root() / Kind.MODELS:
        discard(file.parent)
