"""What is known of a machine. A field that the OS does not offer keeps its default and is named in `unknown`."""

import math
from collections.abc import Callable, Iterable

from bench.core.record import Record

# The `arch` of a browser, whatever processor it runs on.
WASM = "wasm32"


class Cpu(Record):
    """A logical CPU. `core` and `cache` are named by their lowest CPU, since the kernel's own ids can repeat."""

    id: int
    core: int
    socket: int = 0
    node: int = 0
    cache: int = 0
    performance: bool = True
    max_mhz: int | None = None


class NumaNode(Record):
    id: int
    cpus: tuple[int, ...]


class Gpu(Record):
    index: int
    """Its CUDA device id, in PCI order and after `CUDA_VISIBLE_DEVICES`."""
    name: str
    uuid: str
    memory_mb: float
    compute_capability: tuple[int, int]


class Nvidia(Record):
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    cuda_major: int = 0
    """The newest CUDA that the driver supports."""
    problem: str | None = None


class Machine(Record):
    hostname: str = ""
    os: str
    arch: str
    cpu_model: str = ""
    instruction_sets: tuple[str, ...] = ()
    cpus: tuple[Cpu, ...]
    allowed: tuple[int, ...]
    nodes: tuple[NumaNode, ...] = ()
    allowed_nodes: tuple[int, ...] = ()
    """Nodes that have memory which this process may use."""
    quota: float | None = None
    quota_period_s: float = 0.1
    memory_mb: float | None = None
    memory_limit_mb: float | None = None
    can_pin: bool = True
    memory_policy_problem: str | None = None
    processor_groups: tuple[int, ...] = ()
    """On Windows, the number of CPUs in each."""
    nvidia: Nvidia = Nvidia()
    accelerators: tuple[str, ...] = ()
    """On Linux, the makers of its GPUs and NPUs."""
    allows_software_gpu: bool = False
    """Whether the environment asks ORT to offer a software adapter."""
    engine: str = ""
    """What calls ORT where Python does not: the C worker, or a browser or Node with its major version."""
    has_threads: bool = True
    """A page that is not cross-origin isolated has only one."""
    unknown: tuple[str, ...] = ()

    @property
    def default_threads(self) -> int:
        """The size of ORT's pool where nothing sets it."""
        if self.arch != WASM:
            return count_cores(self.cpus)
        return min(4, math.ceil(len(self.allowed) / 2)) if self.has_threads else 1

    @property
    def usable(self) -> list[Cpu]:
        allowed = set(self.allowed)
        return [cpu for cpu in self.cpus if cpu.id in allowed]

    @property
    def restricted(self) -> bool:
        return len(self.allowed) < len(self.cpus)

    @property
    def throttled(self) -> bool:
        """Whether the quota can run out."""
        return self.quota is not None and self.quota < len(self.allowed)

    @property
    def saturates_int8(self) -> bool:
        """Without VNNI, x86 multiplies bytes into 16-bit sums that can overflow."""
        return self.is_x86 and not {"avx512_vnni", "avx_vnni", "amx_int8"} & {*self.instruction_sets}

    @property
    def is_x86(self) -> bool:
        return self.arch.lower() in ("x86_64", "amd64")


def group(cpus: Iterable[Cpu], key: Callable[[Cpu], object]) -> list[list[Cpu]]:
    """CPUs that share a key, in the order in which each key first appears."""
    groups: dict[object, list[Cpu]] = {}
    for cpu in cpus:
        groups.setdefault(key(cpu), []).append(cpu)
    return list(groups.values())


def count_cores(cpus: Iterable[Cpu]) -> int:
    return len({cpu.core for cpu in cpus})
