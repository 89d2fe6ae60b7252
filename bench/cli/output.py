"""Print. A user's text is never read as markup or as a terminal's control codes."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.core.disk import naming_full_disk
from bench.core.errors import BenchError
from bench.core.secrets import output_of
from bench.core.text import printable

STDOUT, STDERR = Console(highlight=False), Console(stderr=True, highlight=False)
GAP = 2
# A longer word, such as a path, may be folded. A longer cell is no figure, whatever it starts with.
LONGEST_WHOLE = 36


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: str = "", style: str = "", stderr: bool = False) -> None:
    """Print text without wrapping it, so that a path or a command can be copied."""
    console, lines = STDERR if stderr else STDOUT, printable(text).split("\n")
    if console.is_terminal:
        lines = [with_whole_numbers(line, console.width) for line in lines]
    console.print(Text("\n".join(lines), style), soft_wrap=True)


def say_each(lines: Iterable[object], style: str = "", stderr: bool = False) -> None:
    """Print each line, and skip those that are None or empty."""
    for line in filter(None, lines):
        say(str(line), style, stderr)


def print_block(title: str, lines: Sequence[str], style: str = "") -> None:
    """Print the lines indented under a title, or nothing if there are none."""
    if lines:
        say(f"\n{title}:", "bold")
        say("\n".join(f"  {line}" for line in lines), style)


def with_whole_numbers(line: str, width: int) -> str:
    """Spaces push a number that the terminal's edge would cut on to the next row."""
    padded = ""
    for word in re.findall(r"(?<!\w)'[^']*'|\S+|\s+", line):
        room = width - cell_len(padded) % width
        is_cut = room < len(word) <= width and re.fullmatch(r"\W*\d[\d.,]*\w*\W*", word)
        padded += " " * room + word if is_cut else word
    return padded


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    # In a file or a pipe nothing is wrapped.
    console = STDOUT if STDOUT.is_terminal else Console(width=10_000)
    head, rows = [*map(printable, head)], [[*map(printable, row)] for row in rows]
    widths = _widths(head, rows, console.width)
    if widths is None:
        _print_as_list(head, rows)
        return
    table = Table(box=None, show_header=bool(head), pad_edge=False, padding=(0, GAP, 0, 0))
    for title, width in zip(head or [""] * len(widths), widths, strict=True):
        table.add_column(Text(title), overflow="fold", width=width)
    for row in rows:
        table.add_row(*map(Text, row))
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _widths(head: Sequence[str], rows: Sequence[Sequence[str]], room: int) -> list[int] | None:
    """Return column widths at which no word and no figure is split, or None if they do not fit."""

    def least(cell: str) -> int:
        is_figure = re.match(r"[-+]?\d", cell) and len(cell) <= LONGEST_WHOLE
        return min(LONGEST_WHOLE, max(map(cell_len, [cell] if is_figure else cell.split()), default=0))

    columns = [*zip_longest(head, *rows, fillvalue="")]
    widths, most = ([max(1, *map(size, column)) for column in columns] for size in (least, cell_len))
    spare = room - GAP * (len(columns) - 1) - sum(widths)
    if spare < 0:
        return None
    for left, column in enumerate(sorted(range(len(columns)), key=lambda n: most[n] - widths[n])):
        more = min(most[column] - widths[column], spare // (len(columns) - left))
        widths[column], spare = widths[column] + more, spare - more
    return widths


def _print_as_list(head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for first, *cells in rows:
        say(f"{head[0]}: {first}" if head and head[0] and first[:1].isdigit() else first, "bold")
        for title, cell in zip_longest(head[1:], cells, fillvalue=""):
            if cell:
                say(f"  {title}: {cell}" if title else f"  {cell}")


def print_json(content: object) -> None:
    """Print plain data or pydantic records as JSON."""
    print(json.dumps(content, indent=1, allow_nan=False, default=lambda record: record.model_dump(mode="json")))


def print_error(error: BenchError, as_json: bool, **more: str) -> None:
    if as_json:
        print_json({"error": {"code": error.code, "message": error.message, **more}})
    say(f"error: {error.message}", "red", stderr=True)
    for note in output_of(error):
        say(note, stderr=True)


def write_file(path: Path, text: str) -> None:
    """Write in place, since the path may be one that CI or the shell has opened already.

    The user has named it, so it is replaced. Only GitHub's summary is added to, as a step's other commands share it.
    """
    mode = "a" if path == Path(os.environ.get("GITHUB_STEP_SUMMARY", "")) else "w"
    with naming_full_disk(path.parent), path.open(mode, encoding="utf-8") as file:
        file.write(text)
