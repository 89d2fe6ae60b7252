"""What ORT's binary holds. It accepts any config entry, and knows none whose key is not in it."""

import mmap
from collections.abc import Iterable, Sequence
from pathlib import Path


def held_texts(binary: Path, texts: Iterable[str]) -> list[str]:
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return [text for text in texts if content.find(text.encode()) >= 0]


def unknown_keys(binary: Path, keys: Sequence[str]) -> list[str]:
    """The zero that ends a key tells it from a longer one."""
    known = held_texts(binary, [f"{key}\0" for key in keys])
    return [key for key in keys if f"{key}\0" not in known]
