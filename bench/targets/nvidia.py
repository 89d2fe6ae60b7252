"""NVIDIA GPUs, through NVML."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pynvml

from bench.core.machine import Gpu, Nvidia

# An idle desktop stays below this.
BUSY_PERCENT = 20


@dataclass(frozen=True)
class GpuState:
    used_mb: float | None = None
    clock_mhz: int | None = None
    processes: dict[int, float | None] = field(default_factory=dict)
    """Process id to its device memory in MB. Inside a container these are the host's ids."""
    is_busy: bool = False
    """Whether the GPU is in use under Windows' display driver, which lists every desktop program as a process."""

    @property
    def is_used(self) -> bool:
        return self.is_busy or bool(self.processes)


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def read_nvidia() -> Nvidia:
    try:
        with _nvml():
            gpus = _visible([_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())])
            return Nvidia(
                gpus=tuple(gpu.replace(index=index) for index, gpu in enumerate(gpus)),
                driver=pynvml.nvmlSystemGetDriverVersion(),
                cuda_major=pynvml.nvmlSystemGetCudaDriverVersion() // 1000,
                problem=None if gpus else "the driver shows no GPU; check CUDA_VISIBLE_DEVICES",
            )
    except pynvml.NVMLError as error:
        return Nvidia(problem=f"NVML: {error}")


def gpu_state(uuid: str) -> GpuState:
    """What NVML can tell now. Many GPUs answer only some of the questions."""
    used_mb = clock_mhz = None
    processes = {}
    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        with suppress(pynvml.NVMLError):
            used_mb = pynvml.nvmlDeviceGetMemoryInfo(handle).used / 1e6
        with suppress(pynvml.NVMLError):
            clock_mhz = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        if _is_display_driver(handle):
            return GpuState(used_mb, clock_mhz, is_busy=pynvml.nvmlDeviceGetUtilizationRates(handle).gpu > BUSY_PERCENT)
        for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
            processes[process.pid] = process.usedGpuMemory / 1e6 if process.usedGpuMemory else None
    return GpuState(used_mb, clock_mhz, processes)


def _is_display_driver(handle: object) -> bool:
    try:
        return bool(pynvml.nvmlDeviceGetCurrentDriverModel(handle) == pynvml.NVML_DRIVER_WDDM)
    except pynvml.NVMLError:  # Only Windows has driver models.
        return False


def _gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory_mb = 0.0
    with suppress(pynvml.NVMLError):  # GPUs that share the host's memory have no figure of their own.
        memory_mb = pynvml.nvmlDeviceGetMemoryInfo(handle).total / 1e6
    return Gpu(
        index=index,
        name=pynvml.nvmlDeviceGetName(handle),
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        memory_mb=memory_mb,
        compute_capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
    )


def _visible(gpus: list[Gpu]) -> list[Gpu]:
    """NVML ignores CUDA_VISIBLE_DEVICES. CUDA reads it up to the first entry that names no GPU."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return gpus
    if listed.startswith("MIG-"):
        return gpus[:1]
    visible: list[Gpu] = []
    for entry in map(str.strip, listed.split(",")):
        named = [gpu for gpu in gpus if entry == str(gpu.index) or (entry and gpu.uuid.startswith(entry))]
        if not named:
            break
        visible.append(named[0])
    return visible
