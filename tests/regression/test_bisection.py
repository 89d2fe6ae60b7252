import pytest

from bench.jobs.bisect import narrow
from bench.store.comparison import Step


def bisected(outcomes):
    """`outcomes` are those of releases 0, 1, ..."""
    asked = []

    def try_release(version):
        asked.append(version)
        return Step(version=version, outcome=outcomes[int(version)])

    return narrow([str(n) for n in range(len(outcomes))], try_release), asked


@pytest.mark.parametrize("first_bad", range(1, 17))
def test_it_finds_any_release_in_a_few_steps(first_bad):
    span, asked = bisected(["good"] * first_bad + ["bad"] * (17 - first_bad))
    assert (span, len(asked)) == ([str(first_bad - 1), str(first_bad)], 4)


def test_a_release_that_is_skipped_stays_a_suspect():
    assert bisected(["good", "good", "skipped", "bad", "bad"]) == (["1", "2", "3"], ["2", "1", "3"])
