"""Which package of ONNX Runtime a deployment asks for, in each language's registry."""

from dataclasses import dataclass

from packaging.version import Version

from bench.core.plan import ANDROID_PACKAGE, CPU_PROVIDER, CPU_WHEEL, Plan, Runtime
from bench.core.provider import Stack
from bench.search.stacks import FIRST_NODE_WITH_ENTRIES
from bench.targets.environments import FIRST_FOR_NUMPY_2

# These are the CPU wheel with a provider added, and they share its version numbers.
WIDER_WHEELS = ("onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")
# A release that has no CPU wheel, and the one that it patches.
CPU_RELEASES = {"1.20.2": "1.20.1"}

NVIDIA_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
DIRECTML_PROVIDER = "DmlExecutionProvider"


@dataclass(frozen=True)
class Package:
    name: str
    versions: str
    """A range, as that registry's client reads it."""


def needed_runtime(plan: Plan) -> Runtime:
    """The runtime that was measured, or the CPU wheel of its release where the Plan uses nothing else of it."""
    runtime = plan.launch.runtime
    if plan.provider != CPU_PROVIDER or runtime.distribution not in (CPU_WHEEL, *WIDER_WHEELS):
        return runtime
    version = CPU_RELEASES.get(runtime.version, runtime.version)
    return runtime.replace(distribution=CPU_WHEEL, version=version, requirements=(), plugins=())


def requirements(plan: Plan) -> tuple[str, ...]:
    runtime = needed_runtime(plan)
    if runtime.requirements:
        return runtime.requirements
    needed = [runtime.label]
    if any(entry.module for part in plan.parts.values() for entry in part.session.providers):
        needed += runtime.plugins
    if Version(runtime.version) < FIRST_FOR_NUMPY_2:
        needed.append("numpy<2")
    return tuple(needed)


def package_for(stack: Stack, plan: Plan) -> Package | None:
    """The newest release up to the measured one, since npm, NuGet and Maven trail PyPI and skip some of its releases.

    None for a stack that has no package manager.
    """
    measured = Version(plan.launch.runtime.version)
    newest = measured.base_version
    oldest = min(FIRST_NODE_WITH_ENTRIES, Version(f"{measured.major}.{measured.minor}.0"))
    if plan.launch.runtime.is_javascript:
        return Package(plan.launch.runtime.distribution, newest)
    if stack is Stack.NODE:
        return Package("onnxruntime-node", f">={oldest} <={newest}")
    if stack is Stack.JAVA and plan.launch.runtime.is_for_android:
        return Package(ANDROID_PACKAGE, newest)
    if stack is Stack.JAVA:
        return Package("onnxruntime_gpu" if needs_cuda(plan) else "onnxruntime", f"[{oldest},{newest}]")
    if stack is Stack.CSHARP:
        # NuGet takes the lowest version of a range, unless its lower end floats.
        return Package(_nuget_name(plan), f"[*,{newest}]")
    return None


def needs_cuda(plan: Plan) -> bool:
    return any(part.provider in NVIDIA_PROVIDERS for part in plan.parts.values())


def _nuget_name(plan: Plan) -> str:
    if needs_cuda(plan):
        return "Microsoft.ML.OnnxRuntime.Gpu"
    if plan.provider == DIRECTML_PROVIDER:
        return "Microsoft.ML.OnnxRuntime.DirectML"
    return "Microsoft.ML.OnnxRuntime"
