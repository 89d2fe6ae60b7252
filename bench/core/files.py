"""Where bench keeps what it can make again, and how it writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

WORKER_DIR = Path(__file__).parent.parent / "worker"


def cache_dir(kind: str) -> Path:
    folder = Path(os.environ.get("BENCH_CACHE_DIR") or user_cache_path("ortbench")).absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write, which takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
