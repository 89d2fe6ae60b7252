from functools import cache

from hypothesis import given
from hypothesis import strategies as st

from bench.model import diff_alignment

SEQUENCES = st.text("abc", max_size=14)


@cache
def longest(old, new):
    if not (old and new):
        return 0
    return 1 + longest(old[1:], new[1:]) if old[0] == new[0] else max(longest(old[1:], new), longest(old, new[1:]))


@given(SEQUENCES, SEQUENCES)
def test_the_matches_are_a_longest_common_subsequence(old, new):
    pairs = list(diff_alignment.matches(old, new))
    assert all(old[i] == new[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    assert len(pairs) == longest(old, new)


def test_a_replaced_item_leaves_its_equal_neighbours_in_place():
    assert list(diff_alignment.matches("aaaa", "abaa")) == [(0, 0), (2, 2), (3, 3)]


def test_changes_are_found_across_windows_with_work_in_proportion_to_the_length(monkeypatch):
    monkeypatch.setattr(diff_alignment, "WINDOW", 64)
    hashed = []

    class Item(str):
        def __hash__(self):
            hashed.append(self)
            return super().__hash__()

    old = "abcd" * 500
    new = old[:30] + "xxxxx" + old[30:1000] + "y" + old[1001:1500] + old[1501:]
    assert len(list(diff_alignment.matches([*map(Item, old)], [*map(Item, new)]))) == len(old) - 2
    assert len(hashed) < 8 * len(old)
