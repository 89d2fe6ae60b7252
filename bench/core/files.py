"""Where bench keeps what it can make again, and how it writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

if TYPE_CHECKING:
    import pandas as pd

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


def spreadsheet_text(table: "pd.DataFrame") -> str:
    """CSV in which no text starts as a spreadsheet's formula would."""

    def text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    return table.map(text).rename(columns=text).to_csv(index=False, lineterminator="\n")
