"""Work that a hidden page or a lost connection has spoiled says nothing of its Plan, and is done again."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from bench.targets.target import Target

T = TypeVar("T")
MOST_SPOILED = 8


class Spoiled(Exception):
    pass


def until_unspoiled(target: Target, attempt: Callable[[], T]) -> T:
    for _ in range(MOST_SPOILED):
        with suppress(Spoiled):
            return attempt()
    raise target.spoiled_too_often(MOST_SPOILED)
