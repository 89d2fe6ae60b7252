"""Apple's GPU and Neural Engine."""

from bench.core.config import Value
from bench.core.machine import Machine
from bench.core.passing import PassingProvider, ort_option, ort_switch
from bench.core.provider import Choices, Context
from bench.core.variant import COMPILED_FORMAT


class CoreML(PassingProvider):
    name = "coreml"
    ort_name = "CoreMLExecutionProvider"
    own_options = (
        COMPILED_FORMAT,
        # ORT's default is NeuralNetwork, which computes in fp16 off the CPU. The output check then rejects it.
        ort_option("coreml.ModelFormat", "MLProgram keeps the model's types.", lossy=("NeuralNetwork",)),
        ort_option("coreml.MLComputeUnits", "ALL, CPUAndGPU, CPUAndNeuralEngine or CPUOnly."),
        ort_switch("coreml.RequireStaticInputShapes", "1 leaves nodes with dynamic shapes on the CPU."),
        ort_switch("coreml.EnableOnSubgraphs", "1 also takes the bodies of If, Loop and Scan."),
        ort_option("coreml.SpecializationStrategy", "FastPrediction compiles longer, for faster calls."),
        ort_switch("coreml.AllowLowPrecisionAccumulationOnGPU", "1 sums in fp16.", is_lossy=True),
        ort_switch("coreml.ProfileComputePlan", "1 logs the unit that each node runs on."),
        ort_option("coreml.ModelCacheDirectory", "Where the compiled model is kept."),
    )

    def ruled_out(self, machine: Machine) -> str | None:
        return None if machine.os == "macos" else f"It needs macOS, and this is {machine.os}."

    def remedy(self, error: str, machine: Machine) -> str:
        return "ORT's own wheel for macOS includes it. Its options need ORT 1.21, and MLProgram needs macOS 12."

    def first_tries(self, context: Context) -> list[tuple[str, Value]]:
        return [("coreml.ModelFormat", "MLProgram")]

    def choices(self, context: Context) -> Choices:
        return {
            "coreml.ModelFormat": ("MLProgram", "NeuralNetwork"),
            "precision": ("fp16",),
            "coreml.MLComputeUnits": ("CPUAndGPU", "CPUAndNeuralEngine", "CPUOnly"),
            "coreml.RequireStaticInputShapes": ("1",) if context.workload.bounds else (),
            "coreml.EnableOnSubgraphs": ("1",) if context.control_flow else (),
            "coreml.SpecializationStrategy": ("FastPrediction",),
            "coreml.AllowLowPrecisionAccumulationOnGPU": ("1",),
        }
