"""bench removes or replaces only what it can tell that it wrote, and `own_files` is how it tells.

A file is bench's if its seal lists it, if it starts as bench's pages do, or if it has a name that only bench gives: a
temporary one, or one from the layout of a folder that bench made. Anything else is somebody's, and stays.
"""

import filecmp
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.core.disk import TEMPORARY, atomic, cache_root, hash_of
from bench.core.errors import BenchError

# In the cache a seal lies beside its entry. Among a user's files, all seals of a folder share one hidden folder.
SEAL, SEALS = ".seal", ".bench.seals"
# Of `base.html.jinja`, in every release.
PAGE_START = re.compile(
    r'<!doctype html>\n<html lang="en">\n<head>\n(?:<meta [^>]*>\n)+<link rel="icon" href="data:,">\n'
    r"<title>[^<]* - bench</title>\n<style>"
)
PAGE_START_CHARACTERS = 10_000


def own_files(path: Path, layout: str | None = None, even_changed: bool = False) -> list[Path]:
    """The files at or under `path` that bench wrote. Links and empty folders count as files, and no link is followed.

    `layout` is a regular expression for the relative names that bench gives in this folder. A sealed file that has
    changed holds somebody's work, and counts only with `even_changed`.
    """
    sealed = read_seal(path) or {}

    def is_own(file: Path) -> bool:
        name = file.relative_to(path).as_posix()
        if any(part.startswith(TEMPORARY) for part in (path.name, *name.split("/"))):
            return True
        if file == path and path.is_symlink():
            return False
        if layout and re.fullmatch(layout, name):
            return True
        if name in sealed and file.is_file():
            return even_changed or hash_of(file) == sealed[name]
        return file == path and _is_page(file)

    return [file for file in all_files(path) if is_own(file)]


def all_files(path: Path) -> list[Path]:
    """All files at or under `path`. Links and empty folders count as files."""
    if path.is_dir() and not path.is_symlink() and (inner := sorted(path.iterdir())):
        return [file for each in inner for file in all_files(each)]
    return [path] if os.path.lexists(path) else []


def is_foreign(path: Path) -> bool:
    """Whether to write a file there would replace something that bench did not write."""
    return os.path.lexists(path) and own_files(path) != [path]


def remove_own(path: Path, layout: str | None = None, even_changed: bool = False) -> None:
    """Remove `own_files`, the folders that this leaves empty, and the seal."""
    for file in own_files(path, layout, even_changed):
        if file.is_dir() and not file.is_symlink():
            file.rmdir()
        else:
            file.unlink(missing_ok=True)
        with suppress(OSError):  # It ends at the first folder that holds more.
            for folder in file.relative_to(path).parents:
                (path / folder).rmdir()
    # Last, since without its seal the rest of an entry would pass for whole.
    seal_of(path).unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write as `atomic` does, under a name that the user did not choose, in a folder that may hold their files."""
    with atomic(path) as partial:
        yield partial
        if is_foreign(path) and not _are_equal(partial, path):
            raise in_the_way(path)
        if not _is_page(partial):
            write_seal(path, {".": hash_of(partial)})


def move_in(made: Path, target: Path) -> None:
    """Give the folder `made` the name `target`. Where that exists, move the files in beside what it holds."""
    if not os.path.lexists(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        made.rename(target)
        return
    places = {file: target / file.relative_to(made) for file in all_files(made)}
    for file, place in places.items():
        if os.path.lexists(place) and not _are_equal(file, place):
            raise in_the_way(place)
    for file, place in places.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        file.replace(place)


def in_the_way(path: Path) -> BenchError:
    message = f"{path} is in the way. bench cannot tell that it wrote it, so it is left as it is."
    return BenchError("exists", f"{message} Move or delete it, and try again.")


def seal_of(path: Path) -> Path:
    if path.parent.parent == cache_root():
        return path.with_name(path.name + SEAL)
    return path.parent / SEALS / f"{path.name}{SEAL}"


def write_seal(path: Path, hashes: Mapping[str, str]) -> None:
    """`hashes` are keyed by the names of the files, relative to `path`."""
    with atomic(seal_of(path)) as partial:
        partial.write_text(json.dumps(hashes), encoding="utf-8")


def read_seal(path: Path) -> dict[str, str] | None:
    """The hashes in a path's seal, or None where it has no seal that can be read."""
    try:
        return dict(json.loads(seal_of(path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _is_page(file: Path) -> bool:
    if not file.is_file():
        return False
    with suppress(OSError), file.open(encoding="utf-8", errors="replace") as text:
        return bool(PAGE_START.match(text.read(PAGE_START_CHARACTERS)))
    return False


def _are_equal(made: Path, other: Path) -> bool:
    """To replace a file with its own content loses nothing."""
    return not other.is_symlink() and filecmp.cmp(made, other, shallow=False)
