"""NVIDIA RTX GPUs through TensorRT-RTX, which builds its engine in seconds and keeps the model's types."""

from collections.abc import Mapping

from bench.core.config import Config, Option, Value
from bench.core.machine import Gpu, Machine
from bench.core.passing import PassingProvider, ort_option, ort_switch
from bench.core.plan import CACHE_DIR, ProviderEntry
from bench.core.provider import Choices, Context
from bench.core.variant import COMPILED, COMPILED_FORMAT

from .cuda import Cuda
from .tensorrt import shape_profiles


def _is_supported(gpu: Gpu) -> bool:
    """Whether the plug-in takes this GPU. TensorRT-RTX itself also runs on Turing, but the plug-in refuses that."""
    return gpu.compute_capability in ((8, 6), (8, 9)) or gpu.compute_capability >= (12, 0)


class TensorRTRtx(PassingProvider):
    name = "tensorrt_rtx"
    ort_name = "NvTensorRTRTXExecutionProvider"
    plugin = ("onnxruntime-ep-nv-tensorrt-rtx", "onnxruntime_ep_nv_tensorrt_rtx")
    device_type = "cuda"
    own_options = (
        COMPILED_FORMAT,
        Option("tensorrt_rtx.device_index", 0, "The GPU, in ORT's order."),
        Option("tensorrt_rtx.tf32", False, "Allow TF32 arithmetic, as a baseline does.", lossy=(True,)),
        ort_switch("tensorrt_rtx.enable_cuda_graph", "1 captures a CUDA graph, and replays it."),
        ort_option("tensorrt_rtx.nv_max_workspace_size", "Scratch memory, in bytes."),
        ort_option("tensorrt_rtx.nv_max_shared_mem_size", "Shared memory for one kernel, in bytes."),
    )

    def ruled_out(self, machine: Machine) -> str | None:
        if reason := Cuda().ruled_out(machine):
            return reason
        if any(map(_is_supported, machine.nvidia.gpus)):
            return None
        gpu = machine.nvidia.gpus[0]
        found = f"the {gpu.name} has {'.'.join(map(str, gpu.compute_capability))}"
        return f"It needs compute capability 8.6, 8.9, or 12.0 and later (RTX 30 and later), and {found}. Use cuda."

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return "onnxruntime==1.32.0", f"onnxruntime-ep-nv-tensorrt-rtx-cu{Cuda().cuda_major(machine)}==0.5.0"

    def remedy(self, error: str, machine: Machine) -> str:
        return "Check that `nvidia-smi` shows the GPU, and update its driver."

    def ort_defaults(self, settings: Mapping[str, Value]) -> Config:
        return {"tensorrt_rtx.tf32": True}

    def choices(self, context: Context) -> Choices:
        return {
            **self.device_choices(context),
            "precision": ("fp16",),
            "tensorrt_rtx.enable_cuda_graph": ("1",) if context.can_capture else (),
            "format": (COMPILED,),
        }

    def entry(self, config: Config, context: Context) -> ProviderEntry:
        entry = super().entry(config, context)
        # It captures a graph unless told not to, which is safe only on fixed buffers.
        usual = {"enable_cuda_graph": "0", **shape_profiles(context.workload, "nv")}
        if config["format"] != COMPILED:
            usual["nv_runtime_cache_path"] = CACHE_DIR
        return entry.replace(options=usual | entry.options)

    def environment(self, config: Config, context: Context) -> dict[str, str]:
        return {} if config["tensorrt_rtx.tf32"] else {"NVIDIA_TF32_OVERRIDE": "0"}
