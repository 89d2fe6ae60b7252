"""The accelerator path, for real. `make test-webgpu` runs it on a software adapter."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import bench
from bench.core.failure import WorkerFailure
from bench.core.progress import Progress
from bench.targets.runtimes import open_environment
from tests import models
from tests.conftest import DEFAULTS, baseline_of
from tests.providers.test_real import MACHINE, PROVIDERS, needs

pytestmark = [needs("webgpu"), pytest.mark.network, pytest.mark.slow, pytest.mark.gpu]
NAME, ON_GPU = "WebGpuExecutionProvider", {"provider": "webgpu"}
CAPTURED = ON_GPU | {"webgpu.enableGraphCapture": 1}


@pytest.fixture(scope="module")
def runtime():
    return open_environment(PROVIDERS["webgpu"].requirements(MACHINE), False, Progress())


@pytest.fixture
def named(runtime):
    """The same plug-in, as a provider that a scenario names."""
    code = "import onnxruntime_ep_webgpu as plugin; print(plugin.get_library_path())"
    return {"name": NAME, "library": subprocess.check_output([runtime.python, "-c", code], text=True).strip()}


def codes(answer):
    return {warning["code"] for warning in answer["warnings"]}


@pytest.mark.parametrize("settings", [ON_GPU, CAPTURED], ids=["plain", "captured"])
@pytest.mark.parametrize("io", ["host", "device"])
def test_it_runs_deploys_and_verifies(cli, scenario, runtime, tmp_path, settings, io):
    path = scenario(io=io, baseline=settings)
    answer = cli("measure", path, "--provider", "webgpu", "--out", "out", "--json").json
    run = bench.load(answer["run_dir"])
    assert run.best.placement.share(NAME) == 1
    assert run.best.plan.call.tensors_on_device == (io == "device")
    assert run.best.plan.call.graph_capture == (settings is CAPTURED)
    assert ("software_adapter" in codes(answer)) == run.best.plan.launch.device.is_software

    deploy = run.run_dir / "deploy"
    assert "onnxruntime-ep-webgpu==" in (deploy / "requirements.txt").read_text()
    code = f"""
import json, numpy as np, session
made = session.create_session()
run = session.runner(made) if hasattr(session, "runner") else lambda feed: made.run(None, feed)
feed = {{"x": np.ones((32, 128), np.float32)}}
feed = session.ort.OrtValue.ortvalue_from_numpy(feed["x"], "webgpu", 0) if {io == "device"} else feed["x"]
outputs = [run({{"x": feed}})[0] for _ in range(3)]
print(json.dumps((outputs[-1].numpy() if {io == "device"} else outputs[-1]).tolist()))"""
    got = json.loads(subprocess.check_output([runtime.python, "-c", code], cwd=deploy))
    on_cpu = ort.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    assert np.allclose(got, on_cpu.run(None, {"x": np.ones((32, 128), np.float32)})[0], atol=1e-4)
    if settings is CAPTURED:
        assert cli("verify", deploy, "--json").code == 0


def test_a_captured_graph_gives_each_sample_its_own_outputs(cli, scenario, tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(4):
        np.savez(tmp_path / f"data/{number}.npz", x=np.random.default_rng(number).normal(size=(32, 128)))
    assert cli("measure", scenario(data="data", baseline=CAPTURED), "--provider", "webgpu").code == 0


def test_a_call_that_does_not_wait_gives_no_time(scenario, set_up, tmp_path):
    model = models.matmuls(tmp_path / "heavy.onnx", layers=4, width=512, rows=64)
    setup = set_up(scenario(model=model, io="device", baseline=CAPTURED, search=ON_GPU))
    waiting = baseline_of(setup)
    early = replace(waiting, plan=waiting.plan.with_call(waits_by="synchronize"))
    with setup.tuner.executor.started(waiting) as replicas:
        replicas.read_back()
    with pytest.raises(WorkerFailure, match="still to do"), setup.tuner.executor.started(early) as replicas:
        replicas.read_back()


def test_a_search_races_it_against_the_cpu_and_counts_what_falls_back(cli, scenario, tmp_path):
    nodes = [models.node("Relu", ["x"], ["a"]), models.node("Binarizer", ["a"], ["b"], domain="ai.onnx.ml")]
    nodes.append(models.node("Sigmoid", ["b"], ["y"]))
    model = models.save(tmp_path / "m.onnx", nodes, [models.tensor("x", [64])], [models.tensor("y", [64])])
    path = scenario(model=model, budget="3s", search=DEFAULTS | {"provider": ["cpu", "webgpu"]})
    run = bench.load(cli("run", path, "--json").json["run_dir"])
    placement = next(trial.placement for trial in run.trial_records if trial.config["provider"] == "webgpu")
    assert (placement.nodes[NAME], placement.fallback_operators) == (2, {"Binarizer": 1})
    assert run.best.config["provider"] == "cpu"


def test_a_named_plugin_keeps_tensors_on_its_device_and_a_misspelt_option_is_noticed(cli, scenario, named):
    settings = {"provider": "mine", "mine.preferedLayout": "NCHW", "mine.validationMode": "basic"}
    path = scenario(providers={"mine": named}, io="device", baseline=settings)
    answer = cli("measure", path, "--provider", "mine", "--allow-code", "--out", "out", "--json").json
    unknown = [warning["message"] for warning in answer["warnings"] if warning["code"] == "unknown_provider_option"]
    assert ["preferedLayout" in message for message in unknown] == [True]
    assert bench.load(Path(answer["run_dir"])).best.plan.call.tensors_on_device


def test_a_device_that_is_not_there_is_refused(cli, scenario, named):
    path = scenario(providers={"mine": named | {"device_index": 9}}, baseline={"provider": "mine"})
    said = cli("measure", path, "--provider", "mine", "--allow-code")
    assert (said.code, "has no device 9" in " ".join(said.err.split())) == (3, True)
    said = cli("measure", scenario(), "--provider", "webgpu", "--set", "webgpu.device_index=9")
    assert (said.code, "there is no device 9" in " ".join(said.err.split())) == (2, True)
