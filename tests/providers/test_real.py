"""Providers that really run here."""

import subprocess
import sys
from dataclasses import replace

import onnxruntime as ort
import pytest
from uv import find_uv_bin

import bench
from bench.core.plan import ProviderEntry
from bench.scenario.providers import Registry
from bench.targets.detect import detect
from tests import models
from tests.deploy.test_session import PRELUDE

PROVIDERS, MACHINE = Registry().providers, detect()
CONV = {"model": models.CONVNET, "dims": {"height": 32, "width": 32}}


def needs(name):
    reason = PROVIDERS[name].ruled_out(MACHINE)
    return pytest.mark.skipif(bool(reason), reason=reason or "")


@pytest.mark.network
@needs("openvino")
@pytest.mark.slow
def test_openvino_takes_nodes_in_its_own_runtime_and_deploys_there(scenario, tmp_path):
    search = {"provider": "openvino", "intra_threads": 1, "affinity": "none", "graph_optimization": "all"}
    search |= {"openvino.hint": "latency", "openvino.cache": True, "openvino.device": "CPU"}
    run = bench.run(scenario(**CONV, baseline=search, search=search), out=tmp_path)
    assert run.record.providers["openvino"].runtime.startswith("onnxruntime-openvino==")
    assert run.best.placement.share("OpenVINOExecutionProvider") == 1
    assert run.best.build_s > 0
    assert set(run.profile["timing"]) == {"fused"}

    deploy, code = run.run_dir / "deploy", PRELUDE + "print(create_session().get_providers()[0])"
    assert (deploy / "requirements.txt").read_text().startswith("onnxruntime-openvino==")
    right, wrong = (
        subprocess.run([python, "-c", code], cwd=deploy, capture_output=True, text=True)
        for python in (run.best.plan.launch.runtime.python, sys.executable)
    )
    assert right.stdout.strip() == "OpenVINOExecutionProvider"
    assert wrong.returncode != 0


@pytest.mark.network
@needs("openvino")
@pytest.mark.skipif(not {"avx512_bf16", "amx_bf16"} & set(MACHINE.instruction_sets), reason="needs a CPU with bf16")
@pytest.mark.slow
def test_fast_and_wrong_is_refused(cli, scenario):
    said = cli("measure", scenario(**CONV), "--provider", "openvino", "--set", "openvino.precision=bf16", "--json")
    assert (said.code, said.json["error"]["code"]) == (1, "outputs_differ")


@pytest.mark.network
@needs("openvino")
@pytest.mark.slow
def test_a_provider_that_registers_but_takes_no_node_gives_no_result(cli, scenario, tmp_path):
    nodes = [models.node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml")]
    model = models.save(tmp_path / "ml.onnx", nodes, [models.tensor("x", [4])], [models.tensor("y", [4])])
    said = cli("measure", model, "--provider", "openvino", "--json")
    assert said.code == 3
    assert "took no node" in said.json["error"]["message"]


THIRD_PARTY = """
from bench.core.config import Option
from bench.core.plan import Session
from bench.core.provider import Provider

class Unpacked(Provider):
    name = "unpacked"
    ort_name = "CPUExecutionProvider"
    own_options = (Option("unpacked.prepacking", True, "Pack weights when the session is made."),)

    def choices(self, context):
        return {"unpacked.prepacking": (False,)}

    def session(self, config, context):
        return Session(config_entries={"session.disable_prepacking": str(int(not config["unpacked.prepacking"]))})
"""
PROJECT = """
[project]
name = "bench-unpacked"
version = "1"
entry-points."bench.providers".unpacked = "unpacked:Unpacked"
"""


@pytest.mark.network
@pytest.mark.slow
def test_a_third_party_provider_is_installed_and_searched(cli, scenario, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/unpacked.py").write_text(THIRD_PARTY)
    (tmp_path / "package/pyproject.toml").write_text(PROJECT)
    install = [
        find_uv_bin(),
        "pip",
        "install",
        "--python",
        sys.executable,
        "--target",
        tmp_path / "site",
        tmp_path / "package",
    ]
    subprocess.run(install, check=True, capture_output=True)
    said = cli("run", scenario(), "--provider", "unpacked", "--json", env={"PYTHONPATH": str(tmp_path / "site")})
    assert said.json["providers"]["unpacked"]["status"] == "measured"
    assert bench.load(said.json["run_dir"]).trials["unpacked.prepacking"].tolist()[1:] == [True, False]


@pytest.mark.skipif(
    "CUDAExecutionProvider" not in ort.get_available_providers() or MACHINE.nvidia.gpus != (),
    reason="needs the GPU wheel and no GPU",
)
def test_a_provider_that_is_compiled_in_but_cannot_start_is_unavailable(cli, scenario):
    """By another name, so that the hardware check does not rule it out first."""
    path = scenario(providers={"mine": {"name": "CUDAExecutionProvider"}}, search={"provider": "mine"})
    said = cli("run", path, "--json")
    assert said.code == 3
    assert "did not start" in said.json["error"]["message"]


@pytest.mark.gpu
@pytest.mark.network
@pytest.mark.parametrize("io", ["host", "device"])
@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in ("cuda", "tensorrt", "directml")])
@pytest.mark.race
def test_an_accelerator_really_computes(name, io, scenario, tmp_path):
    run = bench.run(scenario(model=models.CONVNET, io=io, budget="60s", search={"provider": name}), out=tmp_path)
    assert run.record.providers[name].status == "measured"
    finalist = run.result.finalists[0]
    assert finalist.placement.share(PROVIDERS[name].ort_name) > 0.5
    assert not finalist.unmet
    assert name == "directml" or finalist.metrics.peak_device_memory_mb.value > 0


def test_a_provider_may_take_far_longer_to_start_than_the_cpu(set_up, scenario):
    setup = set_up(scenario())
    elsewhere = setup.baseline.plan.with_session(providers=(ProviderEntry(name="TensorrtExecutionProvider"),))
    limits = [
        setup.tuner.executor.launch(replace(setup.baseline, plan=plan))._timing
        for plan in (setup.baseline.plan, elsewhere)
    ]
    assert limits[0].load_timeout_s <= 60 < 600 < limits[1].load_timeout_s
