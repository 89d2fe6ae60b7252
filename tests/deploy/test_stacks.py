"""Each export, proven as far as can be without its production stack."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tree_sitter
import tree_sitter_c_sharp
import tree_sitter_java
from ruamel.yaml import YAML

import bench
from bench.core.plan import Replica
from bench.core.provider import Stack
from bench.deploy.folder import write_deploy
from bench.deploy.stacks import c_string, export
from bench.prepare.stacks import inexpressible
from bench.store.run import Run
from tests.conftest import needs_two_cpus
from tests.machines import RUNTIME
from tests.providers.test_options import plan_of
from tests.search.test_space import space_of

PREFIX = Path(os.environ.get("ONNXRUNTIME_PREFIX", "absent"))
OLD_PREFIX = Path(os.environ.get("OLD_ONNXRUNTIME_PREFIX", "absent"))
EVIL = '"\\\n*/ ${x} 模型'
TUNED = {"intra_threads": 2, "spinning": False, "memory_arena": False, "graph_optimization": "basic"}


@pytest.fixture
def exported(improved_run, tmp_path):
    """The real run, with another Plan as its best."""

    def write(stack, provider="cpu", settings=TUNED, pinned=False, **session):
        plan, result = plan_of(provider, settings), improved_run.result
        (tmp_path / "engines").mkdir(exist_ok=True)
        own = {
            "model": improved_run.record.model.path,
            "cache_dir": plan.session.cache_dir and str(tmp_path / "engines"),
        }
        cpus = sorted(os.sched_getaffinity(0))[:2] if pinned else []
        launch = plan.launch.model_copy(update={"replicas": (Replica(cpus=cpus, pins=cpus[1:]),)})
        plan = plan.model_copy(update={"session": plan.session.model_copy(update=own | session), "launch": launch})
        best, folder = result.best.model_copy(update={"plan": plan}), tmp_path / f"run-{stack}-{provider}"
        record = improved_run.record.model_copy(update={"result": result.model_copy(update={"best": best})})
        write_deploy(folder / "deploy", record, best)
        export(Run(folder, record), Stack(stack), folder / "out")
        return folder / "out"

    return write


def pinned_threads(status_lines):
    return str(sorted(os.sched_getaffinity(0))[1]) in [line.split()[-1] for line in status_lines.splitlines()]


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
    for provider in ("tensorrt", "openvino"):
        subprocess.run(
            [*compiler, "-fsyntax-only", "-xc++", "-w", exported("cpp", provider, {}) / "session.hpp"], check=True
        )


@pytest.mark.skipif(not (OLD_PREFIX.is_dir() and shutil.which("g++")), reason="needs g++ and OLD_ONNXRUNTIME_PREFIX")
@pytest.mark.slow
def test_cpp_for_a_gpu_compiles_against_an_old_release(exported):
    headers = next(OLD_PREFIX.glob("include/**/onnxruntime_cxx_api.h")).parent
    source = exported("cpp", "tensorrt", {}) / "session.hpp"
    assert subprocess.run(["g++", "-std=c++17", f"-I{headers}", "-fsyntax-only", "-xc++", "-w", source]).returncode == 0


NODE = """
require("./session.js").createSession().then(async session => {
  const x = new (require("onnxruntime-node").Tensor)("float32", new Float32Array(8), [8]);
  console.log((await session.run({"in:0": x})).y.data[0]);
  const masks = `grep -h Cpus_allowed_list /proc/${process.pid}/task/*/status`;
  console.log(String(require("child_process").execSync(masks)).trim());
});
"""


@needs_two_cpus
@pytest.mark.network
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
@pytest.mark.slow
def test_node_runs_and_pins_its_pool(exported):
    folder = exported("node", pinned=True)
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "onnxruntime-node@latest"]
    subprocess.run(install, cwd=folder, check=True, capture_output=True)
    value, _, masks = subprocess.check_output(["node", "-e", NODE], cwd=folder, text=True).partition("\n")
    assert (float(value), pinned_threads(masks)) == (pytest.approx(0.84147, abs=1e-4), True)


@pytest.mark.parametrize("provider", ["cpu", "tensorrt"])
@pytest.mark.parametrize(
    ("stack", "grammar", "said"),
    [("java", tree_sitter_java, "OptLevel.BASIC_OPT"), ("csharp", tree_sitter_c_sharp, "EnableCpuMemArena = false")],
)
def test_java_and_csharp_parse(exported, provider, stack, grammar, said):
    source = next(exported(stack, provider, fixed_dims={EVIL: 1}).glob("TunedSession.*")).read_text()
    assert not tree_sitter.Parser(tree_sitter.Language(grammar.language())).parse(source.encode()).root_node.has_error
    assert said in source
    assert "session.intra_op.allow_spinning" in source
    assert ("trt_profile_opt_shapes" in source) == (provider == "tensorrt")


def test_triton_takes_the_config_by_its_own_schema(exported):
    from google.protobuf import text_format

    path = next(Path(sys.prefix).glob("lib/*/site-packages/tritonclient/grpc/model_config_pb2.py"))
    schema = runpy.run_path(str(path))["ModelConfig"]  # Not imported: its package would need gRPC.

    def parsed(folder):
        config = text_format.Parse(next(folder.glob("*/config.pbtxt")).read_text(), schema())
        assert (folder / config.name / "1" / config.default_model_filename).is_file()
        return config

    config = parsed(exported("triton", settings=TUNED | {"spinning": True}))
    assert config.optimization.graph.level == -1
    tensors = [(each.name, each.data_type, [*each.dims]) for each in (*config.input, *config.output)]
    assert (config.max_batch_size, tensors[0], tensors[1][0]) == (0, ("in:0", 11, [8]), "y")
    assert [config.parameters[key].string_value for key in ("intra_op_thread_count", "enable_mem_arena")] == ["2", "0"]
    accelerators = parsed(
        exported("triton", "tensorrt", {"tensorrt.precision": "fp16"})
    ).optimization.execution_accelerators
    assert accelerators.gpu_execution_accelerator[0].parameters["precision_mode"] == "FP16"
    assert text_format.Parse(f"name: {c_string(EVIL)}", schema()).name == EVIL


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
