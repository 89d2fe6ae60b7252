"""Kinds of model that need one of their own."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper

import bench
from bench.core.progress import Progress
from bench.jobs.init import init
from bench.scenario.flags import Flags
from tests import models
from tests.models import INT64, node, tensor
from tests.scenario.test_feeds import first_feed, identities, subject_of
from tests.scenario.test_sources import EXTERNAL, model_at

COMMANDS = {
    "run": lambda path: bench.run(path, out=path.parent, providers=["cpu"]),
    "compare": lambda path: bench.compare(path, path),
    "layers": bench.layers,
    "inspect": bench.inspect,
    "diff": lambda path: bench.diff(path, path),
    "init": lambda path: init(str(path), path.with_suffix(".yaml"), Flags(), False, Progress()),
}


def shapes_of(path):
    return {name: array.shape for name, array in first_feed(subject_of(path)[0]).items()}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_says_what_a_file_is_and_which_weights_are_missing(tmp_path, command):
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    models.matmuls(tmp_path / "m.onnx", **EXTERNAL)
    (tmp_path / "weights.bin").unlink()
    for name, said in (("pointer.onnx", "Git LFS pointer"), ("m.onnx", "weights.bin, which is missing")):
        with pytest.raises(bench.BenchError, match=said) as caught:
            COMMANDS[command](tmp_path / name)
        assert caught.value.exit_code == 2


@pytest.mark.parametrize("command", ["run", "compare", "layers"])
def test_every_command_that_calls_a_model_names_the_way_out(tmp_path, command):
    for path, said in (
        (models.reshaping(tmp_path / "reshape.onnx"), "--dim c=N"),
        (models.matmuls(tmp_path / "new.onnx", opset=29), r"(?s)onnxruntime.*==.*29.*older opset"),
    ):
        with pytest.raises(bench.BenchError, match=said) as caught:
            COMMANDS[command](path)
        assert caught.value.exit_code == 2


def test_a_sequence_whose_items_have_no_shape_asks_for_one(tmp_path):
    listed = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)
    path = models.save(
        tmp_path / "m.onnx", [node("SequenceLength", ["items"], ["n"])], [listed], [tensor("n", [], INT64)]
    )
    with pytest.raises(bench.BenchError, match="no shape for input 'items'"):
        subject_of(path)
    assert bench.inspect(path).facts["operators"] == {"SequenceLength": 1}


@pytest.mark.parametrize(
    "total", ["past_sequence_length + sequence_length", "past_sequence_length + 1", "total_seq_len"]
)
def test_a_decoders_mask_spans_its_past_and_one_new_token(tmp_path, total):
    inputs = [
        tensor("attention_mask", ["batch", total], INT64),
        tensor("input_ids", ["batch", "sequence_length"], INT64),
    ]
    inputs.append(tensor("past_key_values.0.key", ["batch", 2, "past_sequence_length", 4]))
    shapes = shapes_of(identities(tmp_path / "m.onnx", *inputs))
    assert list(shapes.values()) == [(1, 129), (1, 1), (1, 2, 128, 4)]


def test_a_size_that_a_weight_fixes_is_no_guess(tmp_path):
    nodes = [node("Conv", ["input_features", "filters"], ["a"]), node("Gemm", ["rows", "w"], ["b"], transB=1)]
    inputs = [tensor("input_features", ["batch", "mels", "frames"]), tensor("rows", [None, None])]
    weights = {"filters": np.ones((2, 80, 3), np.float32), "w": np.ones((5, 7), np.float32)}
    path = models.save(tmp_path / "m.onnx", nodes, inputs, [tensor("a", None), tensor("b", None)], weights)
    assert shapes_of(path) == {"input_features": (1, 80, 3000), "rows": (1, 7)}
    assert subject_of(path)[1][0].message.startswith("Guessed frames=3000.")


def stored_apart(path, location, rows=10, in_function=False):
    """A table of zeros that takes no room on disk."""
    table = TensorProto(
        name="table", dims=[rows, 1024], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    table.external_data.add(key="location", value=location)
    table.external_data.add(key="length", value=str(rows * 4096))
    model = onnx.load(
        models.save(path, [node("Gather", ["table", "i"], ["y"])], [tensor("i", [4], INT64)], [tensor("y", None)])
    )
    if in_function:
        model.functions.add(name="f", node=[node("Constant", [], ["table"], value=table)])
    else:
        model.graph.initializer.append(table)
    path.write_bytes(model.SerializeToString())
    with path.with_name("weights.bin").open("wb") as file:
        file.truncate(rows * 4096)
    return path


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("location", ["../secret", "/etc/passwd", "..\\secret", "link", "up/secret"])
def test_weights_cannot_lie_outside_the_models_folder(tmp_path, location, in_function):
    (tmp_path / "secret").write_bytes(bytes(100_000))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link").symlink_to("../secret")
    (tmp_path / "model/up").symlink_to("..")
    with pytest.raises(bench.BenchError, match="outside"):
        model_at(stored_apart(tmp_path / "model/m.onnx", location, in_function=in_function), tmp_path)


def test_weights_that_are_cut_short_are_named(tmp_path):
    path = stored_apart(tmp_path / "m.onnx", "weights.bin")
    (tmp_path / "weights.bin").write_bytes(b"x")
    with pytest.raises(bench.BenchError, match="1 of 40,960 bytes"):
        model_at(path, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_model_over_2_gb_is_inspected_and_measured_without_its_weights_in_benchs_process(tmp_path):
    stored_apart(tmp_path / "m.onnx", "weights.bin", rows=530_000)
    code = """
import json, bench
from bench.scenario.flags import Flags
from bench.jobs.measure import measure
counted = bench.inspect("m.onnx", static=True).facts["parameters"]
processes = measure("m.onnx", budget=1).processes
print(json.dumps([counted, processes, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3]))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    parameters, processes, peak_mb = json.loads(done.stdout)
    assert (4 * parameters > 2**31, processes >= 5, peak_mb < 1000) == (True, True, True)


def test_a_divisor_is_never_zero_and_a_length_counts_the_steps_of_its_recurrent_input(tmp_path):
    nodes = [node("Div", ["a", "b"], ["q"]), node("RNN", ["x", "w", "w", "", "n"], ["y"], hidden_size=2)]
    inputs = [tensor(name, [1000], TensorProto.UINT8) for name in "ab"]
    inputs += [tensor("x", [3, 5, 2]), tensor("n", [5], TensorProto.INT32)]
    path = models.save(tmp_path / "m.onnx", nodes, inputs, [tensor("y", None)], {"w": np.ones((1, 2, 2), np.float32)})
    feed = first_feed(subject_of(path)[0])
    assert (feed["a"].min(), feed["b"].min(), set(feed["n"])) == (0, 1, {3})


def test_an_output_that_python_cannot_hold_is_named(tmp_path):
    nodes, half = [node("Cast", ["x"], ["y"], to=TensorProto.BFLOAT16)], tensor("y", [1], TensorProto.BFLOAT16)
    with pytest.raises(bench.BenchError, match="output is of type bfloat16"):
        COMMANDS["run"](models.save(tmp_path / "m.onnx", nodes, [tensor("x", [1])], [half]))


def test_each_column_of_a_scikit_learn_pipeline_gets_a_category_that_it_knows(tmp_path):
    from skl2onnx import to_onnx
    from sklearn import compose, linear_model, pipeline, preprocessing

    table = pd.DataFrame({"city": ["north", "south"], "plan": ["paid", "free"]}, dtype=object).assign(floor=[7, 9])
    columns = [(preprocessing.OneHotEncoder(), names) for names in (["city", "plan"], ["floor"])]
    steps = pipeline.make_pipeline(compose.make_column_transformer(*columns), linear_model.LogisticRegression())
    onnx.save(to_onnx(steps.fit(table, [0, 1]), table[:1], target_opset=17), tmp_path / "m.onnx")
    feed = first_feed(subject_of(tmp_path / "m.onnx")[0])
    assert {name: array.item() for name, array in feed.items()} == {"city": "north", "plan": "free", "floor": 7}
    assert "output_label" in set(bench.layers(tmp_path / "m.onnx").tensors["name"])
