"""NVIDIA GPUs through CUDA and cuDNN."""

from collections.abc import Collection

from packaging.version import Version

from bench.core.config import Config, Option, Value
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.plan import CPU_PROVIDER, Call, Device, ProviderEntry, Session
from bench.core.provider import Choices, Context, Provider, Stack

# The newest wheel for each major version of CUDA. The extras bring NVIDIA's libraries from pip.
WHEELS = {13: "onnxruntime-gpu[cuda,cudnn]==1.32.0", 12: "onnxruntime-gpu[cuda,cudnn]==1.26.0"}
OLDEST_FOR_CUDA_13 = (7, 5)
FIRST_WITH_TF32 = (8, 0)


class NvidiaProvider(Provider):
    """What CUDA and TensorRT share."""

    def ruled_out(self, machine: Machine) -> str | None:
        nvidia = machine.nvidia
        if machine.os not in ("linux", "windows"):
            return f"It needs Linux or Windows, and this is {machine.os}."
        if not nvidia.gpus:
            return (
                f"No NVIDIA GPU was found ({nvidia.problem}). "
                "If there is one, install its driver; a container also needs `--gpus all`."
            )
        if nvidia.cuda_major < min(WHEELS):
            return f"The NVIDIA driver {nvidia.driver} is too old for CUDA 12. Install driver 525 or later."
        return None

    def cuda_major(self, machine: Machine) -> int:
        recent = all(gpu.compute_capability >= OLDEST_FOR_CUDA_13 for gpu in machine.nvidia.gpus)
        return 13 if machine.nvidia.cuda_major >= 13 and recent else 12

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return (WHEELS[self.cuda_major(machine)],)

    def remedy(self, error: str, machine: Machine) -> str:
        install = "pip install " + " ".join(f"'{requirement}'" for requirement in self.requirements(machine))
        if "driver version is insufficient" in error:
            return f"The NVIDIA driver {machine.nvidia.driver} is too old for this wheel. Upgrade it, or use: {install}"
        if "out of memory" in error.lower():
            return "The GPU's memory is full. Stop what `nvidia-smi` lists."
        for mark, library in (("nvinfer", "TensorRT 10"), ("cudnn", "cuDNN 9"), ("cublas", "CUDA"), ("cudart", "CUDA")):
            if f"lib{mark}" in error or f'"{mark}' in error:
                return f"{library} is missing. Leave out --runtime so that bench installs it, or run: {install}"
        return "Check that `nvidia-smi` shows the GPU."

    def device_choices(self, context: Context) -> list[Value]:
        """One GPU of each model."""
        first = {gpu.name: gpu.index for gpu in reversed(context.machine.nvidia.gpus)}
        return [*sorted(first.values())]

    def can_capture(self, context: Context) -> bool:
        """A captured graph has one shape, one set of buffers and one caller."""
        workload = context.workload
        one_input = len({*workload.feeds, *workload.accuracy_feeds}) == 1 or workload.io == "host"
        one_shape = all(smallest == largest for smallest, largest in workload.bounds.values())
        plain = context.tensor_outputs and not context.control_flow and not workload.load.concurrent
        return one_input and one_shape and plain

    def conflict(self, config: Config, context: Context) -> str | None:
        index, gpus = int(config[f"{self.name}.device_id"]), context.machine.nvidia.gpus
        if index >= len(gpus):
            return f"there is no GPU {index}: this machine shows {len(gpus)}"
        if config[f"{self.name}.cuda_graph"] and not self.can_capture(context):
            return "a CUDA graph needs one shape, one caller, tensor outputs and no If or Loop"
        if (context.workload.io == "device" or config.get(f"{self.name}.io_binding")) and not context.tensor_outputs:
            return "I/O binding needs every output to be a numeric tensor"
        return None

    def call(self, config: Config, context: Context) -> Call:
        on_device, capture = context.workload.io == "device", bool(config[f"{self.name}.cuda_graph"])
        return Call(
            io_binding=on_device or capture or bool(config.get(f"{self.name}.io_binding")),
            device_type="cuda",
            device_id=int(config[f"{self.name}.device_id"]),
            tensors_on_device=on_device,
            graph_capture=capture,
        )

    def device(self, config: Config, context: Context) -> Device:
        gpu = context.machine.nvidia.gpus[int(config[f"{self.name}.device_id"])]
        return Device(kind="accelerator", name=f"{gpu.name} ({gpu.index})", nvml_uuid=gpu.uuid)

    def environment(self, config: Config, context: Context) -> dict[str, str]:
        # CUDA's own order is fastest first, and NVML's is this one.
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def cuda_entry(self, options: dict[str, Value], context: Context) -> ProviderEntry:
        if Version(context.runtime.version) < Version("1.18"):  # It throws on an option that it does not know.
            options = {name: value for name, value in options.items() if name != "use_tf32"}
        return ProviderEntry(name=Cuda.ort_name, options=options)


class Cuda(NvidiaProvider):
    name = "cuda"
    ort_name = "CUDAExecutionProvider"
    own_options = (
        Option("cuda.device_id", 0, "The GPU, in PCI order."),
        Option("cuda.cuda_graph", False, "Capture the launches once, and replay them."),
        Option("cuda.use_tf32", False, "TF32 arithmetic. ORT's own default is on.", lossy=(True,)),
        Option("cuda.prefer_nhwc", False, "Run convolutions with channels last."),
        Option(
            "cuda.cudnn_conv_algo_search",
            "EXHAUSTIVE",
            "How cuDNN picks a convolution algorithm.",
            allowed=("EXHAUSTIVE", "HEURISTIC", "DEFAULT"),
            helps=(Metric.STARTUP,),
        ),
        Option("cuda.io_binding", False, "Call with I/O binding.", when=lambda config: not config["cuda.cuda_graph"]),
        Option(
            "cuda.arena_extend_strategy",
            "kNextPowerOfTwo",
            "How the device memory arena grows.",
            allowed=("kNextPowerOfTwo", "kSameAsRequested"),
            helps=(Metric.MEMORY,),
        ),
    )

    def choices(self, context: Context) -> Choices:
        has_tf32 = any(gpu.compute_capability >= FIRST_WITH_TF32 for gpu in context.machine.nvidia.gpus)
        return {
            "cuda.device_id": self.device_choices(context),
            "cuda.cuda_graph": (self.can_capture(context),),
            "precision": ("fp16",),
            "rewrite": ("fused",) if context.is_transformer else (),
            "cuda.use_tf32": (has_tf32,),
            "cuda.prefer_nhwc": (context.has_convolutions and Version(context.runtime.version) >= Version("1.20"),),
            "cuda.cudnn_conv_algo_search": ("HEURISTIC",) if context.has_convolutions else (),
            "cuda.io_binding": (context.tensor_outputs,),
            "cuda.arena_extend_strategy": ("kSameAsRequested",),
            "graph_optimization": ("extended",),
        }

    def exports_to(self, stack: Stack, options: Collection[str]) -> bool:
        """Node passes on only the device. TF32 is then turned off through the environment."""
        return stack is not Stack.NODE or set(options) <= {"device_id", "use_tf32"}

    def session(self, config: Config, context: Context) -> Session:
        options: dict[str, Value] = {"device_id": config["cuda.device_id"], "use_tf32": int(config["cuda.use_tf32"])}
        for name in ("cudnn_conv_algo_search", "arena_extend_strategy"):
            if config[f"cuda.{name}"] != self.options[f"cuda.{name}"].default:
                options[name] = config[f"cuda.{name}"]
        if config["cuda.prefer_nhwc"]:
            options["prefer_nhwc"] = 1
        if config["cuda.cuda_graph"]:
            options["enable_cuda_graph"] = 1
        return Session(
            providers=(self.cuda_entry(options, context), ProviderEntry(name=CPU_PROVIDER)), preload_cuda=True
        )

    def environment(self, config: Config, context: Context) -> dict[str, str]:
        # This also holds where ORT is too old for `use_tf32`.
        return super().environment(config, context) | ({} if config["cuda.use_tf32"] else {"NVIDIA_TF32_OVERRIDE": "0"})
