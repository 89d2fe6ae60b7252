"""Match the items of two sequences in order, in a time that grows no faster than their length.

difflib is quadratic or worse where items repeat, and a graph repeats a few operator types thousands of times.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

# Sequences of up to this length get a longest common subsequence. Longer ones are matched a window at a time.
WINDOW = 8192


def matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Pairs of positions that hold equal items, rising on both sides."""
    old_start = new_start = 0
    while old_start < len(old) and new_start < len(new):
        # The side with more items left gets a longer window, or repeating items would match one period off.
        surplus = max(-WINDOW, min(WINDOW, (len(new) - new_start) - (len(old) - old_start)))
        before = old[old_start : old_start + WINDOW + max(0, -surplus)]
        after = new[new_start : new_start + WINDOW + max(0, surplus)]
        common, i, j = _common_lengths(before, after), 0, 0
        # The second half of a window only shows what comes next, and is matched as part of the next window.
        while i < min(len(before), WINDOW // 2) and j < min(len(after), WINDOW // 2):
            if before[i] == after[j]:
                yield old_start + i, new_start + j
                i, j = i + 1, j + 1
            elif common(i + 1, j + 1) == common(i, j):
                i, j = i + 1, j + 1
            elif common(i + 1, j) == common(i, j):
                i += 1
            else:
                j += 1
        old_start, new_start = old_start + i, new_start + j


def _common_lengths(old: Sequence[Hashable], new: Sequence[Hashable]) -> Callable[[int, int], int]:
    """The length of the longest common subsequence of `old[i:]` and `new[j:]`.

    This is the bit-parallel algorithm: one integer holds a row of the usual table, with a 0 wherever the row rises.
    """
    positions: dict[Hashable, int] = defaultdict(int)
    for bit, item in enumerate(reversed(old)):
        positions[item] |= 1 << bit
    rows = [(1 << len(old)) - 1]
    for item in reversed(new):
        matched = rows[-1] & positions[item]
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & rows[0])
    return lambda i, j: len(old) - i - (rows[len(new) - j] & (rows[0] >> i)).bit_count()
