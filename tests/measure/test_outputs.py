from types import SimpleNamespace

import numpy as np
import pytest

from bench.measure.outputs import OutputCheck
from tests.machines import WORKLOAD

VALUES = np.linspace(-1, 1, 100, dtype=np.float32)


def mismatch(expected, actual, lossy=False, **limits):
    check = OutputCheck(**limits)
    check.learn("x", {"y": expected}, {"y": expected})
    entrant = SimpleNamespace(plan=SimpleNamespace(lossy=lossy), workload=WORKLOAD)
    return check.mismatch(entrant, lambda feed: {"y": actual})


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


def test_only_a_lossy_plan_under_a_gate_is_spared():
    assert mismatch(VALUES, VALUES + 0.01, lossy=True, gated=True) is None
    assert mismatch(VALUES, VALUES + 0.01, lossy=False, gated=True)
    assert mismatch(VALUES, VALUES + 0.01, lossy=True, gated=False)
