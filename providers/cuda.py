"""NVIDIA GPUs through CUDA and cuDNN."""

from collections.abc import Collection, Mapping, Sequence

from packaging.version import Version

from bench.core.config import Config, Option, Value
from bench.core.machine import Machine
from bench.core.metric import START_TIMES, Metric
from bench.core.passing import TRUE
from bench.core.plan import CPU_PROVIDER, Call, Device, ProviderEntry, Session
from bench.core.provider import Choices, Context, ProgramOptions, Provider, Stack

# The newest wheel for each major version of CUDA. The extras bring NVIDIA's libraries from pip.
WHEELS = {13: "onnxruntime-gpu[cuda,cudnn]==1.32.0", 12: "onnxruntime-gpu[cuda,cudnn]==1.26.0"}
# CUDA 13, cuDNN 9.11 and TensorRT 10.5 dropped all GPUs before it.
TURING, LAST_CUDNN_FOR_VOLTA = (7, 5), "nvidia-cudnn-cu12<9.11"
FIRST_WITH_TF32 = (8, 0)

# On or off, with ORT's defaults. Each goes by ORT's own name.
SWITCHES = {
    "prefer_nhwc": (False, "Run convolutions in NHWC."),
    "cudnn_conv_use_max_workspace": (True, "Let cuDNN use as much workspace as its fastest algorithm needs."),
    "cudnn_conv1d_pad_to_nc1d": (False, "Pass a 1-D convolution to cuDNN with a height of 1, and not a width."),
    "fuse_conv_bias": (False, "Let cuDNN fuse a convolution with its bias."),
    "tunable_op_enable": (False, "Time each tunable operator's kernels in the first call, and keep the fastest."),
    "do_copy_in_default_stream": (True, "Copy on the compute stream."),
    "use_ep_level_unified_stream": (False, "One stream for all callers."),
}

# The others that one option stands for, by ORT's name.
RENAMED = {
    **{name: name for name in ("device_id", "use_tf32", "cudnn_conv_algo_search", "arena_extend_strategy")},
    "enable_cuda_graph": "cuda_graph",
}


def _is_before_turing(machine: Machine) -> bool:
    return any(gpu.compute_capability < TURING for gpu in machine.nvidia.gpus)


class NvidiaProvider(Provider):
    """What CUDA and TensorRT share."""

    device_type = "cuda"

    def ruled_out(self, machine: Machine) -> str | None:
        nvidia = machine.nvidia
        if machine.os not in ("linux", "windows"):
            return f"It needs Linux or Windows, and this is {machine.os}."
        if not nvidia.gpus:
            step = "If there is one, install its driver; a container also needs `--gpus all`."
            return f"No NVIDIA GPU was found ({nvidia.problem}). {step}"
        if nvidia.cuda_major < min(WHEELS):
            return f"The NVIDIA driver {nvidia.driver} is too old for CUDA 12. Install driver 525 or later."
        return None

    def cuda_major(self, machine: Machine) -> int:
        return 13 if machine.nvidia.cuda_major >= 13 and not _is_before_turing(machine) else 12

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        wheel = WHEELS[self.cuda_major(machine)]
        return (wheel, LAST_CUDNN_FOR_VOLTA) if _is_before_turing(machine) else (wheel,)

    def remedy(self, error: str, machine: Machine) -> str:
        install = "pip install " + " ".join(f"'{requirement}'" for requirement in self.requirements(machine))
        if "driver version is insufficient" in error:
            return f"The NVIDIA driver {machine.nvidia.driver} is too old for this wheel. Upgrade it, or use: {install}"
        if "out of memory" in error.lower():
            return "The GPU's memory is full. Stop the processes that `nvidia-smi` lists."
        for mark, library in (("nvinfer", "TensorRT 10"), ("cudnn", "cuDNN 9"), ("cublas", "CUDA"), ("cudart", "CUDA")):
            if f"lib{mark}" in error or f'"{mark}' in error:
                return f"{library} is missing. Leave out --runtime so that bench installs it, or run: {install}"
        return "Check that `nvidia-smi` shows the GPU."

    def device_choices(self, context: Context) -> list[Value]:
        """Offer one GPU of each model."""
        first = {gpu.name: gpu.index for gpu in reversed(context.machine.nvidia.gpus)}
        return [*sorted(first.values())]

    def conflict(self, config: Config, context: Context) -> str | None:
        index, gpus = int(config[f"{self.name}.device_id"]), context.machine.nvidia.gpus
        if index >= len(gpus):
            return f"there is no GPU {index}: this machine shows {len(gpus)}"
        if config[f"{self.name}.cuda_graph"] and not context.can_capture:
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
            # The call waits for its own stream. To synchronize would wait for every other caller's too.
            waits_by="call",
        )

    def device(self, config: Config, context: Context) -> Device:
        gpu = context.machine.nvidia.gpus[int(config[f"{self.name}.device_id"])]
        return Device(kind="accelerator", name=f"{gpu.name} ({gpu.index})", nvml_uuid=gpu.uuid)

    def environment(self, config: Config, context: Context) -> dict[str, str]:
        # CUDA's own order is fastest first, and NVML's is this one.
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def read_renamed(self, found: ProgramOptions, names: Mapping[str, str]) -> None:
        """Move those of its `others` that an option stands for to its `settings`. `names` are by ORT's."""
        for key in [key for key in found.others if key in names]:
            option, value = self.options[f"{self.name}.{names[key]}"], found.others.pop(key)
            try:
                found.settings[option.name] = option.parse(value)
            except ValueError:
                raise ValueError(f"{key}={value}") from None

    def cuda_entry(self, options: dict[str, Value], context: Context) -> ProviderEntry:
        if Version(context.runtime.version) < Version("1.18"):  # It throws on an option that it does not know.
            options = {name: value for name, value in options.items() if name != "use_tf32"}
        return ProviderEntry(name=Cuda.ort_name, options=options)


class Cuda(NvidiaProvider):
    name = "cuda"
    ort_name = "CUDAExecutionProvider"
    own_options = (
        Option("cuda.device_id", 0, "The GPU, in PCI order."),
        Option("cuda.cuda_graph", False, "Capture a CUDA graph, and replay it."),
        Option("cuda.use_tf32", False, "TF32 arithmetic. In a baseline it is on, as in ORT.", lossy=(True,)),
        *(Option(f"cuda.{name}", default, words) for name, (default, words) in SWITCHES.items()),
        Option("cuda.memory_limit_mb", 0, "A cap on the arena of device memory. 0 is none."),
        Option(
            "cuda.cudnn_conv_algo_search",
            "EXHAUSTIVE",
            "How cuDNN picks a convolution algorithm.",
            allowed=("EXHAUSTIVE", "HEURISTIC", "DEFAULT"),
            helps=START_TIMES,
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

    def ort_defaults(self, settings: Mapping[str, Value]) -> Config:
        return {"cuda.use_tf32": True}

    def read_options(self, given: Mapping[str, str], behind: Sequence[str]) -> ProgramOptions:
        found = super().read_options(given, behind)
        switches = {name: name for name in SWITCHES}
        # bench's option also turns the tuning on. Without that, a program uses only results that it loads itself.
        if given.get("tunable_op_tuning_enable") not in TRUE:
            del switches["tunable_op_enable"]
        self.read_renamed(found, RENAMED | switches)
        return found

    def choices(self, context: Context) -> Choices:
        has_tf32 = any(gpu.compute_capability >= FIRST_WITH_TF32 for gpu in context.machine.nvidia.gpus)
        tunes_convolutions = context.has_convolutions and Version(context.runtime.version) >= Version("1.20")
        limits_workspace = context.has_convolutions and Metric.MEMORY in context.wanted
        return {
            "cuda.device_id": self.device_choices(context),
            "cuda.cuda_graph": (context.can_capture,),
            "precision": ("fp16",),
            "rewrite": ("fused",) if context.is_transformer else (),
            "cuda.use_tf32": (has_tf32,),
            "cuda.prefer_nhwc": (tunes_convolutions,),
            "cuda.cudnn_conv_algo_search": ("HEURISTIC",) if context.has_convolutions else (),
            "cuda.cudnn_conv_use_max_workspace": (False,) if limits_workspace else (),
            "cuda.tunable_op_enable": (bool({"MatMul", "Gemm"} & context.operators),),
            "cuda.fuse_conv_bias": (tunes_convolutions,),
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
        options |= {name: int(not usual) for name, (usual, _) in SWITCHES.items() if config[f"cuda.{name}"] != usual}
        if config["cuda.tunable_op_enable"]:
            options["tunable_op_tuning_enable"] = 1
        if config["cuda.memory_limit_mb"]:
            options["gpu_mem_limit"] = int(config["cuda.memory_limit_mb"]) * 10**6
        if config["cuda.cuda_graph"]:
            options["enable_cuda_graph"] = 1
        entries = self.cuda_entry(options, context), ProviderEntry(name=CPU_PROVIDER)
        return Session(providers=entries, preload_cuda=True)

    def environment(self, config: Config, context: Context) -> dict[str, str]:
        # This also holds where ORT is too old for `use_tf32`.
        return super().environment(config, context) | ({} if config["cuda.use_tf32"] else {"NVIDIA_TF32_OVERRIDE": "0"})
