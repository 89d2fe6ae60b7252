"""Intel's OpenVINO, on a CPU, an Intel GPU or an NPU."""

import json
import re
from collections.abc import Collection, Mapping, Sequence

from bench.core.config import Config, Option, Value
from bench.core.machine import Machine
from bench.core.metric import START_TIMES, Metric
from bench.core.plan import CACHE_DIR, CPU_PROVIDER, Device, ProviderEntry, Session
from bench.core.provider import Choices, Context, ProgramOptions, Provider, Stack
from bench.core.variant import COMPILED, COMPILED_FORMAT

WHEEL = "onnxruntime-openvino==1.24.1"
# The Windows wheel leaves OpenVINO itself out, and needs the release that it was built against.
WINDOWS_LIBRARIES = "openvino==2025.4.1"
# The options that stand for one of ORT's, and for one of OpenVINO's properties.
RENAMED = {"precision": "openvino.precision", "num_streams": "openvino.streams"}
PROPERTIES = {
    "INFERENCE_PRECISION_HINT": "openvino.precision",
    "PERFORMANCE_HINT": "openvino.hint",
    "NUM_STREAMS": "openvino.streams",
}


def _family(config: Mapping[str, Value]) -> str:
    """Return the device's family, such as GPU for GPU.1, under which its properties are given."""
    return str(config.get("openvino.device", "CPU")).upper().partition(".")[0]


def _read_properties(load_config: str, found: ProgramOptions) -> None:
    """Read the properties of the device that `found` names into its settings."""
    try:
        properties = dict(json.loads(load_config).get(_family(found.settings), {}))
    except (ValueError, TypeError, AttributeError):
        raise ValueError("a load_config that is not a JSON object") from None
    for name, value in properties.items():
        if name in PROPERTIES:
            found.settings[PROPERTIES[name]] = str(value)
        elif name == "INFERENCE_NUM_THREADS":
            found.others["num_of_threads"] = str(value)
        elif name == "CACHE_DIR":
            found.settings["openvino.cache"] = True
        else:
            raise ValueError(f"{name} in load_config")


class OpenVINO(Provider):
    name = "openvino"
    ort_name = "OpenVINOExecutionProvider"
    computes_on_cpu = True
    device_query = "get_available_openvino_device_ids"
    own_options = (
        COMPILED_FORMAT,
        Option("openvino.device", "CPU", "CPU, GPU, GPU.1 or NPU."),
        Option(
            "openvino.precision",
            "f32",
            "The inference precision. In a baseline on a GPU or an NPU it is f16, as in ORT.",
            allowed=("f32", "bf16", "f16"),
            aliases={"fp32": "f32", "fp16": "f16"},
            lossy=("bf16", "f16"),
        ),
        Option(
            "openvino.hint",
            "latency",
            "OpenVINO's performance hint.",
            allowed=("latency", "throughput"),
            helps=(Metric.THROUGHPUT,),
        ),
        Option(
            "openvino.streams",
            1,
            "Requests that one session runs at a time.",
            maximum=1024,
            when=lambda config: _family(config) != "NPU",
            helps=(Metric.THROUGHPUT,),
        ),
        Option("openvino.cache", False, "Keep the compiled model on disk.", helps=START_TIMES),
        Option("openvino.size_pool", True, "`intra_threads` also sizes OpenVINO's own pool, which ORT does not do."),
    )

    def ruled_out(self, machine: Machine) -> str | None:
        if machine.os not in ("linux", "windows") or not machine.is_x86:
            return f"Its wheel is built only for x86-64 Linux and Windows, and this is {machine.arch} {machine.os}."
        return None

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return (WHEEL, WINDOWS_LIBRARIES) if machine.os == "windows" else (WHEEL,)

    def remedy(self, error: str, machine: Machine) -> str:
        return "Check `openvino.device` and its driver, or reinstall it: `bench runtimes remove openvino`."

    def ort_defaults(self, settings: Mapping[str, Value]) -> Config:
        return {"openvino.precision": "f32" if _family(settings) == "CPU" else "f16"}

    def read_options(self, given: Mapping[str, str], behind: Sequence[str]) -> ProgramOptions:
        found = super().read_options(given, behind)
        device = found.others.pop("device_type", "CPU")
        # Older releases have the precision in the device's name.
        if not (named := re.fullmatch(r"((?:CPU|GPU|NPU)(?:\.\d+)?)(?:_(FP32|FP16))?", device)):
            raise ValueError(f"device_type={device}")
        found.settings.update({"openvino.device": named[1], "openvino.size_pool": False})
        if named[2]:
            found.settings["openvino.precision"] = named[2]
        found.settings.update({name: found.others.pop(key) for key, name in RENAMED.items() if key in given})
        if found.others.pop("cache_dir", ""):
            found.settings["openvino.cache"] = True
        _read_properties(found.others.pop("load_config", "") or "{}", found)
        return found

    def choices(self, context: Context) -> Choices:
        clients = context.workload.load.clients or 1
        has_bf16 = bool({"avx512_bf16", "amx_bf16"} & set(context.machine.instruction_sets))
        others = [device for device in context.devices if device != "CPU"]
        precisions = ["f32", "bf16"] if has_bf16 else ["f32"]
        if others:
            precisions.append("f16")
        return {
            "openvino.device": others,
            "openvino.precision": precisions,
            "precision": ("int8_qdq",) if context.has_convolutions else (),
            "fixed_dims": (bool(context.workload.fixed_shapes),),
            # OpenVINO has its own fusions, and ORT's can hide the patterns that they look for.
            "graph_optimization": ("disabled",),
            "openvino.streams": sorted({2, clients}) if clients > 1 else (),
            "openvino.hint": ("throughput",),
            "openvino.cache": (True,),
            "format": (COMPILED,) if others and {*START_TIMES} & {*context.wanted} else (),
        }

    def conflict(self, config: Config, context: Context) -> str | None:
        device, precision = str(config["openvino.device"]).upper(), config["openvino.precision"]
        if device not in {*context.devices, *(name.partition(".")[0] for name in context.devices), "CPU"}:
            return f"OpenVINO has no device {device} here, only {', '.join(context.devices)}"
        if _family(config) == "CPU" and config["format"] == COMPILED:
            return "OpenVINO cannot load a model that it compiled for the CPU: `openvino.cache` shortens its start-up"
        if _family(config) == "NPU" and precision != "f16":
            return "an NPU computes in f16, which needs `accuracy`"
        if _family(config) == "GPU" and precision == "bf16":
            return "OpenVINO has no bf16 on a GPU"
        if _family(config) != "CPU" and context.workload.io == "device":
            return "ORT's Python API cannot keep tensors on an OpenVINO device, as `io: device` asks"
        return None

    def exports_to(self, stack: Stack, options: Collection[str]) -> bool:
        """The C# and Java calls take only a device, and Triton's takes nothing."""
        return stack is Stack.CPP

    def session(self, config: Config, context: Context) -> Session:
        properties = {
            "INFERENCE_PRECISION_HINT": str(config["openvino.precision"]),
            "PERFORMANCE_HINT": str(config["openvino.hint"]).upper(),
        }
        if "openvino.streams" in config:
            properties["NUM_STREAMS"] = str(config["openvino.streams"])
        # OpenVINO has a pool of its own, which ORT's thread count does not size.
        if config["intra_threads"] and config["openvino.size_pool"] and _family(config) == "CPU":
            properties["INFERENCE_NUM_THREADS"] = str(config["intra_threads"])
        if config["openvino.cache"]:
            properties["CACHE_DIR"] = CACHE_DIR
        device, load_config = str(config["openvino.device"]).upper(), json.dumps({_family(config): properties})
        entry = ProviderEntry(name=self.ort_name, options={"device_type": device, "load_config": load_config})
        session = Session(preload_modules=("openvino",) if context.machine.os == "windows" else ())
        if _family(config) == "NPU":
            # Or a model that the NPU cannot compile runs on OpenVINO's CPU, under the same provider name.
            return session.replace(providers=(entry,), config_entries={"session.disable_cpu_ep_fallback": "1"})
        return session.replace(providers=(entry, ProviderEntry(name=CPU_PROVIDER)))

    def device(self, config: Config, context: Context) -> Device:
        name = f"openvino:{config['openvino.device']}"
        return Device() if _family(config) == "CPU" else Device(kind="accelerator", name=name)
