"""Print. A user's text is never read as markup or as a terminal's control codes."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.core.errors import BenchError

STDOUT, STDERR = Console(highlight=False), Console(stderr=True, highlight=False)


def plain(text: str, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text), style)


def say(text: str = "", style: str = "", stderr: bool = False) -> None:
    """Lines are left whole, so that a path or a command can be copied."""
    (STDERR if stderr else STDOUT).print(plain(text, style), soft_wrap=True)


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    rows = list(rows)
    table = Table(box=None, show_header=bool(head), pad_edge=False, padding=(0, 2, 0, 0))
    for title in head or [""] * max(map(len, rows), default=0):
        table.add_column(plain(title), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    # In a file or a pipe nothing is wrapped.
    console = STDOUT if STDOUT.is_terminal else Console(width=10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(content: object) -> None:
    print(json.dumps(content, indent=1, allow_nan=False))


def print_error(error: BenchError, as_json: bool, **more: str) -> None:
    if as_json:
        print_json({"error": {"code": error.code, "message": error.message, **more}})
    say(f"error: {error.message}", "red", stderr=True)


def write_file(path: Path, text: str) -> None:
    """In place, since the path may be one that CI or the shell has opened already."""
    path.write_text(text, encoding="utf-8")
