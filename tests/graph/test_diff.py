import numpy as np
import onnx
import pytest

import bench
from tests import models


def changes(tmp_path, change, source=models.CONVNET):
    model = onnx.load(source)
    change(model.graph)
    onnx.save(model, tmp_path / "new.onnx")
    return bench.diff(source, tmp_path / "new.onnx")


def first(graph, op_type):
    return next(node for node in graph.node if node.op_type == op_type)


def test_new_names_for_nodes_and_tensors_are_no_change(tmp_path):
    def rename(graph):
        fixed = {"image", "scores"}
        for node in graph.node:
            node.name += "'"
            for names in (node.input, node.output):
                names[:] = [name if name in fixed else f"t/{name}" for name in names]
        for weight in graph.initializer:
            weight.name = f"t/{weight.name}"

    found = changes(tmp_path, rename).summary()
    assert (found["changes"], found["same_structure"], found["renamed"] > 20) == ([], True, True)


def retrain(graph):
    weight = graph.initializer[2]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) + np.float32(0.5), weight.name))


def swap_activation(graph):
    first(graph, "Relu").op_type = "Tanh"


def restride(graph):
    next(a for a in first(graph, "Conv").attribute if a.name == "strides").ints[:] = [1, 1]


def rewire(graph):
    [node for node in graph.node if node.op_type == "Add"][1].input[0] = first(graph, "Relu").output[0]


@pytest.mark.parametrize(
    ("change", "kinds", "said"),
    [
        (retrain, {"weight"}, "differs by up to 0.5"),
        (swap_activation, {"operator", "node"}, "Tanh"),
        (restride, {"attribute", "shape"}, "[1, 1]"),
        (rewire, {"wiring"}, "Relu"),
    ],
)
def test_one_change_is_reported_as_that_change(tmp_path, change, kinds, said):
    found = changes(tmp_path, change)
    assert set(found.changes["kind"]) == kinds
    assert found.changes["new"].str.contains(said, regex=False).any()
    assert found.summary()["same_structure"] == (kinds == {"weight"})


def test_a_change_inside_a_loop_is_found(tmp_path, cli):
    source = models.looping(tmp_path / "old.onnx", 3)
    changes(tmp_path, lambda graph: setattr(graph.node[0].attribute[0].g.node[1], "op_type", "Cos"), source)
    assert "step (Cos)" in cli("diff", "old.onnx", "new.onnx", "--html", "d.html").out
    assert "step (Cos)" in (tmp_path / "d.html").read_text()
