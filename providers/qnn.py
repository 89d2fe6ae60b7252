"""Qualcomm's NPU and GPU."""

from bench.core.config import Option, Value
from bench.core.machine import Machine
from bench.core.passing import PassingProvider, ort_option, ort_switch
from bench.core.provider import Choices, Context
from bench.core.variant import COMPILED, COMPILED_FORMAT


class Qnn(PassingProvider):
    name = "qnn"
    ort_name = "QNNExecutionProvider"
    plugin = ("onnxruntime-qnn", "onnxruntime_qnn")
    own_options = (
        COMPILED_FORMAT,
        Option("qnn.device_index", 0, "The device, in ORT's order."),
        ort_option("qnn.backend_type", "htp is the NPU, which has no fp32. Or gpu, or cpu.", lossy=("htp",)),
        ort_option("qnn.backend_path", "The backend's library, in place of `qnn.backend_type`."),
        ort_option("qnn.htp_performance_mode", "Such as burst, sustained_high_performance or power_saver."),
        ort_option("qnn.htp_graph_finalization_optimization_mode", "0 to 3. Higher compiles longer."),
        ort_switch("qnn.enable_htp_fp16_precision", "1 runs a float model in fp16.", is_lossy=True),
        ort_switch("qnn.offload_graph_io_quantization", "1 quantizes the inputs and outputs on the CPU."),
        ort_option("qnn.vtcm_mb", "The NPU's local memory to use."),
        ort_option("qnn.rpc_control_latency", "In microseconds."),
    )

    def ruled_out(self, machine: Machine) -> str | None:
        is_snapdragon = "Snapdragon" in machine.cpu_model or "Qualcomm" in machine.cpu_model
        has_npu = (machine.os == "windows" and is_snapdragon) or "qualcomm" in machine.accelerators
        return None if has_npu else "No Qualcomm NPU was found."

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return "onnxruntime==1.32.0", "onnxruntime-qnn==2.7.0"

    def remedy(self, error: str, machine: Machine) -> str:
        return "It needs an Arm64 Python and the NPU's driver, and takes only nodes whose shapes are fixed."

    def first_tries(self, context: Context) -> list[tuple[str, Value]]:
        return [("qnn.backend_type", "gpu"), ("qnn.htp_performance_mode", "burst")]

    def choices(self, context: Context) -> Choices:
        return {
            "qnn.backend_type": ("gpu", "htp"),
            "precision": ("int8_qdq",),
            "qnn.htp_performance_mode": ("burst", "sustained_high_performance"),
            "qnn.htp_graph_finalization_optimization_mode": ("3",),
            "qnn.offload_graph_io_quantization": ("0",),
            "format": (COMPILED,),
        }
