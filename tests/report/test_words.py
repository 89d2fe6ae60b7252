"""The sentences that the terminal and the pages share."""

import pytest

from bench.core.interval import Interval
from bench.core.result import Worth
from bench.report import words


@pytest.mark.parametrize(
    ("low", "said"),
    [(1.1, "gains 1.20x (95% interval 1.10 to 1.69)"), (0.61, "no gain was shown: 1.20x (95% interval 0.61 to 1.69)")],
)
def test_an_option_is_said_to_gain_only_if_its_interval_shows_it(improved_run, low, said):
    worth = Worth(option="spinning", gain=Interval(value=1.2, low=low, high=1.69))
    assert words.worth_of(improved_run.record.result.replace(worth=(worth,)), "spinning") == said
