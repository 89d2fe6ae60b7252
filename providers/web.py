"""The providers of onnxruntime-web: WebAssembly and WebGPU."""

from dataclasses import replace

from bench.core.config import Config, Option
from bench.core.machine import Machine
from bench.core.metric import START_TIMES
from bench.core.plan import Device, ProviderEntry, Session
from bench.core.provider import Choices, Context, Provider

from .cpu import Cpu
from .node import NOT_IN_JAVASCRIPT, first_lacking

COMMON = Provider().options
# A page's sessions share one pool, of which only the size can be set.
POOL_OPTIONS = ("execution_mode", "spinning", "spin_duration_us", "spin_backoff_max", "force_spinning_stop")
NOT_IN_BROWSERS = (*NOT_IN_JAVASCRIPT, *POOL_OPTIONS, "dynamic_block_base", "denormal_as_zero")
# onnxruntime-web turns these off unless it is told otherwise.
MEMORY_OPTIONS = tuple(replace(COMMON[name], default=False) for name in ("memory_arena", "memory_pattern"))
VARIANT_OPTIONS = ("rewrite", "fixed_dims", "opset", "precision", "per_channel", "block_size", "accuracy_level")


def _conflict(provider: Provider, config: Config, context: Context) -> str | None:
    if int(config["intra_threads"]) > 1 and not context.machine.has_threads:
        return "a page that is not cross-origin isolated has only one thread"
    return first_lacking(provider, NOT_IN_BROWSERS, config, context)


class Wasm(Cpu):
    name = "wasm"
    own_options = (
        replace(COMMON["format"], allowed=("onnx", "optimized", "external", "ort"), helps=START_TIMES),
        *MEMORY_OPTIONS,
    )

    def choices(self, context: Context) -> Choices:
        native = super().choices(context)
        return {
            "graph_optimization": ("basic", "disabled"),
            "format": ("ort", "optimized"),
            "memory_arena": (True,),
            "memory_pattern": (True,),
            **{
                name: native[name]
                for name in (*VARIANT_OPTIONS, "calibration", "gelu_approximation", "disable_prepacking")
            },
        }

    def conflict(self, config: Config, context: Context) -> str | None:
        return _conflict(self, config, context)


class WebGpuInBrowser(Provider):
    name = "webgpu"
    ort_name = "WebGpuExecutionProvider"
    is_tried_when_named = True
    own_options = (
        Option("webgpu.preferredLayout", "NHWC", "The layout of convolutions.", allowed=("NHWC", "NCHW")),
        *MEMORY_OPTIONS,
    )

    def ruled_out(self, machine: Machine) -> str | None:
        if not machine.has_threads:
            return "WebGPU needs a secure context: HTTPS, or localhost."
        if not machine.accelerators:
            return "The browser offers no GPU. With --provider webgpu, bench tries any software adapter."
        return None

    def remedy(self, error: str, machine: Machine) -> str:
        return "It needs a browser that has WebGPU, a secure context and the GPU's driver."

    def choices(self, context: Context) -> Choices:
        weights_only = ("int4_weights",) if context.workload.is_bound_by_weights else ()
        return {
            "precision": ("fp16", *weights_only),
            "rewrite": ("fused",) if context.is_transformer else (),
            "fixed_dims": (bool(context.workload.fixed_shapes),),
            "webgpu.preferredLayout": ("NCHW",) if context.has_convolutions else (),
            "graph_optimization": ("basic",),
        }

    def conflict(self, config: Config, context: Context) -> str | None:
        return _conflict(self, config, context)

    def session(self, config: Config, context: Context) -> Session:
        options = {"preferredLayout": config["webgpu.preferredLayout"]}
        return Session(providers=(ProviderEntry(name=self.ort_name, options=options),))

    def device(self, config: Config, context: Context) -> Device:
        name = f"webgpu: {context.devices[0]}" if context.devices else "webgpu"
        return Device(kind="accelerator", name=name, is_software=not context.machine.accelerators)
