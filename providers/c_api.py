"""The providers of ORT's C library, as the C worker starts them."""

from collections.abc import Collection

from bench.core.config import Config, Value
from bench.core.machine import Machine
from bench.core.passing import PassingProvider, ort_switch
from bench.core.provider import Choices, Context, Stack

from .cpu import Cpu
from .xnnpack import Xnnpack


def _batches(config: Config) -> str | None:
    return "the C worker makes no batches" if config.get("max_batch", 1) != 1 else None


class CpuInC(Cpu):
    def conflict(self, config: Config, context: Context) -> str | None:
        return _batches(config)


class XnnpackInC(Xnnpack):
    def remedy(self, error: str, machine: Machine) -> str:
        return "ORT's package for Android includes it. Elsewhere, pass --runtime with a build made with --use_xnnpack."

    def conflict(self, config: Config, context: Context) -> str | None:
        return _batches(config)


class Nnapi(PassingProvider):
    name = "nnapi"
    ort_name = "NnapiExecutionProvider"
    own_options = (
        ort_switch("nnapi.use_fp16", "Let NNAPI compute in half precision.", is_lossy=True),
        ort_switch("nnapi.use_nchw", "Keep tensors in NCHW layout."),
        ort_switch("nnapi.cpu_disabled", "Leave to ORT what NNAPI would run on its own slow CPU code."),
        ort_switch("nnapi.cpu_only", "Use only NNAPI's own CPU code."),
    )

    def ruled_out(self, machine: Machine) -> str | None:
        return None if machine.os == "android" else "It is a part of Android."

    def remedy(self, error: str, machine: Machine) -> str:
        return "It needs Android 8.1, and ORT's package for Android or a build made with --use_nnapi."

    def first_tries(self, context: Context) -> list[tuple[str, Value]]:
        return [("nnapi.cpu_disabled", "1")]

    def choices(self, context: Context) -> Choices:
        """NNAPI takes no node with a dynamic shape."""
        return {
            "nnapi.cpu_disabled": ("1",),
            "fixed_dims": (bool(context.workload.fixed_shapes),),
            "nnapi.use_fp16": ("1",),
            "precision": ("int8_qdq",),
            "nnapi.use_nchw": ("1",),
        }

    def conflict(self, config: Config, context: Context) -> str | None:
        if config.get("nnapi.cpu_disabled") == config.get("nnapi.cpu_only") == "1":
            return "`nnapi.cpu_disabled` and `nnapi.cpu_only` exclude each other"
        return _batches(config)

    def exports_to(self, stack: Stack, options: Collection[str]) -> bool:
        return stack in (Stack.CPP, Stack.JAVA)
