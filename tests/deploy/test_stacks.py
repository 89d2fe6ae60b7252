"""Each export, proven as far as can be without its production stack."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from google.protobuf import text_format
from ruamel.yaml import YAML

import bench
from bench.core.provider import Stack
from bench.deploy.stacks import c_string
from bench.search.stacks import inexpressible
from tests import models
from tests.conftest import needs_two_cpus
from tests.deploy.exporting import EVIL, ON_A_PHONE, TUNED, export_of, pinned_threads
from tests.machines import RUNTIME
from tests.providers.test_options import plan_of
from tests.search.test_space import space_of

PREFIX = Path(os.environ.get("ONNXRUNTIME_PREFIX", "absent"))
OLD_PREFIX = Path(os.environ.get("OLD_ONNXRUNTIME_PREFIX", "absent"))


@pytest.fixture
def exported(improved_run, tmp_path):
    return partial(export_of, improved_run, tmp_path)


MAIN = """
#include <cstdlib>
#include <iostream>
#include "session.hpp"
int main() {
  Ort::Env env;
  auto session = tuned::CreateSession(env, ".");
  float x[8] = {};
  int64_t shape[] = {8};
  auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  auto input = Ort::Value::CreateTensor<float>(memory, x, 8, shape, 1);
  const char *in = "in:0", *out = "y";
  std::cout << session.Run({}, &in, &input, 1, &out, 1)[0].GetTensorData<float>()[0] << std::endl;
  return std::system("grep -h Cpus_allowed_list /proc/$PPID/task/*/status");
}
"""


@needs_two_cpus
@pytest.mark.skipif(not (PREFIX.is_dir() and shutil.which("g++")), reason="needs g++ and ONNXRUNTIME_PREFIX")
@pytest.mark.slow
def test_cpp_compiles_runs_and_pins_its_pool(exported):
    compiler = ["g++", "-std=c++17", f"-I{next(PREFIX.glob('include/**/onnxruntime_cxx_api.h')).parent}"]
    folder = exported("cpp", pinned=True, fixed_dims={EVIL: 1})
    (folder / "main.cpp").write_text(MAIN)
    link = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lonnxruntime"]
    subprocess.run([*compiler, "main.cpp", *link], cwd=folder, check=True)
    value, _, masks = subprocess.check_output(["./a.out"], cwd=folder, text=True).partition("\n")
    assert (float(value), pinned_threads(masks)) == (pytest.approx(0.84147, abs=1e-4), True)
    # Android's archive has all its headers in one folder.
    compiler.append(f"-I{next(PREFIX.glob('include/**/nnapi_provider_factory.h')).parent}")
    for provider, settings in {"tensorrt": {}, "openvino": {}, **ON_A_PHONE}.items():
        source = exported("cpp", provider, settings) / "session.hpp"
        subprocess.run([*compiler, "-fsyntax-only", "-xc++", "-w", source], check=True)


@pytest.mark.skipif(not (OLD_PREFIX.is_dir() and shutil.which("g++")), reason="needs g++ and OLD_ONNXRUNTIME_PREFIX")
@pytest.mark.slow
def test_cpp_for_a_gpu_compiles_against_an_old_release(exported):
    headers = next(OLD_PREFIX.glob("include/**/onnxruntime_cxx_api.h")).parent
    source = exported("cpp", "tensorrt", {}) / "session.hpp"
    assert subprocess.run(["g++", "-std=c++17", f"-I{headers}", "-fsyntax-only", "-xc++", "-w", source]).returncode == 0


def triton_config(text):
    path = next(Path(sys.prefix).glob("lib/*/site-packages/tritonclient/grpc/model_config_pb2.py"))
    schema = runpy.run_path(str(path))["ModelConfig"]  # Not imported: its package would need gRPC.
    return text_format.Parse(text, schema())


def parsed(folder):
    config = triton_config(next(folder.glob("*/config.pbtxt")).read_text())
    assert (folder / config.name / "1" / config.default_model_filename).is_file()
    return config


def test_triton_takes_the_config_by_its_own_schema(exported):
    config = parsed(exported("triton", settings=TUNED | {"spinning": True}))
    assert config.optimization.graph.level == -1
    tensors = [(each.name, each.data_type, [*each.dims]) for each in (*config.input, *config.output)]
    assert (config.max_batch_size, tensors[0], tensors[1][0]) == (0, ("in:0", 11, [8]), "y")
    assert [config.parameters[key].string_value for key in ("intra_op_thread_count", "enable_mem_arena")] == ["2", "0"]
    accelerators = parsed(
        exported("triton", "tensorrt", {"tensorrt.precision": "fp16"})
    ).optimization.execution_accelerators
    assert accelerators.gpu_execution_accelerator[0].parameters["precision_mode"] == "FP16"
    assert triton_config(f"name: {c_string(EVIL)}").name == EVIL


@pytest.mark.parametrize(("level", "columns"), [("basic", 4), ("disabled", -1)])
def test_triton_gets_a_scalar_as_one_element_and_the_sizes_that_the_session_reports(exported, tmp_path, level, columns):
    nodes = [
        models.node("Concat", ["any", "four"], ["shape"], axis=0),
        models.node("Reshape", ["x", "shape"], ["rows"]),
        models.node("Neg", ["gain"], ["loss"]),
    ]
    inputs = [models.tensor("x", ["n", 8]), models.tensor("gain", [])]
    outputs = [models.tensor("rows", ["p", "q"]), models.tensor("loss", [])]
    model = models.save(tmp_path / "m.onnx", nodes, inputs, outputs, {"any": [-1], "four": [4]})
    config = parsed(exported("triton", settings={"graph_optimization": level}, model=str(model)))
    tensors = [*config.input, *config.output]
    assert {each.name: each.dims for each in tensors} == {"x": [-1, 8], "gain": [1], "rows": [-1, columns], "loss": [1]}
    assert not any(each.HasField("reshape") for each in tensors)


@pytest.mark.parametrize(("shape", "said"), [([2, 0], "axis of size 0"), (None, "known rank")])
def test_a_tensor_that_triton_cannot_describe_is_refused(exported, tmp_path, shape, said):
    tensors = [models.tensor("x", shape)], [models.tensor("y", shape)]
    model = models.save(tmp_path / "m.onnx", [models.node("Neg", ["x"], ["y"])], *tensors)
    with pytest.raises(bench.BenchError, match=said):
        exported("triton", settings={}, model=str(model))


def test_the_scoring_script_answers(exported):
    folder = exported("azureml")
    code = """import json, score; score.init(); print(json.dumps(score.run(json.dumps({"in:0": [0] * 8}))))"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=folder))["y"][0] == pytest.approx(
        0.84147, abs=1e-4
    )
    deployment = YAML().load(folder / "deployment.yaml")
    assert (
        "onnxruntime==1.32.0"
        in YAML().load(folder / deployment["environment"]["conda_file"])["dependencies"][-1]["pip"]
    )


def test_what_a_stack_cannot_express_is_refused_and_not_searched(exported):
    with pytest.raises(bench.BenchError, match=r"allow_spinning.*--for triton"):
        exported("triton")
    space = space_of()
    limited = type(space)(replace(space.planner, stack=Stack.TRITON), {}, space.starts()[0], 1, [])
    quiet = space.moved(space.starts()[0], "spinning", False)
    assert (bool(space.candidate(quiet)), limited.candidate(quiet)) == (True, None)


def test_the_command_writes_the_same_plan_for_every_stack(cli, improved_run, tmp_path):
    for stack in ("json", "python"):
        assert "plan.json" in cli("export", improved_run.run_dir, "--to", stack, "-o", stack, "--json").json["files"]
        assert (tmp_path / stack / "plan.json").read_text() == (improved_run.run_dir / "deploy/plan.json").read_text()


def test_what_triton_and_an_old_java_would_lose_is_refused():
    assert inexpressible(Stack.TRITON, plan_of("tensorrt", {"tensorrt.precision": "bf16"}))
    old, settings = RUNTIME.replace(version="1.17.3"), {"cuda.prefer_nhwc": True}
    assert "before ORT 1.18" in inexpressible(Stack.JAVA, plan_of("cuda", settings, runtime=old))[0]
    assert not inexpressible(Stack.JAVA, plan_of("cuda", settings))


def test_an_old_node_binding_cannot_take_config_entries():
    old, quiet = RUNTIME.replace(version="1.20.1"), {"intra_threads": 2, "spinning": False}
    assert "allow_spinning before ORT 1.21" in inexpressible(Stack.NODE, plan_of("cpu", quiet, runtime=old))[0]
    assert not inexpressible(Stack.NODE, plan_of("cpu", runtime=old))
    assert not inexpressible(Stack.NODE, plan_of("cpu", quiet))
