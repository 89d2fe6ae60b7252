import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper

from bench.quality.seeding import seeded_copy
from tests import models
from tests.models import INT64, node, tensor

SIZE = (200, 100)
BRANCH = helper.make_graph([node("RandomNormalLike", ["x"], ["inner"])], "branch", [], [tensor("inner", None)])
# Each operator, with the mean and the deviation of its output where x is 0.25 throughout.
DRAWS = [
    (node("RandomNormalLike", ["x"], ["y"], mean=2.0, scale=3.0), 2, 3),
    (node("RandomNormal", [], ["y"], shape=SIZE), 0, 1),
    (node("RandomUniformLike", ["x"], ["y"], low=1.0, high=3.0), 2, 3**-0.5),
    (node("RandomUniform", [], ["y"], shape=SIZE, dtype=onnx.TensorProto.DOUBLE), 0.5, 12**-0.5),
    (node("Bernoulli", ["x"], ["y"]), 0.25, 0.1875**0.5),
    (node("Multinomial", ["x"], ["y"], sample_size=50, dtype=INT64), 49.5, 28.87),
    (node("Dropout", ["x", "half", "yes"], ["y"]), 0.25, 0.25),
    (node("If", ["yes"], ["y"], then_branch=BRANCH, else_branch=BRANCH), 0, 1),
]
WEIGHTS = {"half": np.float32(0.5), "yes": np.array(True), "no": np.array(False)}


def saved(folder, *nodes):
    return models.save(folder / "m.onnx", nodes, [tensor("x", ["n", 100])], [onnx.ValueInfoProto(name="y")], WEIGHTS)


def outputs(path, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return [session.run(None, {"x": np.full(SIZE, 0.25, np.float32)})[0] for _ in range(2)]


@pytest.mark.parametrize(("draw", "mean", "deviation"), DRAWS, ids=[draw.op_type for draw, *_ in DRAWS])
def test_a_seeded_operator_draws_the_same_noise_of_the_same_kind_in_every_call(tmp_path, draw, mean, deviation):
    path = saved(tmp_path, draw)
    copy = seeded_copy(path, tmp_path / "seeded")
    (first, second), (unoptimized, _) = outputs(copy), outputs(copy, ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first, unoptimized)
    real = outputs(path)[0]
    assert (first.shape, first.dtype) == (real.shape, real.dtype)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.05 * deviation)


def test_twin_operators_get_noise_of_their_own(tmp_path):
    twins = [node("RandomNormalLike", ["x"], [name]) for name in "ab"]
    copy = seeded_copy(saved(tmp_path, *twins, node("Sub", ["a", "b"], ["y"])), tmp_path / "seeded")
    assert outputs(copy)[0].std() == pytest.approx(2**0.5, rel=0.05)


def test_a_model_that_draws_nothing_is_left_alone(tmp_path):
    assert seeded_copy(saved(tmp_path, node("Dropout", ["x", "half", "no"], ["y"])), tmp_path / "seeded") is None
