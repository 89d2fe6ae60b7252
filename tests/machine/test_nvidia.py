"""NVML is faked: these show how its answers are used, not that a driver gives them."""

from types import SimpleNamespace

import pynvml
import pytest

from bench.targets.nvidia import gpu_state, read_nvidia


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetHandleByUUID": lambda uuid: int(uuid[-1]),
        "nvmlDeviceGetName": lambda handle: f"Model {handle}",
        "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}",
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(total=8e9, used=1e9),
        "nvmlDeviceGetCudaComputeCapability": lambda handle: (8, 6),
        "nvmlSystemGetDriverVersion": lambda: "550.54",
        "nvmlSystemGetCudaDriverVersion": lambda: 12040,
        "nvmlDeviceGetClockInfo": unsupported,
        "nvmlDeviceGetCurrentDriverModel": unsupported,
        "nvmlDeviceGetComputeRunningProcesses": lambda handle: [SimpleNamespace(pid=7, usedGpuMemory=5e8)],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)


@pytest.mark.parametrize(("visible", "uuids"), [("1", ["GPU-1"]), ("GPU-1,0", ["GPU-1", "GPU-0"]), ("-1", [])])
def test_gpus_are_numbered_as_cuda_numbers_them(monkeypatch, visible, uuids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    nvidia = read_nvidia()
    assert [(gpu.index, gpu.uuid) for gpu in nvidia.gpus] == list(enumerate(uuids))
    assert nvidia.cuda_major == 12


def test_one_unanswered_question_does_not_hide_the_others():
    state = gpu_state("GPU-0")
    assert (state.used_mb, state.clock_mhz, state.processes) == (1000, None, {7: 500})


@pytest.mark.parametrize(("percent", "is_used"), [(3, False), (80, True)])
def test_under_the_display_driver_of_windows_a_listed_program_is_no_other_user(monkeypatch, percent, is_used):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentDriverModel", lambda _: pynvml.NVML_DRIVER_WDDM)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=percent))
    assert gpu_state("GPU-0").is_used == is_used
