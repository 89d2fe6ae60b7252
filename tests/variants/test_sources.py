"""Models and samples that do not start as ONNX files and arrays, and the code that a scenario names."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

import bench
from bench.core.errors import BenchError
from tests import models
from tests.data.reading import read, taking
from tests.deploy.test_session import PRELUDE

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs `make extras`")

MODULE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.dropout = torch.nn.Linear(8, 4), torch.nn.Dropout(0.9)

    def forward(self, features):
        return self.dropout(self.layer(features)) + BIAS

def build():
    return Net().train(), (torch.rand(1, 8),)
"""


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "touch ran"},
        {"custom_ops": "lib.so"},
        {"model": "net.py:build"},
        {"accuracy": {"metric": "m.py:f", "max_drop": 0}},
        {"providers": {"x": {"name": "XExecutionProvider", "runtime": "anything==1"}}},
    ],
)
def test_a_scenario_runs_no_code_without_permission(scenario, tmp_path, keys):
    with pytest.raises(BenchError, match=r"line 1: .*--allow-code"):
        bench.run(scenario(**keys), out=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_command_makes_the_model(cli, scenario, tmp_path):
    copy = [
        sys.executable,
        "-c",
        "import shutil, sys; shutil.copy(*sys.argv[1:])",
        str(models.RANKER),
        "made $HOME.onnx",
    ]
    assert cli("convert", scenario(model="made $HOME.onnx", command=copy), "--allow-code", "-o", "out").code == 0
    assert (tmp_path / "out/made $HOME.onnx").read_bytes() == models.RANKER.read_bytes()
    said = cli("convert", scenario(command=[sys.executable, "-c", "exit('no weights')"]), "--allow-code", "-o", "other")
    assert (said.code, "no weights" in said.err) == (3, True)


@pytest.mark.slow
def test_a_real_custom_operator_loads_in_workers_conversions_and_deploy(scenario, tmp_path):
    spec = importlib.util.find_spec("onnxruntime_extensions")
    library = next(models.Path(spec.origin).parent.glob("_extensions_pydll*.so"))
    nodes = [
        models.node("MatMul", ["x", "w"], ["h"]),
        models.node("NegPos", ["h"], ["low", "high"], domain="ai.onnx.contrib"),
    ]
    ends = [models.tensor(name, [4, 16]) for name in ("x", "low", "high")]
    weight = helper.make_tensor("w", TensorProto.FLOAT, [16, 16], np.eye(16).ravel())
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.contrib", 1)]
    graph = helper.make_graph(nodes, "custom", ends[:1], ends[1:], [weight])
    models.onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), tmp_path / "m.onnx")

    with pytest.raises(BenchError, match="custom_ops"):
        bench.run(scenario(model="m.onnx"), out=tmp_path)
    options = {"precision": "int8_qdq", "reduce_range": True, "format": "ort"}
    path = scenario(
        model="m.onnx", custom_ops=str(library), accuracy={"min_cosine": 0.9}, baseline=options, search=options
    )
    run = bench.run(path, out=tmp_path, allow_code=True)
    code = PRELUDE + "print(len(create_session().run(None, {'x': np.ones((4, 16), 'f')})))"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=run.run_dir / "deploy", capture_output=True).stdout == b"2\n"
    )


@needs_torch
@pytest.mark.slow
def test_a_module_is_exported_in_eval_mode_with_a_dynamic_batch(cli, tmp_path):
    (tmp_path / "net.py").write_text(MODULE.replace("BIAS", "1"))
    answer = cli("convert", "net.py:build", "--dim", "batch=5", "-o", "out", "--json").json
    assert (answer["problem"], answer["warnings"]) == (None, [])


@needs_torch
@pytest.mark.slow
def test_an_export_that_differs_from_pytorch_is_refused(cli, tmp_path):
    (tmp_path / "net.py").write_text(MODULE.replace("BIAS", "float(torch.compiler.is_exporting())"))
    said = cli("convert", "net.py:build", "-o", "out")
    assert (said.code, "differ from PyTorch" in said.err) == (3, True)


@pytest.fixture
def tokenizer(tmp_path):
    vocabulary = {"[UNK]": 0, "[PAD]": 1, "one": 2, "two": 3}
    content = {
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        "pre_tokenizer": {"type": "Whitespace"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    return tmp_path / "tokenizer.json"


def test_a_named_tokenizer_pads_with_its_own_token(tmp_path, tokenizer):
    (tmp_path / "t.txt").write_text("one\ntwo one two\n")
    model = taking(tmp_path, input_ids=(["b", "s"], TensorProto.INT64), attention_mask=(["b", "s"], TensorProto.INT64))
    feeds = read(model, data="t.txt", tokenizer=tokenizer.name, dims={"s": 2}).feeds
    assert [[array.tolist() for array in feed.values()] for feed in feeds] == [
        [[[2, 1]], [[1, 0]]],
        [[[3, 2]], [[1, 1]]],
    ]
