"""One model that is awkward in every way at once, through every command."""

import json
import runpy

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import bench
from bench.core.progress import Progress
from bench.core.provider import Stack
from bench.deploy.stacks import export
from bench.jobs.convert import convert
from bench.jobs.init import init
from bench.jobs.verify import verify
from bench.scenario.flags import Flags
from bench.scenario.loader import load_scenario
from tests import models
from tests.models import BOOL, FLOAT, INT64, node, tensor

PLAIN = {"flag": BOOL, "half": TensorProto.FLOAT16, "bytes": TensorProto.UINT8, "double": TensorProto.DOUBLE}
PLAIN["words"] = TensorProto.STRING


def branch(name, op_type):
    return helper.make_graph([node(op_type, ["rows"], [name])], name, [], [tensor(name, None)])


def awkward(path):
    constant = numpy_helper.from_array(np.full((4, 3), 0.25, np.float32))
    nodes = [
        node("Gather", ["table", "input:0"], ["rows"], "<b>"),
        node("If", ["use it"], ["chosen"], then_branch=branch("a", "Sin"), else_branch=branch("b", "Cos")),
        node("Constant", [], ["w"], value=constant),
        node("MatMul", ["chosen", "w"], ["=1+1"], "=1+1"),
        node("ReduceMean", ["=1+1"], ["scores"], axes=[1], keepdims=0),
        node("ZipMap", ["scores"], ["classes"], domain="ai.onnx.ml", classlabels_strings=["x", "y", "猫"]),
        node("Div", ["/a/b.0", "divisor"], ["模型"]),
        node("Neg", ["signal"], ["negative"]),
        node("Sqrt", ["negative"], ["nan"]),
        node("RandomUniformLike", ["signal"], ["noise"]),
        node("Round", ["noise"], ["coins"]),
        node("NonZero", ["coins"], ["varying"]),
        node("OptionalHasElement", ["maybe"], ["given"]),
        node("Identity", ["sr"], ["rate"]),
        *(node("Identity", [name], [f"{name} out"]) for name in PLAIN),
    ]
    inputs = [tensor("input:0", ["?", "n"], INT64), tensor("use it", [], BOOL), tensor("/a/b.0", [1], INT64)]
    inputs += [tensor("divisor", [1], INT64), tensor("signal", [-1, 4096]), tensor("sr", [], INT64)]
    inputs += [tensor("table", [10, 4]), *(tensor(name, [2], kind) for name, kind in PLAIN.items())]
    inputs.append(helper.make_value_info("maybe", helper.make_optional_type_proto(tensor("", [1]).type)))
    pairs = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(FLOAT, []))
    outputs = [helper.make_value_info("classes", helper.make_sequence_type_proto(pairs)), tensor("=1+1", None)]
    outputs += [tensor("模型", [1], INT64), tensor("nan", None), tensor("varying", None, INT64)]
    outputs += [tensor("given", [], BOOL), tensor("rate", [], INT64)]
    outputs += [tensor(f"{name} out", [2], kind) for name, kind in PLAIN.items()]
    weights = {"table": np.arange(40, dtype=np.float32).reshape(10, 4)}
    external = {"save_as_external_data": True, "location": "m.onnx_data", "size_threshold": 0}
    return models.save(path, nodes, inputs, outputs, weights, **external)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward") / "模型 folder"
    folder.mkdir()
    path = awkward(folder / "m.onnx")
    folder.chmod(0o555)
    written_at = folder.stat().st_mtime_ns
    yield path
    assert folder.stat().st_mtime_ns == written_at
    folder.chmod(0o755)


def codes(warnings):
    return {warning.code for warning in warnings}


@pytest.mark.slow
def test_it_is_tuned_traced_deployed_and_verified(model, tmp_path):
    run = bench.run(model, providers=["cpu"], budget=1, out=tmp_path, shapes={"input:0": "1x16"}, values={"/a/b.0": 7})
    assert set(run.trials["state"]) <= {"complete", "pruned"}
    assert {"outputs_vary", "unrealistic_inputs"} & codes(run.record.warnings) == {"unrealistic_inputs"}
    inputs = {note.name: note for note in run.workload.shapes[0].inputs}
    assert (inputs["input:0"].values, inputs["sr"].shape, inputs["/a/b.0"].shape) == ("random 0 to 9", (), (1,))
    assert not {"table", "maybe"} & inputs.keys()
    assert {"<b>", "=1+1"} <= set(run.profile["node"])
    assert "If" in set(bench.read_trace(run.trace_of("baseline")).operators["op_type"])

    assert "model/m.onnx_data" in export(run, Stack.PYTHON, tmp_path / "out")
    session = runpy.run_path(str(tmp_path / "out/session.py"))["create_session"]()
    arrays = [a.astype(object) if a.dtype.kind == "U" else a for a in np.load(run.workload.feeds[0]).values()]
    assert session.run(["模型"], dict(zip(inputs, arrays, strict=True)))[0].tolist() == [7]
    assert "random operators seeded" in verify(run.run_dir / "deploy", budget=1).outputs


@pytest.mark.slow
def test_what_varies_is_not_blamed_on_the_new_side(model):
    found = bench.compare(model, model, budget=1)
    assert (found.outputs.changed, "random operators seeded" in found.outputs.detail) == (False, True)
    assert "guessed_shape" in codes(found.warnings)


def test_it_is_inspected_diffed_and_opened_layer_by_layer(model):
    facts = bench.inspect(model, dims={"n": 16}).summary()
    assert (facts["parameters"], facts["macs"], facts["operators"]["Sin"]) == (52, 16 * 4 * 3, 1)
    assert facts["providers"]["cpu"]["status"] == "usable"
    assert bench.diff(model, model).summary()["changes"] == []
    layers = bench.layers(model, against="graph_optimization=disabled")
    assert layers.first_divergence is None
    assert {"=1+1", "模型", "classes[0].values"} <= set(layers.tensors["name"])
    json.dumps(layers.summary(), allow_nan=False)


def test_it_is_converted_and_gets_a_scenario_that_fills_it_alike(model, tmp_path):
    made = convert(model, tmp_path / "out", settings={"fixed_dims": True, "format": "optimized"})
    assert made.problem is None
    assert onnx.load(made.model, load_external_data=False).graph.input[0].type.tensor_type.shape.dim[1].dim_value == 128
    scenario = load_scenario(init(str(model), tmp_path / "s.yaml", Flags(), False, Progress())).scenario
    assert scenario.inputs["input:0"].shape == (1, 128)
