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


def test_one_new_activation_in_a_retrained_chain_of_equal_layers_is_one_change(tmp_path):
    def chain(path, offset, first_activation):
        nodes = []
        for n, activation in enumerate([first_activation, *["Relu"] * 5]):
            nodes += [
                models.node("Add", [f"t{n}", f"w{n}"], [f"s{n}"]),
                models.node(activation, [f"s{n}"], [f"t{n + 1}"]),
            ]
        weights = {f"w{n}": np.full(8, n + offset, "f") for n in range(6)}
        return models.save(path, nodes, [models.tensor("t0", [8])], [models.tensor("t6", [8])], weights)

    found = bench.diff(chain(tmp_path / "a.onnx", 0, "Relu"), chain(tmp_path / "b.onnx", 0.5, "Tanh")).changes
    assert found["kind"].value_counts().to_dict() == {"weight": 6, "operator": 2, "node": 2}
    assert found.query("kind == 'node'")["where"].tolist() == ["t1 (Relu)", "t1 (Tanh)"]
