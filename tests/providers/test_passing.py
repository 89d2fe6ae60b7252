"""Providers whose options keep ORT's names. Scenarios that gave them by name mean what they did."""

import pytest

from bench.core.progress import Progress
from bench.core.provider import complete
from bench.core.result import ProviderStatus
from bench.deploy.trust import beyond_tuning
from bench.report.words import not_measured
from bench.scenario.flags import Flags
from bench.scenario.providers import Registry
from bench.search.availability import Availability, Prober
from bench.search.job_spec import read_job
from bench.search.planner import Planner
from bench.worker.readback import unknown_keys
from tests.machines import GPU, NVIDIA, RUNTIME, context, machine
from tests.search.test_space import MODEL, space_of


def plan_of(path, **facts):
    requested = read_job(path, Flags(), Progress()).requested
    return Planner(requested.baseline_provider, context(**facts), MODEL).plan(requested.baseline)


def test_known_unknown_and_lossy_options_are_passed_on_with_no_accuracy(scenario):
    options = {"MLComputeUnits": "ALL", "ModelFormat": "NeuralNetwork", "Newer": "1"}
    baseline = {"provider": "CoreMLExecutionProvider"} | {f"coreml.{key}": value for key, value in options.items()}
    search = {"provider": "CoreMLExecutionProvider", "coreml.AllowLowPrecisionAccumulationOnGPU": [0, 1]}
    plan = plan_of(scenario(baseline=baseline, search=search))
    assert (plan.session.providers[0].options, plan.lossy) == (options, False)
    assert plan_of(scenario(baseline=baseline, accuracy={"min_cosine": 0.9})).lossy


@pytest.mark.parametrize(
    "name", ["coreml.EnableOnSubgraphs", "coreml.AllowLowPrecisionAccumulationOnGPU", "webgpu.enableInt64"]
)
@pytest.mark.parametrize(("typed", "passed"), [(True, "1"), (False, "0"), (1, "1")])
def test_a_switch_reaches_its_provider_as_1_or_0(scenario, name, typed, passed):
    provider, key = name.split(".")
    assert plan_of(scenario(baseline={"provider": provider, name: typed})).session.providers[0].options == {key: passed}


@pytest.mark.parametrize(
    ("capability", "fits"),
    [
        ((7, 5), False),
        ((8, 0), False),
        ((8, 6), True),
        ((8, 9), True),
        ((9, 0), False),
        ((12, 0), True),
        ((12, 1), True),
    ],
)
def test_tensorrt_rtx_takes_the_gpus_that_its_plugin_does(capability, fits):
    host = machine(nvidia=NVIDIA.replace(gpus=(GPU.replace(name="RTX Test", compute_capability=capability),)))
    assert (Registry().providers["tensorrt_rtx"].ruled_out(host) is None) == fits


def test_a_key_that_the_compiler_has_split_is_known(tmp_path):
    (tmp_path / "plugin.so").write_bytes(b"\0whole\0..nv_dump_\x48\xb8subgraph\x48\xb8ubgraphs..")
    keys = ["whole", "nv_dump_subgraphs", "nv_dump_subgraphz", "nv_dump"]
    assert unknown_keys(keys, str(tmp_path / "plugin.so")) == ["nv_dump_subgraphz", "nv_dump"]


def test_with_no_options_it_gets_orts_defaults(scenario):
    assert plan_of(scenario(baseline={"provider": "CoreMLExecutionProvider"})).session.providers[0].options == {}


def test_the_name_in_ort_is_still_the_prefix(scenario):
    baseline = {"provider": "NvTensorRTRTXExecutionProvider", "nvtensorrtrtx.nv_max_workspace_size": 5}
    assert plan_of(scenario(baseline=baseline)).session.providers[0].options == {"nv_max_workspace_size": "5"}


def test_the_plugin_is_used_only_where_the_wheel_lacks_the_provider(scenario):
    path, holding = scenario(baseline={"provider": "qnn"}), RUNTIME.replace(providers=("QNNExecutionProvider",))
    modules = [plan_of(path, runtime=runtime).session.providers[0].module for runtime in (RUNTIME, holding)]
    assert modules == ["onnxruntime_qnn", None]


def test_a_mac_races_coreml_in_fp32_first_and_installs_nothing_for_it():
    mac, coreml = machine(os="macos", arch="arm64", can_pin=False), Registry().providers["coreml"]
    assert (coreml.ruled_out(mac), coreml.requirements(mac)) == (None, ())
    assert space_of(mac, provider=coreml).remedies[0] == ("coreml.ModelFormat", "MLProgram")


def test_each_model_of_gpu_is_tried_once():
    webgpu, devices = Registry().providers["webgpu"], ("GPU: Intel", "GPU: Intel", "GPU: AMD")
    assert space_of(provider=webgpu, devices=devices).axes["webgpu.device_index"] == (0, 2)
    plan = Planner(webgpu, context(devices=devices), MODEL).plan(complete(webgpu, {"webgpu.device_index": 2}))
    assert (plan.session.providers[0].device, plan.launch.device.name) == (2, "webgpu: GPU: AMD")


@pytest.mark.parametrize(("allowed", "is_ruled_out"), [(True, False), (False, True)])
def test_a_software_adapter_is_used_only_when_asked_for(allowed, is_ruled_out):
    assert bool(Registry().providers["webgpu"].ruled_out(machine(allows_software_gpu=allowed))) == is_ruled_out


def test_what_cannot_apply_to_a_named_provider_is_said(scenario, set_up, monkeypatch):
    """The probe is faked, since no such provider starts here."""
    setup = set_up(scenario(io="device", objective="memory"))
    monkeypatch.setattr(Prober, "check", lambda *_: Availability(RUNTIME))
    setup.planners.of(Registry().find("CANNExecutionProvider"))
    assert {"io_on_host", "no_device_memory"} <= {notice.code for notice in setup.job.notices.all}


def test_providers_that_the_machine_lacks_share_one_line():
    absent = ProviderStatus(status="unavailable", reason="No GPU.", is_absent=True)
    lines = not_measured({"cuda": absent, "openvino": absent.replace(is_absent=False), "qnn": absent})
    assert [line.partition(":")[0] for line in lines] == ["openvino", "cuda, qnn"]


def test_a_run_folder_cannot_name_a_module_to_import(improved_run):
    best = improved_run.best
    plan = best.plan.with_session(providers=(best.plan.session.providers[0].replace(module="antigravity"),))
    assert beyond_tuning(plan, best.config, improved_run) == "imports antigravity"


@pytest.mark.slow
def test_a_failed_install_of_tensorrt_says_how_to_get_its_libraries(cli, tmp_path):
    said = cli("runtimes", "prepare", "tensorrt", "--from", tmp_path, "--json")
    assert (said.code, "pip wheel" in said.json["error"]["message"]) == (3, True)
