import numpy as np
import pytest

from bench.core.accuracy import Gate
from bench.core.errors import BenchError
from bench.execution.accuracy import score

GOOD = {"y": np.array([[3.0, 1.0, 0.0]])}
NEAR, FLIPPED = {"y": np.array([[3.0, 1.1, 0.0]])}, {"y": np.array([[1.0, 3.0, 0.0]])}


def miss(actual, expected=GOOD, varying=(), **limits):
    gate = Gate(**limits)
    return gate.miss(score(gate, [expected] * len(actual), actual, ["a"] * len(actual), varying))


@pytest.mark.parametrize(
    ("limits", "said"),
    [
        ({"min_cosine": 0.9}, "worst cosine 0.6000 is below 0.9"),
        ({"max_error": 0.5}, "largest error 2 is above 0.5"),
        ({"min_top1": 0.95}, "top-1 agreement 90.0% is below 95.0%"),
    ],
)
def test_one_bad_sample_in_ten_misses_each_kind_of_gate(limits, said):
    assert miss([NEAR] * 10, **limits) is None
    assert miss([NEAR] * 9 + [FLIPPED], **limits) == said


def test_a_limit_that_is_just_met_passes():
    assert miss([NEAR] * 9 + [FLIPPED], min_top1=0.9) is None


def test_what_cannot_be_judged_does_not_pass():
    assert "NaN" in miss([{"y": np.array([[np.nan, 1, 0]])}], min_cosine=0.1)
    assert "cannot be checked" in miss([GOOD], varying={"y"}, min_cosine=0.1)
    assert "not float" in miss([{"label": np.array([1])}], {"label": np.array([2])}, min_cosine=0.1)


def test_the_users_metric_may_drop_only_so_far(tmp_path):
    (tmp_path / "m.py").write_text(
        "def right(outputs, samples):\n"
        "    return sum(o['y'].argmax() == 0 for o in outputs) / len(samples)\n"
        "def broken(outputs, samples):\n"
        "    return None\n"
    )
    assert miss([NEAR] * 9 + [FLIPPED], metric=f"{tmp_path}/m.py:right", max_drop=0.1) is None
    assert "drops by 0.2" in miss([NEAR] * 8 + [FLIPPED] * 2, metric=f"{tmp_path}/m.py:right", max_drop=0.1)
    with pytest.raises(BenchError, match="returns a number"):
        miss([NEAR], metric=f"{tmp_path}/m.py:broken")
