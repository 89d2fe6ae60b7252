"""The kernel's two ways to write a set of CPUs or nodes."""

import re
from collections.abc import Iterable
from itertools import groupby

from bench.core import limits


def parse_list(text: str) -> tuple[int, ...]:
    """`0-2,8` is (0, 1, 2, 8)."""
    ids: set[int] = set()
    for part in filter(None, text.strip("\0 \t\n").split(",")):
        span = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part)
        if not span or not int(span[1]) <= int(span[2] or span[1]) <= limits.CPU_ID:
            raise ValueError(f"'{part[:40]}' is not an id or a rising range of ids up to {limits.CPU_ID}")
        ids.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return tuple(sorted(ids))


def parse_mask(text: str) -> tuple[int, ...]:
    """`00000001,00000003` is (0, 1, 32)."""
    mask = int(text.strip("\0 \t\n").replace(",", "") or "0", 16)
    if not 0 <= mask < 2 << limits.CPU_ID:
        raise ValueError(f"'{text[:40]}' is not a mask of ids up to {limits.CPU_ID}")
    return tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def format_list(ids: Iterable[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(set(ids))), lambda pair: pair[1] - pair[0])]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
