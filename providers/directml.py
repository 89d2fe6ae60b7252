"""Any DirectX 12 GPU on Windows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from bench.core.config import Config, Option, Value
from bench.core.machine import Machine
from bench.core.plan import CPU_PROVIDER, Call, Device, ProviderEntry, Session
from bench.core.provider import Choices, Context, ProgramOptions, Provider, Stack

COMMON = Provider().options
PREFERENCES = ("high_performance", "minimum_power", "default")


class DirectML(Provider):
    name = "directml"
    ort_name = "DmlExecutionProvider"
    own_options = (
        # DirectML requires these two.
        replace(COMMON["execution_mode"], allowed=("sequential",)),
        replace(COMMON["memory_pattern"], default=False, allowed=(False,)),
        Option(
            "directml.adapter",
            "high_performance",
            "A preference, or a DXGI adapter index. Adapter 0 drives the display, and is often the integrated GPU.",
            allowed=(*PREFERENCES, *map(str, range(8))),
        ),
        Option("directml.fixed_dims", False, "Fix the symbolic dimensions, so that it can compile the whole graph."),
    )

    def ruled_out(self, machine: Machine) -> str | None:
        if machine.os != "windows" or not machine.is_x86:
            return f"It needs x86-64 Windows with a DirectX 12 GPU, and this is {machine.arch} {machine.os}."
        return None

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return ("onnxruntime-directml==1.24.4",)

    def remedy(self, error: str, machine: Machine) -> str:
        return "It needs a DirectX 12 GPU, not a software adapter. Update its driver, or set `directml.adapter`."

    def ort_defaults(self, settings: Mapping[str, Value]) -> Config:
        return {"directml.adapter": "default"}

    def read_options(self, given: Mapping[str, str], behind: Sequence[str]) -> ProgramOptions:
        found = super().read_options(given, behind)
        if (kind := found.others.pop("device_filter", "gpu")) != "gpu":
            raise ValueError(f"device_filter={kind}")
        preference = found.others.pop("performance_preference", "default")
        found.settings["directml.adapter"] = found.others.pop("device_id", preference)
        return found

    def choices(self, context: Context) -> Choices:
        return {
            "directml.fixed_dims": (bool(context.workload.constant_dims),),
            "precision": ("fp16",),
            "directml.adapter": ("0", "minimum_power"),
            "graph_optimization": ("basic",),
        }

    def conflict(self, config: Config, context: Context) -> str | None:
        if context.workload.io == "device" and not context.tensor_outputs:
            return "I/O binding needs every output to be a numeric tensor"
        # ORT's Python API makes device tensors on one adapter only.
        if context.workload.io == "device" and config["directml.adapter"] != "0":
            return "`io: device` needs `directml.adapter: 0`"
        return None

    def exports_to(self, stack: Stack, options: Collection[str]) -> bool:
        return stack is not Stack.TRITON and set(options) <= {"device_id"}

    def session(self, config: Config, context: Context) -> Session:
        adapter = config["directml.adapter"]
        if adapter in PREFERENCES:
            options: dict[str, Value] = {"performance_preference": adapter, "device_filter": "gpu"}
        else:
            options = {"device_id": int(adapter)}
        return Session(
            providers=(ProviderEntry(name=self.ort_name, options=options), ProviderEntry(name=CPU_PROVIDER)),
            fixed_dims=context.workload.constant_dims if config["directml.fixed_dims"] else {},
        )

    def call(self, config: Config, context: Context) -> Call:
        on_device = context.workload.io == "device"
        return Call(io_binding=on_device, device_type="dml", tensors_on_device=on_device, one_at_a_time=True)

    def device(self, config: Config, context: Context) -> Device:
        return Device(kind="accelerator", name=f"directml:{config['directml.adapter']}")
