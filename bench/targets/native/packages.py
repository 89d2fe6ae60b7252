"""One file that is fetched or compiled once, and then kept in bench's cache."""

import json
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from bench.core import cache
from bench.core.disk import cache_dir, staging_folder
from bench.core.record import fingerprint


def cached_file(name: str, description: str, make: Callable[[Path, Path], None], *sources: object) -> Path:
    """Return the file. If the cache lacks it, `make` is given the path to write, and a folder for temporary files."""
    entry = cache_dir(cache.Kind.PACKAGES) / fingerprint(name, description, sources)
    with FileLock(cache.beside(entry, ".lock")):
        if not cache.use(entry):
            with staging_folder(entry.parent) as staging:
                made = staging / "made"
                made.mkdir()
                make(made / name, staging)
                (made / cache.MANIFEST).write_text(json.dumps([description]), encoding="utf-8")
                cache.replace(entry, made)
    return entry / name
