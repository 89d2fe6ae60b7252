import re
import signal
import subprocess
import sys
import urllib.request

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import bench
from bench.explain.macs import count_macs
from tests import models
from tests.models import node, tensor


@pytest.mark.parametrize(
    ("op_type", "inputs", "output", "macs"),
    [
        ("MatMul", [(2, 3, 4), (4, 5)], (2, 3, 5), 120),
        ("FusedMatMul", [(4, 3), (4, 5)], (3, 5), 60),
        ("Gemm", [(4, 3), (4, 5)], (3, 5), 60),
        ("Conv", [(1, 8, 4, 4), (8, 1, 3, 3)], (1, 8, 4, 4), 128 * 9),
        ("QLinearConv", [(1, 2, 4, 4), (), (), (6, 2, 1, 1)], (1, 6, 4, 4), 96 * 2),
        ("ConvTranspose", [(1, 2, 4), (2, 3, 5)], (1, 3, 8), 8 * 15),
        ("Attention", [(1, 4, 8), (8, 24)], (1, 4, 8), 3 * 4 * 8 * 8 + 2 * 4 * 4 * 8),
        ("Relu", [(4,)], (4,), 0),
        ("LSTM", [(4, 1, 8)], (4, 1, 1, 8), None),
        ("MatMul", [None, (4, 5)], None, None),
    ],
)
def test_macs(op_type, inputs, output, macs):
    assert count_macs(op_type, inputs, output) == macs


def test_subgraphs_functions_and_constant_weights_are_counted(tmp_path):
    def branch(name, layers):
        names = ["x", *(f"{name}{n}" for n in range(layers))]
        nodes = [node("Dense", [names[n], "w"], [names[n + 1]], domain="local") for n in range(layers)]
        return helper.make_graph(nodes, name, [], [tensor(names[-1], ["n", 8])])

    weight = node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(np.ones((8, 8), "f")))
    choice = node("If", ["flag"], ["y"], then_branch=branch("a", 1), else_branch=branch("b", 2))
    graph = helper.make_graph(
        [weight, choice], "g", [tensor("x", ["n", 8]), tensor("flag", [], models.BOOL)], [tensor("y", ["n", 8])]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    dense = helper.make_function("local", "Dense", ["a", "b"], ["c"], [node("MatMul", ["a", "b"], ["c"])], opsets[:1])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets, functions=[dense]), tmp_path / "m.onnx")
    found = bench.inspect(tmp_path / "m.onnx", static=True, dims={"n": 3})
    assert (found.facts["operators"], found.facts["parameters"]) == ({"MatMul": 3, "Constant": 1, "If": 1}, 64)
    assert found.facts["macs"] == 2 * 3 * 64
    assert found.operators.loc[0, ["op_type", "activation_bytes"]].tolist() == ["MatMul", 3 * 3 * 8 * 4]


def sick(path, nodes, weights=None, x=("n", 4), y=("n", 4), kind=models.FLOAT, **options):
    return models.save(path, nodes, [tensor("x", x, kind)], [tensor("y", y, kind)], weights, **options)


RELU = [node("Relu", ["x"], ["y"])]
FOUR = np.ones(4, "f")


@pytest.mark.parametrize(
    ("code", "model"),
    [
        (None, {"nodes": RELU}),
        ("checker", {"nodes": [node("Relu", ["x"], ["y"], alpha=1.0)]}),
        ("shape_conflict", {"nodes": RELU, "y": ("n", 5)}),
        ("fixed_batch", {"nodes": RELU, "x": (1, 4), "y": (1, 4)}),
        ("double_precision", {"nodes": RELU, "kind": TensorProto.DOUBLE}),
        ("unused_weights", {"nodes": RELU, "weights": {"w": FOUR}}),
        (
            "nan_weights",
            {
                "nodes": [node("Add", ["x", "w"], ["y"])],
                "weights": {"w": FOUR * np.nan},
                "save_as_external_data": True,
                "size_threshold": 0,
            },
        ),
        (
            "training_mode",
            {"nodes": [node("Dropout", ["x", "p", "t"], ["y"])], "weights": {"p": np.float32(0.5), "t": True}},
        ),
        ("shape_arithmetic", {"nodes": [node("Shape", ["x"], ["s"]), node("Reshape", ["x", "s"], ["y"])]}),
        ("custom_operators", {"nodes": [node("Mine", ["x"], ["y"], domain="acme")]}),
        (
            "deprecated_operators",
            {"nodes": [node("Upsample", ["x", "s"], ["y"])], "weights": {"s": FOUR[:2]}, "opset": 9},
        ),
    ],
)
def test_each_ailment_is_found_with_a_remedy(tmp_path, code, model):
    findings = bench.inspect(sick(tmp_path / "m.onnx", **model), static=True).findings
    assert code in [finding.code for finding in findings] if code else findings == []
    assert all(finding.cause and finding.remedy for finding in findings)


def test_the_runtime_is_asked_what_it_takes_and_fuses(cli, tmp_path):
    answer = cli("inspect", models.CONVNET, "--dim", "height=8", "--dim", "width=8", "--html", "i.html", "--json").json
    assert (answer["ir_version"], answer["opsets"], answer["oldest_release"]) == (8, {"ai.onnx": 17}, "1.17")
    assert answer["macs"] == 16 * 32 * 9 * (3 + 6 * 32) + 320
    assert answer["providers"]["cpu"]["taken"] > 0
    assert answer["levels"]["extended"]["added"]["FusedConv"] > 0
    assert "Optimization levels" in (tmp_path / "i.html").read_text()


def test_a_shape_that_depends_on_data_is_taken_from_a_call(tmp_path):
    nodes = [node("Compress", ["x", "keep"], ["rows"], "pick", axis=0), node("MatMul", ["rows", "w"], ["y"], "dense")]
    inputs = [tensor("x", [5, 4]), tensor("keep", [5], models.BOOL)]
    model = models.save(tmp_path / "m.onnx", nodes, inputs, [tensor("y", ["n", 4])], {"w": np.ones((4, 4), "f")})
    asked = {"values": {"keep": [1, 0, 1, 0, 1]}, "providers": "cpu"}
    assert bench.inspect(model, static=True, **asked).facts["macs_not_counted"] == {"MatMul": 1}
    assert bench.inspect(model, **asked).facts["macs"] == 3 * 4 * 4


def test_a_model_too_new_for_the_runtime_is_still_described(cli, tmp_path):
    answer = cli("inspect", models.matmuls(tmp_path / "m.onnx", opset=99), "--json").json
    assert (answer["oldest_release"], answer["levels"], answer["parameters"]) == (None, {}, 2 * 128 * 128)
    assert not any(runtime["loads"] for runtime in answer["runtimes"].values())


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_netron_serves_on_loopback_until_interrupted():
    command = [sys.executable, "-m", "bench", "inspect", models.RANKER, "--static", "--netron", "optimized"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(
                found[0] for line in process.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line))
            )
            assert b"optimized.onnx" in urllib.request.urlopen(address, timeout=10).read()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
