"""`bench cache`: list and prune the cache."""

import json
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from bench.core import cache
from bench.core.config import describe
from bench.core.disk import TEMPORARY, cache_root
from bench.core.errors import could_not_run, first_few
from bench.core.ownership import SEAL, all_files, seal_of
from bench.core.record import Record
from bench.core.result import Notice
from bench.model.variant_recipe import Recipe
from bench.model.variant_stages import RECIPE
from bench.targets.turns import holders

# A download or a build that has not moved for this long has been killed.
ABANDONED_S = 3600.0
# Beside an entry lie its seal, its lock and the time that it took to build.
LOCK, SECONDS = ".lock", ".seconds"


class Entry(Record):
    kind: cache.Kind
    holds: str
    path: Path
    size_mb: float
    used_at: datetime
    state: str
    """It is `whole`, `damaged` or `partial`."""


def entries(kinds: Collection[cache.Kind] = (), check: bool = False) -> list[Entry]:
    """List the cache, largest entry first. With `check`, every file is hashed to find damage."""
    found = [_entry(kind, path, check) for kind, path in _paths(kinds) if cache.own_files(path)]
    return sorted(found, key=lambda entry: -entry.size_mb)


def prune(kinds: Collection[cache.Kind], unused_s: float, dry_run: bool) -> list[Entry]:
    """Remove what is damaged, what was left half made, and what has not been used for this long."""
    if not dry_run and (user := next((each for each in holders() if each.cache == str(cache_root())), None)):
        raise could_not_run("cache_in_use", f"The cache is in use by {user}. Prune it afterwards.")
    min_age_s = {"whole": unused_s, "damaged": 0.0, "partial": min(unused_s, ABANDONED_S)}
    found = entries(kinds, check=unused_s > 0)
    stale = [entry for entry in found if time.time() - entry.used_at.timestamp() >= min_age_s[entry.state]]
    if not dry_run:
        for entry in stale:
            cache.discard(entry.path)
            for suffix in (LOCK, SECONDS):
                cache.beside(entry.path, suffix).unlink(missing_ok=True)
    return stale


def foreign_files(kinds: Collection[cache.Kind] = ()) -> list[Notice]:
    """Return a warning if the cache's folders hold files that pruning leaves alone."""
    found = [file for _, path in _paths(kinds) for file in sorted({*all_files(path)} - {*cache.own_files(path)})]
    if not found:
        return []
    names = first_few(file.relative_to(cache_root()).as_posix() for file in found)
    message = f"bench cannot tell that it wrote these, so it neither lists nor removes them: {names}."
    return [Notice(code="foreign_files", message=message)]


def _paths(kinds: Collection[cache.Kind]) -> Iterator[tuple[cache.Kind, Path]]:
    for kind in kinds or cache.Kind:
        if (cache_root() / kind).is_dir():
            for path in sorted((cache_root() / kind).iterdir()):
                if not (path.suffix in (SEAL, LOCK, SECONDS) and re.search(r"[0-9a-f]{8}$", path.stem)):
                    yield kind, path


def _entry(kind: cache.Kind, path: Path, check: bool) -> Entry:
    parts = {path, *cache.own_files(path), seal_of(path)}
    facts = [part.lstat() for part in parts if part.exists()]
    holds, state = _describe_contents(kind, path), "whole"
    if path.name.startswith(TEMPORARY) or path.suffix == ".partial" or holds == "":
        state = "partial"
    elif holds is None or (check and not cache.is_intact(path)):
        state = "damaged"
    size_mb = sum(each.st_size for each in facts) / 1e6
    used_at = datetime.fromtimestamp(max((each.st_mtime for each in facts), default=0), UTC)
    return Entry(kind=kind, holds=holds or path.name, path=path, size_mb=size_mb, used_at=used_at, state=state)


def _describe_contents(kind: cache.Kind, path: Path) -> str | None:
    """Return None where the entry's record cannot be read, and an empty text where it has no file yet."""
    with suppress(OSError, ValueError, TypeError):
        if kind in (cache.Kind.RUNTIMES, cache.Kind.PACKAGES):
            return " ".join(json.loads((path / cache.MANIFEST).read_bytes()))
        if kind is cache.Kind.VARIANTS:
            recipe = Recipe.model_validate_json((path / RECIPE).read_bytes())
            settings = [item for step in recipe.steps for item in step.stage.settings.items() if item[1]]
            chosen = {name: True if isinstance(value, dict) else value for name, value in settings}
            return f"{describe(chosen)}, of {recipe.source_sha256[:8]}"
        return ", ".join(sorted(file.name for file in path.iterdir() if not file.name.startswith("."))[:3])
    return None
