"""XNNPACK's CPU kernels, which have a thread pool of their own."""

from collections.abc import Collection

from bench.core.config import Config, Value
from bench.core.machine import Machine, count_cores
from bench.core.passing import PassingProvider, ort_option
from bench.core.plan import Device
from bench.core.provider import Choices, Context, Stack
from bench.core.variant import COMPILED_FORMAT


class Xnnpack(PassingProvider):
    name = "xnnpack"
    ort_name = "XnnpackExecutionProvider"
    own_options = (COMPILED_FORMAT, ort_option("xnnpack.intra_op_num_threads", "The size of XNNPACK's own pool."))

    def remedy(self, error: str, machine: Machine) -> str:
        return "No published wheel includes it. Pass --runtime with a build made with --use_xnnpack."

    def first_tries(self, context: Context) -> list[tuple[str, Value]]:
        """ORT's pool would spin on the CPUs that XNNPACK's needs."""
        return [("spinning", False)]

    def choices(self, context: Context) -> Choices:
        cores = count_cores(context.machine.usable)
        return {
            "spinning": (False,),
            "xnnpack.intra_op_num_threads": [str(count) for count in (cores, max(1, cores // 2), 1)],
            "precision": ("int8_qdq",),
        }

    def device(self, config: Config, context: Context) -> Device:
        return Device()

    def exports_to(self, stack: Stack, options: Collection[str]) -> bool:
        return stack in (Stack.CPP, Stack.JAVA)
