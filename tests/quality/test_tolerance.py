import numpy as np
import pytest

from bench.core.plan import Launch, Plan, Runtime, Session
from bench.quality.tolerance import Tolerance
from tests.quality.judging import STREAMS, structure_of

VALUES = np.linspace(-1, 1, 100, dtype=np.float32)


def difference(expected, actual, **given):
    structure = structure_of([{"y": expected}], **given)
    return Tolerance().difference(*structure.pair({"y": expected}, {"y": actual}), structure.request_parts)


@pytest.mark.parametrize(
    ("expected", "actual", "said"),
    [
        (VALUES, VALUES + 1e-6, None),
        (VALUES, VALUES + 0.01, "differs by up to 0.01"),
        (VALUES, VALUES[:5], "has shape [5]"),
        (np.array([np.nan, 1.0]), np.array([np.nan, 1.0]), None),
        (np.array([1.0, 1.0]), np.array([np.nan, 1.0]), "NaN"),
        (np.array([1, 2]), np.array([1, 3]), "differs in 1 of 2"),
        (np.array([-1e9, 2.0, 3.0]), np.array([-1e9, 2.0, 4.0]), "differs by up to 1"),
    ],
)
def test_outputs_are_held_to_the_tolerance(expected, actual, said):
    found = difference(expected, actual)
    assert found is None if said is None else said in found


@pytest.mark.parametrize("chunks", [(), (5,)])
def test_scores_beside_boxes_have_a_tolerance_of_their_own(chunks):
    rng, given = np.random.default_rng(0), {"workload": STREAMS} if chunks else {}
    output = np.concatenate([rng.uniform(0, 640, (*chunks, 1, 4, 50)), rng.random((*chunks, 1, 2, 50))], axis=-2)
    in_boxes, in_scores = output.copy(), output.copy()
    in_boxes[..., :4, :] += 0.03
    in_scores[..., 4:, :] += 0.03
    assert difference(output, in_boxes, **given) is None
    assert "differs by up to 0.03 in channels 4 to 5" in difference(output, in_scores, **given)


def test_an_output_that_is_renamed_is_compared_and_those_that_swap_places_keep_their_names():
    structure, a, b = structure_of([{"a": VALUES, "b": -VALUES}]), VALUES, -VALUES
    for actual, is_equal in [({"b": b, "c": a}, True), ({"b": b, "a": a}, True), ({"a": b, "b": a}, False)]:
        assert (Tolerance().difference(*structure.pair({"a": a, "b": b}, actual), {}) is None) == is_equal


def test_a_plan_that_keeps_the_baselines_tf32_may_round_as_that_does():
    plan = Plan.of_session(Launch(runtime=Runtime(python="", distribution="", version="")), Session())
    chosen = plan.with_each(keeps_reduced_precision=True)
    tf32 = Tolerance().of(chosen.with_each(rounds_by_default=True), plan)
    rounded = VALUES + np.float32(2e-3)
    assert Tolerance().of(chosen, plan).tensor_difference(VALUES, rounded)
    assert Tolerance().of(chosen, chosen).tensor_difference(VALUES, rounded) is None
    assert tf32.tensor_difference(VALUES, rounded) is None and tf32.tensor_difference(VALUES, VALUES + 0.1)
