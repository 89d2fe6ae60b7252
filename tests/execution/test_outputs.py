import numpy as np
import pytest

from bench.execution.outputs import OutputCheck

VALUES = np.linspace(-1, 1, 100, dtype=np.float32)


def mismatch(expected, actual, baseline=None):
    check = OutputCheck(baseline={} if baseline is None else {"x": {"y": baseline}})
    check.learn("x", {"y": expected}, {"y": expected})
    return check.mismatch({"x": {"y": actual}})


@pytest.mark.parametrize(
    ("expected", "actual", "said"),
    [
        (VALUES, VALUES + 1e-6, None),
        (VALUES, VALUES + 0.01, "differs by up to 0.01"),
        (VALUES, VALUES[:5], "has shape [5]"),
        (np.array([np.nan, 1.0]), np.array([np.nan, 1.0]), None),
        (np.array([1.0, 1.0]), np.array([np.nan, 1.0]), "NaN"),
        (np.array([1, 2]), np.array([1, 3]), "differs in 1 of 2"),
    ],
)
def test_outputs_are_held_to_the_tolerance(expected, actual, said):
    found = mismatch(expected, actual)
    assert found is None if said is None else said in found


def test_the_baseline_s_outputs_pass_too_and_no_others():
    assert mismatch(VALUES, VALUES, baseline=VALUES + 1) is None
    assert mismatch(VALUES, VALUES + 1, baseline=VALUES + 1) is None
    assert "differs by up to 2" in mismatch(VALUES, VALUES + 2, baseline=VALUES + 1)
