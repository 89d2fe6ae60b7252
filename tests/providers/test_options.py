"""What the GPU providers hand to ORT. No GPU takes part."""

import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import onnxruntime as ort
import pytest

from bench.core.metric import Metric
from bench.core.provider import complete
from bench.core.sample import Sample
from bench.core.workload import Load
from bench.race.metrics import figure_of
from bench.scenario.providers import Registry
from bench.scenario.schema import OtherProvider
from bench.search.planner import Planner
from bench.worker.binding import finisher
from bench_providers.cuda import SWITCHES
from tests.machines import GPU, NVIDIA, RUNTIME, WORKLOAD, context, machine
from tests.search.test_space import MODEL

PROVIDERS = Registry().providers
HOST = machine(nvidia=NVIDIA)


def plan_of(name, settings=None, model=MODEL, on=HOST, **facts):
    provider = PROVIDERS.get(name) or Registry(stack="cpp").providers[name]
    return Planner(provider, context(on, **facts), model).plan(complete(provider, settings or {}))


@pytest.mark.parametrize(
    ("name", "host", "said"),
    [
        ("cuda", machine(), "No NVIDIA GPU"),
        ("cuda", machine(nvidia=NVIDIA.model_copy(update={"cuda_major": 11})), "too old"),
        ("tensorrt", machine(os="macos"), "Linux or Windows"),
        ("directml", HOST, "Windows"),
        ("openvino", machine(arch="aarch64"), "x86-64"),
        ("webgpu", machine(), "No GPU"),
        ("coreml", HOST, "macOS"),
        ("qnn", machine(os="windows"), "Qualcomm"),
        ("migraphx", machine(accelerators=("intel",)), "AMD"),
        ("tensorrt_rtx", machine(nvidia=NVIDIA.replace(gpus=(GPU.replace(compute_capability=(7, 5)),))), "has 7.5"),
    ],
)
def test_hardware_rules_a_provider_out(name, host, said):
    assert said in PROVIDERS[name].ruled_out(host)


def test_an_older_driver_or_gpu_gets_the_cuda_12_wheel():
    volta = NVIDIA.model_copy(update={"gpus": (GPU.model_copy(update={"compute_capability": (7, 0)}),)})
    for nvidia in (volta, NVIDIA.model_copy(update={"cuda_major": 12})):
        assert "cu12" in PROVIDERS["tensorrt"].requirements(machine(nvidia=nvidia))[-1]
    assert "nvidia-cudnn-cu12<9.11" in PROVIDERS["cuda"].requirements(machine(nvidia=volta))
    assert PROVIDERS["cuda"].requirements(HOST)[1:] == ()
    assert "do not run on a Test GPU" in PROVIDERS["tensorrt"].ruled_out(machine(nvidia=volta))


@pytest.mark.parametrize(
    ("error", "said"), [("libcudnn.so.9: cannot open", "cuDNN 9"), ("libnvinfer.so.10", "TensorRT 10")]
)
def test_a_missing_library_is_named_with_its_command(error, said):
    assert f"{said} is missing" in (remedy := PROVIDERS["tensorrt"].remedy(error, HOST))
    assert "pip install" in remedy


def test_tf32_is_a_loss_where_the_baseline_is_on_the_cpu():
    for name in ("cuda", "tensorrt"):
        assert plan_of(name).launch.environment["NVIDIA_TF32_OVERRIDE"] == "0"
    assert plan_of("cuda").session.providers[0].options["use_tf32"] == 0
    assert plan_of("cuda", {"cuda.use_tf32": True}).lossy


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "cuda",
            {
                "cuda.cuda_graph": True,
                **{f"cuda.{name}": not usual for name, (usual, _) in SWITCHES.items()},
                "cuda.memory_limit_mb": 1,
                "cuda.cudnn_conv_algo_search": "HEURISTIC",
                "cuda.arena_extend_strategy": "kSameAsRequested",
            },
        ),
        ("tensorrt", {"tensorrt.precision": "fp16", "tensorrt.cuda_graph": True, "tensorrt.workspace_mb": 1}),
        ("tensorrt", {"tensorrt.precision": "bf16"}),
        ("tensorrt", {"tensorrt.min_subgraph_size": 5, "tensorrt.max_partition_iterations": 5}),
    ],
)
def test_option_names_are_in_orts_own_binaries(name, settings):
    binaries = sorted(Path(ort.__file__).parent.glob(f"capi/*onnxruntime_providers_{name}.*"))
    if not binaries:
        pytest.skip("this ORT wheel has no GPU providers")
    binary = binaries[0].read_bytes()
    assert [key for key in plan_of(name, settings).session.providers[0].options if key.encode() not in binary] == []


def test_a_cuda_graph_needs_one_shape_and_one_caller():
    assert plan_of("cuda", {"cuda.cuda_graph": True}).call.io_binding
    for change in ({"bounds": {"x": ((1, 8), (1, 64))}}, {"load": Load(clients=4)}):
        with pytest.raises(ValueError, match="CUDA graph needs"):
            plan_of("cuda", {"cuda.cuda_graph": True}, workload=WORKLOAD.model_copy(update=change))


def test_io_device_keeps_tensors_there():
    call = plan_of("cuda", workload=WORKLOAD.model_copy(update={"io": "device"})).call
    assert (call.io_binding, call.tensors_on_device, call.device_type) == (True, True, "cuda")


def test_tensorrt_profiles_span_the_shapes_with_cuda_behind():
    session = plan_of("tensorrt", workload=WORKLOAD.model_copy(update={"bounds": {"x": ((1, 4), (2, 64))}})).session
    options = session.providers[0].options
    assert [options[f"trt_profile_{end}_shapes"] for end in ("min", "opt", "max")] == ["x:1x4", "x:1x8", "x:2x64"]
    assert [entry.name[:4] for entry in session.providers] == ["Tens", "CUDA", "CPUE"]


def test_whatever_would_make_an_engine_stale_changes_its_cache():
    plans = [
        plan_of("tensorrt"),
        plan_of("tensorrt", model=replace(MODEL, sha256="1" * 64)),
        plan_of("tensorrt", {"tensorrt.builder_level": 5}),
        plan_of("tensorrt", runtime=RUNTIME.model_copy(update={"version": "1.33.0"})),
        plan_of("tensorrt", on=machine(nvidia=NVIDIA.model_copy(update={"driver": "590"}))),
        plan_of("tensorrt", workload=WORKLOAD.model_copy(update={"bounds": {"x": ((1, 4), (1, 64))}})),
    ]
    assert len({plan.session.cache_dir for plan in plans}) == len(plans)


def test_directml_gets_its_required_options():
    plan = plan_of("directml", {"directml.fixed_dims": True}, on=machine(os="windows"))
    assert plan.session.options == {"enable_mem_pattern": False}
    assert (plan.session.fixed_dims, plan.call.one_at_a_time) == ({"batch": 1}, True)


def test_openvino_is_told_its_precision_and_threads():
    entry = plan_of("openvino", {"intra_threads": 2, "affinity": "cores"}).session.providers[0]
    properties = json.loads(entry.options["load_config"])["CPU"]
    assert (properties["INFERENCE_PRECISION_HINT"], properties["INFERENCE_NUM_THREADS"]) == ("f32", "2")


def test_any_provider_goes_by_its_ort_name_and_options():
    qnn = Registry({"qnn": OtherProvider(name="QNNExecutionProvider")}, ["qnn.backend_type"]).find("qnn")
    entry = Planner(qnn, context(), MODEL).plan(complete(qnn, {"qnn.backend_type": "htp"})).session.providers[0]
    assert (entry.name, entry.options) == ("QNNExecutionProvider", {"backend_type": "htp"})


def test_a_cuda_caller_does_not_wait_for_the_others():
    call = plan_of("cuda", workload=WORKLOAD.replace(io="device")).call
    binding = Mock()
    assert finisher(binding, call.model_dump())() is binding.get_outputs.return_value
    assert not binding.synchronize_outputs.called


def test_openvino_loads_its_libraries_on_windows_for_the_npu_too():
    plan = plan_of(
        "openvino", {"openvino.device": "NPU", "openvino.precision": "f16"}, on=machine(os="windows"), devices=("NPU",)
    )
    assert plan.session.preload_modules == ("openvino",)


def test_peak_memory_counts_the_device_too():
    sample = Sample(None, peak_memory_mb=300, peak_device_memory_mb=900)
    assert figure_of(Metric.MEMORY, sample, []) == 1200
