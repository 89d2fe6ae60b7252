"""What a deployment asks its package manager for."""

import pytest

from bench.core.plan import ProviderEntry
from bench.core.provider import Stack
from bench.deploy.packages import package_for, requirements
from tests.deploy.exporting import export_of
from tests.machines import RUNTIME
from tests.providers.test_options import plan_of

WITH_CUDA = ("onnxruntime-gpu[cuda,cudnn]==1.32.0",)
GPU_WHEEL = RUNTIME.replace(distribution="onnxruntime-gpu", requirements=WITH_CUDA, plugins=("a-plugin==1",))


@pytest.mark.parametrize(
    ("distribution", "version", "needed"),
    [
        ("onnxruntime-gpu", "1.32.0", ("onnxruntime==1.32.0",)),
        ("onnxruntime-gpu", "1.20.2", ("onnxruntime==1.20.1",)),
        ("onnxruntime-gpu", "1.18.1", ("onnxruntime==1.18.1", "numpy<2")),
        ("onnxruntime-directml", "1.24.4", ("onnxruntime==1.24.4",)),
        ("onnxruntime-openvino", "1.24.1", ("onnxruntime==1.24.1",)),
    ],
)
def test_a_cpu_plan_needs_only_the_cpu_wheel(distribution, version, needed):
    runtime = GPU_WHEEL.replace(distribution=distribution, version=version)
    assert requirements(plan_of("cpu", runtime=runtime)) == needed


def test_a_build_of_the_users_own_is_kept():
    own = RUNTIME.replace(distribution="onnxruntime-inhouse")
    assert requirements(plan_of("cpu", runtime=own)) == ("onnxruntime-inhouse==1.32.0",)


def test_one_model_on_a_gpu_or_a_plugin_keeps_its_wheels():
    on_cpu, on_gpu = (plan_of(name, runtime=GPU_WHEEL) for name in ("cpu", "cuda"))
    assert requirements(on_gpu.replace(sessions={"a": on_cpu.leading, "b": on_gpu.leading})) == WITH_CUDA
    plugged = plan_of("cpu", runtime=RUNTIME.replace(plugins=("a-plugin==1",)))
    plugged = plugged.with_session(providers=(ProviderEntry(name="Other", module="a_plugin"),))
    assert requirements(plugged) == ("onnxruntime==1.32.0", "a-plugin==1")


@pytest.mark.parametrize(
    ("stack", "provider", "name"),
    [
        ("csharp", "cpu", "Microsoft.ML.OnnxRuntime"),
        ("csharp", "cuda", "Microsoft.ML.OnnxRuntime.Gpu"),
        ("csharp", "directml", "Microsoft.ML.OnnxRuntime.DirectML"),
        ("java", "cpu", "onnxruntime"),
        ("java", "tensorrt", "onnxruntime_gpu"),
    ],
)
def test_the_package_follows_the_provider_and_not_the_wheel(stack, provider, name):
    assert package_for(Stack(stack), plan_of(provider, runtime=GPU_WHEEL)).name == name


@pytest.mark.parametrize(
    ("measured", "versions"),
    [("1.32.0", ">=1.21.0 <=1.32.0"), ("1.33.0.dev20270101", ">=1.21.0 <=1.33.0"), ("1.18.1", ">=1.18.0 <=1.18.1")],
)
def test_node_takes_an_earlier_release_where_npm_lacks_the_measured_one(measured, versions):
    assert package_for(Stack.NODE, plan_of("cpu", runtime=RUNTIME.replace(version=measured))).versions == versions


@pytest.mark.parametrize(("provider", "setting"), [("cpu", "ignore-scripts=true"), ("cuda", "ignore-scripts=false")])
def test_npm_downloads_cuda_only_for_cuda(improved_run, tmp_path, provider, setting):
    folder = export_of(improved_run, tmp_path, "node", provider, {})
    assert (folder / ".npmrc").read_text().splitlines()[-1] == setting
