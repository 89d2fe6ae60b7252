"""An Item is one sample as it lies on disk. Of many, a random part is taken."""

import heapq
import io
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.core import limits
from bench.core.errors import BenchError
from bench.requests.samples.files import Kind, Listing
from bench.requests.samples.layout import Expected
from bench.requests.samples.rows import Row, open_text, read_rows


@dataclass(frozen=True)
class Item:
    number: int
    """Its position among all samples, from 0."""
    name: str
    """Its path, its text, or its place in a table."""
    path: Path
    row: Row | None = None
    text: str | None = None
    index: int | None = None
    """Its row in an array that holds all samples."""
    content: bytes | None = None
    """The bytes of a file that a table holds."""

    @property
    def file(self) -> Path | io.BytesIO:
        return self.path if self.content is None else io.BytesIO(self.content)


def items_of(listing: Listing, expected: Expected, array_rows: int | None = None) -> Iterator[Item]:
    """With `array_rows`, the one file is an array of so many samples."""
    paths = (listing.root / name for name in listing.names)
    if array_rows is not None:
        path = next(paths)
        return (Item(index, f"{path}, row {index + 1}", path, index=index) for index in range(array_rows))
    if listing.kind is Kind.TABLE:
        rows = ((path, row) for path in paths for row in read_rows(path, expected))
        return (Item(number, row.place, path, row=row) for number, (path, row) in enumerate(rows))
    if listing.kind is Kind.TEXT and not listing.names[1:]:
        path = next(paths)
        return (Item(number, line, path, text=line) for number, line in enumerate(read_lines(path)))
    return (Item(number, str(path), path) for number, path in enumerate(paths))


def columns_of(items: Sequence[Item]) -> list[str]:
    return [*dict.fromkeys(name for item in items if item.row for name in item.row.cells)]


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        yield from filter(None, (" ".join(line.split()) for line in file))


def text_of(item: Item) -> str:
    return " ".join(read_lines(item.path)) if item.text is None else item.text


def choose(items: Iterable[Item], most: int, at_random: bool = True) -> tuple[list[Item], int]:
    """Take at most `most` items, in their order and always the same ones, and count how many there are in all."""
    rng, total = random.Random(0), 0

    def rank(item: Item) -> float:
        nonlocal total
        total += 1
        if total > limits.DATA_ROWS:
            limits.require_within(limits.DATA_ROWS, total, str(item.path), "samples or more", "Give a subset.")
        return rng.random() if at_random else item.number

    return sorted(heapq.nsmallest(most, items, key=rank), key=lambda item: item.number), total


def unreadable(item: Item, kind: str, error: BaseException) -> BenchError:
    cause = getattr(error, "strerror", None) or str(error).partition(" <")[0].rstrip(".")
    return BenchError("bad_data", f"Cannot read {item.name} as {kind}: {cause}. Remove it, or save it again.")
