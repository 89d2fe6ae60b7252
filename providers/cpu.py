"""ORT's own CPU kernels."""

from dataclasses import replace

from bench.core.config import Config
from bench.core.objective import Objective
from bench.core.plan import CPU_PROVIDER, Session
from bench.core.provider import Choices, Context, Provider


class Cpu(Provider):
    name = "cpu"
    ort_name = CPU_PROVIDER
    computes_on_cpu = True
    uses_ort_threads = True
    own_options = (
        replace(Provider().options["format"], allowed=("onnx", "ort"), helps=(Objective.STARTUP, Objective.MEMORY)),
    )

    def choices(self, context: Context) -> Choices:
        cpus = len(context.machine.allowed)
        return {
            "graph_optimization": ("extended", "basic", "disabled"),
            "spinning": (False,),
            "spin_duration_us": (1000, 100),
            "dynamic_block_base": (4,),
            "denormal_as_zero": (True,),
            "memory_arena": (False,),
            "memory_pattern": (False,),
            "format": ("ort",),
            "execution_mode": ("parallel",) if cpus > 1 else (),
            "inter_threads": (2, 4) if cpus > 4 else (2,) if cpus > 2 else (),
        }

    def session(self, config: Config, context: Context) -> Session:
        return Session()
