"""The link from a page back to the index that lists it. An index is written after its pages, so it adds the link."""

import os
import re
from contextlib import suppress
from html import escape
from pathlib import Path
from urllib.parse import quote, unquote

from bench.core.ownership import is_foreign, replacing

TOP = re.compile(r'<main>(?:<nav><a href="([^"]*)">[^<]*</a></nav>)?')
# The styles come before it.
HEAD_CHARACTERS = 30_000


def place_of(page: Path) -> Path:
    """Where bench keeps its page of this name, which is beside it if somebody else's file has the name."""
    return page.with_name(f"bench-{page.name.removeprefix('bench-')}") if is_foreign(page) else page


def href(target: Path, page: Path) -> str:
    """Link to the target relative to the page, so that the folder can be moved."""
    if target.absolute().anchor != page.absolute().anchor:
        return target.absolute().as_uri()
    return "./" + quote(Path(os.path.relpath(target, page.parent)).as_posix(), errors="surrogateescape")


def link_back(page: Path, index: Path, title: str) -> None:
    """A page that has a nearer index keeps that. One that is not bench's, or cannot be written, stays as it is."""
    top = f'<main><nav><a href="{href(index, page)}">&larr; {escape(title)}</a></nav>'
    earlier = re.search(r'href="(.*?)"', top_of(page))
    if not page.is_file() or is_foreign(page):
        return
    if not earlier or earlier[1].count("/") > href(index, page).count("/"):
        with suppress(OSError), replacing(page) as partial:
            partial.write_text(with_top(page.read_text("utf-8", "replace"), top), encoding="utf-8")


def top_of(page: Path) -> str:
    """Return the page's opening tag, with its link if that leads to an index that is still there."""
    with suppress(OSError), page.open(encoding="utf-8", errors="replace") as file:
        found = TOP.search(file.read(HEAD_CHARACTERS))
        if found and found[1] and (page.parent / unquote(found[1])).is_file():
            return found[0]
    return "<main>"


def with_top(html: str, top: str) -> str:
    return TOP.sub(lambda _: top, html, count=1)
