import numpy as np
import onnx
import pytest

import bench
from bench.model import tensor_changes
from tests import models
from tests.models import node, tensor
from tests.variants.test_building import with_gelu


def test_each_tensor_is_described_and_saved_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_changes, "BATCH_BYTES", 40)
    nodes = [node("Sub", ["x", "w"], ["/a/b:0"]), node("Relu", ["/a/b:0"], ["r"]), node("Log", ["/a/b:0"], ["y"])]
    model = models.save(
        tmp_path / "m.onnx", nodes, [tensor("x", [4])], [tensor("y", [4])], {"w": np.arange(4, dtype="f")}
    )
    table = bench.layers(model, values={"x": 2}, save=tmp_path / "t.npz").tensors.set_index("name")
    assert table.loc["/a/b:0", ["min", "max", "mean", "zeros"]].tolist() == [-1, 2, 0.5, 1]
    assert table.loc["y", ["nan", "inf"]].tolist() == [1, 1]
    assert np.load(tmp_path / "t.npz")["r"].tolist() == [2, 1, 0, 0]
    assert bench.layers(model, values={"x": 2}, against=tmp_path / "t.npz").first_divergence is None
    assert bench.layers(model, values={"x": 3}, against=tmp_path / "t.npz").first_divergence == "/a/b:0"


def test_the_layer_whose_weight_changed_is_the_first_to_diverge(cli, tmp_path):
    model = onnx.load(models.matmuls(tmp_path / "old.onnx", layers=4))
    model.graph.initializer[2].raw_data = model.graph.initializer[1].raw_data
    onnx.save(model, tmp_path / "new.onnx")
    answer = cli("layers", "old.onnx", "--against", "new.onnx", "--html", "l.html", "--json").json
    assert answer["first_divergence"] == "h2"
    assert [row["max_error"] > 0 for row in answer["tensors"]] == [False, False, True, True]
    assert "Histogram" in (tmp_path / "l.html").read_text()


def test_a_variant_is_compared_layer_by_layer(tmp_path):
    found = bench.layers(models.matmuls(tmp_path / "m.onnx"), against="precision=int8_dynamic, reduce_range=true")
    assert found.first_divergence == "h0"
    assert found.tensors["cosine"].between(0.99, 0.999999).all()


def test_a_difference_that_only_fusion_causes_is_found(scenario, tmp_path):
    """ORT's fused GELU multiplies by the reciprocal of the root, which rounds otherwise."""
    path = scenario(model=with_gelu(tmp_path / "m.onnx"), tolerance={"rtol": 0, "atol": 0}, dims={"batch": 8})
    found = bench.layers(path, against="graph_optimization=disabled")
    assert (found.first_divergence, found.only_when_fused) == ("g", True)


def test_what_varies_by_itself_is_not_a_divergence(tmp_path):
    model = models.noisy(tmp_path / "m.onnx")
    found = bench.layers(model, against=model)
    assert (found.first_divergence, found.tensors["varies"].tolist()) == (None, [True, False])


@pytest.mark.parametrize("first", [0, 17, 63])
def test_bisection_needs_few_sessions(tmp_path, first):
    graph, asked = onnx.load(models.matmuls(tmp_path / "m.onnx", layers=64, width=2)).graph, []

    def diverges(name):
        asked.append(name)
        return int(name[1:]) >= first

    assert tensor_changes.bisect_divergence(graph, [f"h{n}" for n in range(64)], "h63", diverges) == f"h{first}"
    assert len(asked) <= 7


@pytest.mark.parametrize(
    ("array", "finite"),
    [
        (np.float32([3]), 1),
        (np.arange(5), 5),
        (np.ones((9, 9), bool), 81),
        (np.array([[-1.7e308, 1.7e308], [np.nan, 0]]), 3),
        (np.float16([np.inf]), 0),
        (np.empty((0, 3), "f"), 0),
    ],
)
def test_any_numbers_have_a_histogram(array, finite):
    found = tensor_changes.distribution(array)
    assert (sum(found.counts[0]), found.not_finite) == (finite, [array.size - finite])
