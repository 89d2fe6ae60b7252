"""NVIDIA's TensorRT, with CUDA behind it for the nodes that it does not take."""

from collections.abc import Collection, Mapping, Sequence

from bench.core.config import Config, Option, Value
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.passing import TRUE
from bench.core.plan import CACHE_DIR, CPU_PROVIDER, ProviderEntry, Session
from bench.core.provider import Choices, Context, ProgramOptions, Stack
from bench.core.workload import Workload

from .cuda import FIRST_WITH_TF32, TURING, Cuda, NvidiaProvider

# The options that stand for one of ORT's, by ORT's name.
RENAMED = {
    "device_id": "device_id",
    "trt_cuda_graph_enable": "cuda_graph",
    "trt_builder_optimization_level": "builder_level",
    "trt_min_subgraph_size": "min_subgraph_size",
    "trt_max_partition_iterations": "max_partition_iterations",
}
# bench keeps engines in a folder of its own, and never reads or writes a program's.
CACHE_KEYS = ("trt_engine_cache_enable", "trt_engine_cache_path", "trt_timing_cache_enable", "trt_timing_cache_path")


class TensorRT(NvidiaProvider):
    name = "tensorrt"
    ort_name = "TensorrtExecutionProvider"
    own_options = (
        Option("tensorrt.device_id", 0, "The GPU, in PCI order."),
        Option(
            "tensorrt.precision",
            "fp32",
            "The lowest precision that the builder may use. In a baseline it is tf32, as in ORT.",
            allowed=("fp32", "tf32", "fp16", "bf16"),
            lossy=("tf32", "fp16", "bf16"),
        ),
        Option("tensorrt.cuda_graph", False, "Capture a CUDA graph, and replay it."),
        Option("tensorrt.builder_level", 3, "The builder optimization level.", allowed=(0, 1, 2, 3, 4, 5)),
        Option("tensorrt.workspace_mb", 0, "The builder's workspace. 0 is no limit.", helps=(Metric.MEMORY,)),
        Option("tensorrt.min_subgraph_size", 1, "A subgraph with fewer nodes is left to CUDA."),
        Option("tensorrt.max_partition_iterations", 1000, "The most iterations of graph partitioning."),
        Option(
            "tensorrt.profiles", True, "Build optimization profiles for the scenario's shapes ahead of the first call."
        ),
        Option("tensorrt.cuda_fallback", True, "CUDA, and not the CPU, runs the nodes that TensorRT does not take."),
    )

    install_remedy = (
        "On PyPI, TensorRT's libraries are a stub that downloads them from NVIDIA's own index, which a mirror must "
        "then offer too. For --from, fill the folder with `pip wheel` and not `pip download`."
    )

    def ruled_out(self, machine: Machine) -> str | None:
        old = [gpu.name for gpu in machine.nvidia.gpus if gpu.compute_capability < TURING]
        reason = super().ruled_out(machine)
        if not reason and len(old) == len(machine.nvidia.gpus):
            return f"TensorRT 10.5 and later do not run on a {old[0]}. Use cuda."
        return reason

    def conflict(self, config: Config, context: Context) -> str | None:
        gpus = context.machine.nvidia.gpus[int(config["tensorrt.device_id"]) :]
        is_old = bool(gpus) and gpus[0].compute_capability < TURING
        return f"TensorRT does not run on a {gpus[0].name}" if is_old else super().conflict(config, context)

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        # ORT's wheels link against libnvinfer.so.10, and TensorRT 11 is out.
        return (*super().requirements(machine), f"tensorrt-cu{self.cuda_major(machine)}-libs>=10.9,<11")

    def ort_defaults(self, settings: Mapping[str, Value]) -> Config:
        return {"tensorrt.precision": "tf32", "tensorrt.profiles": False}

    def read_options(self, given: Mapping[str, str], behind: Sequence[str]) -> ProgramOptions:
        own = {key: value for key, value in given.items() if key not in CACHE_KEYS}
        found = super().read_options(own, [name for name in behind if name != Cuda.ort_name])
        found.settings["tensorrt.cuda_fallback"] = Cuda.ort_name in behind
        self.read_renamed(found, RENAMED)
        for precision in ("fp16", "bf16"):
            if given.get(f"trt_{precision}_enable") in TRUE:
                found.settings["tensorrt.precision"] = precision
                del found.others[f"trt_{precision}_enable"]
                break
        return found

    def choices(self, context: Context) -> Choices:
        has_tf32 = any(gpu.compute_capability >= FIRST_WITH_TF32 for gpu in context.machine.nvidia.gpus)
        return {
            "tensorrt.device_id": self.device_choices(context),
            "tensorrt.precision": ("fp16", "tf32") if has_tf32 else ("fp16",),
            "tensorrt.cuda_graph": (context.can_capture,),
            "tensorrt.builder_level": (5,),
            "tensorrt.workspace_mb": (1000,),
            # Where the graph is split, profiles would be needed for inner tensors too, and the build fails.
            "tensorrt.profiles": (not shape_profiles(context.workload),),
        }

    def exports_to(self, stack: Stack, options: Collection[str]) -> bool:
        """Triton refuses an option that it does not know."""
        return stack is not Stack.NODE and not (stack is Stack.TRITON and "trt_bf16_enable" in options)

    def session(self, config: Config, context: Context) -> Session:
        device, precision = config["tensorrt.device_id"], config["tensorrt.precision"]
        # ORT names an engine after the model's file and tensors, not its weights. bench gives each model, set of
        # options, GPU and runtime a folder of its own.
        options: dict[str, Value] = {
            "device_id": device,
            "trt_builder_optimization_level": config["tensorrt.builder_level"],
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": CACHE_DIR,
            "trt_timing_cache_enable": True,
            "trt_timing_cache_path": CACHE_DIR,
        }
        if precision in ("fp16", "bf16"):
            options[f"trt_{precision}_enable"] = True
        if config["tensorrt.workspace_mb"]:
            options["trt_max_workspace_size"] = int(config["tensorrt.workspace_mb"]) * 10**6
        for name in ("min_subgraph_size", "max_partition_iterations"):
            if config[f"tensorrt.{name}"] != self.options[f"tensorrt.{name}"].default:
                options[f"trt_{name}"] = config[f"tensorrt.{name}"]
        if config["tensorrt.cuda_graph"]:
            options["trt_cuda_graph_enable"] = True
        if config["tensorrt.profiles"]:
            options |= shape_profiles(context.workload)
        entries = [ProviderEntry(name=self.ort_name, options=options)]
        if config["tensorrt.cuda_fallback"]:
            entries.append(self.cuda_entry({"device_id": device, "use_tf32": int(precision != "fp32")}, context))
        entries.append(ProviderEntry(name=CPU_PROVIDER))
        return Session(providers=tuple(entries), preload_cuda=True, preload_modules=("tensorrt_libs",))

    def environment(self, config: Config, context: Context) -> dict[str, str]:
        # ORT has no option for TensorRT's TF32, which is on by default.
        exact = {"NVIDIA_TF32_OVERRIDE": "0"} if config["tensorrt.precision"] == "fp32" else {}
        return super().environment(config, context) | exact


def shape_profiles(workload: Workload, prefix: str = "trt") -> dict[str, Value]:
    """One profile that spans every shape, tuned for the commonest. Empty where ORT could not parse an input's name."""
    commonest = max(workload.shapes, key=lambda shape: shape.weight)
    dynamic = [note for note in commonest.inputs if note.name in workload.bounds]
    if not dynamic or any(mark in note.name for note in dynamic for mark in ":,"):
        return {}
    shapes = {
        "min": [workload.bounds[note.name][0] for note in dynamic],
        "opt": [note.shape for note in dynamic],
        "max": [workload.bounds[note.name][1] for note in dynamic],
    }
    return {
        f"{prefix}_profile_{end}_shapes": ",".join(
            f"{note.name}:{'x'.join(map(str, shape))}" for note, shape in zip(dynamic, own, strict=True)
        )
        for end, own in shapes.items()
    }
