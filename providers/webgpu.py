"""Any vendor's GPU, through Vulkan, Direct3D 12 or Metal."""

from bench.core.config import Config, Option
from bench.core.machine import Machine
from bench.core.passing import PassingProvider, ort_option, ort_switch
from bench.core.plan import Call, Device
from bench.core.provider import Choices, Context

CACHE_MODES = "disabled, lazyRelease, simple or bucket"


class WebGpu(PassingProvider):
    name = "webgpu"
    ort_name = "WebGpuExecutionProvider"
    device_type = "webgpu"
    plugin = ("onnxruntime-ep-webgpu", "onnxruntime_ep_webgpu")
    own_options = (
        Option("webgpu.device_index", 0, "The GPU, in ORT's order."),
        ort_switch("webgpu.enableGraphCapture", "1 records the commands once, and replays them."),
        ort_option("webgpu.preferredLayout", "NHWC or NCHW."),
        ort_switch("webgpu.enableInt64", "1 keeps more int64 nodes on the GPU, computed in 32 bits."),
        ort_option("webgpu.validationMode", "disabled, wgpuOnly, basic or full."),
        ort_option("webgpu.powerPreference", "high-performance or low-power."),
        ort_option("webgpu.storageBufferCacheMode", f"How buffers are reused: {CACHE_MODES}."),
        ort_option("webgpu.maxNumPendingDispatches", "How many kernels are sent to the GPU at once."),
    )

    def ruled_out(self, machine: Machine) -> str | None:
        has_gpu = machine.nvidia.gpus or set(machine.accelerators) - {"qualcomm"}
        if machine.os == "linux" and not (has_gpu or machine.allows_software_gpu):
            return "No GPU was found. A container needs /dev/dri, or `--gpus all`."
        return None

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return "onnxruntime==1.32.0", "onnxruntime-ep-webgpu==0.4.0"

    def remedy(self, error: str, machine: Machine) -> str:
        if machine.os == "linux":
            return "It needs the Vulkan loader (libvulkan1) and the GPU's Vulkan driver. Check with `vulkaninfo`."
        return "It needs a GPU with Direct3D 12 or Metal. Update its driver."

    def choices(self, context: Context) -> Choices:
        return {
            **self.device_choices(context),
            "webgpu.enableGraphCapture": ("1",) if context.can_capture else (),
            "precision": ("fp16",),
            "rewrite": ("fused",) if context.is_transformer else (),
            "webgpu.preferredLayout": ("NCHW",) if context.has_convolutions else (),
            "webgpu.maxNumPendingDispatches": ("64",),
            "webgpu.validationMode": ("disabled",),
            "graph_optimization": ("basic",),
        }

    def call(self, config: Config, context: Context) -> Call:
        # Its sessions share one queue, and calls must not overlap.
        return super().call(config, context).replace(one_at_a_time=context.workload.load.concurrent)

    def device(self, config: Config, context: Context) -> Device:
        device = super().device(config, context)
        is_software = device.name.startswith("webgpu: CPU")
        return device.replace(name="webgpu: software adapter", is_software=True) if is_software else device
