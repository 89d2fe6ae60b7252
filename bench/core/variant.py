"""A variant is the user's model, changed. Its options are common to all providers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal

from bench.core.config import Config, Option, Value, show
from bench.core.disk import cache_dir
from bench.core.errors import suggest
from bench.core.metric import OBJECTIVES, START_TIMES
from bench.core.record import Record

MAY_SATURATE = "On x86 without VNNI int8 sums can saturate, so its accuracy depends on the kind of CPU."
STATIC = ("int8_qdq", "int8_qoperator")
INT8 = ("int8_dynamic", *STATIC)
# MatMulNBits: its bits, and the usual size of a block.
WEIGHTS_ONLY = {"int8_weights": (8, 128), "int4_weights": (4, 32)}
LOSSY = (*INT8, *WEIGHTS_ONLY, "fp16")
ORT_FORMATS = ("ort", "ort_runtime")
# `external` is `optimized` with the weights in a file of their own, which ORT maps and so need not read or copy.
OPTIMIZED_ONNX = ("optimized", "external")
# These hold the graph's optimizations, which are not run again when they load.
BAKED_FORMATS = (*OPTIMIZED_ONNX, "ort")
FORMATS = ("onnx", *OPTIMIZED_ONNX, *ORT_FORMATS)
# For a provider that compiles the graph: a model whose EPContext nodes hold the result.
COMPILED = "compiled"


class TradeOff(Enum):
    NONE = auto()
    """Every call gives the same result, up to float rounding."""
    ACCURACY = auto()
    """The outputs can move."""
    CALLS = auto()
    """Callers lose something or must change. The repair's `NOTE` says what."""


# Each has a module `bench.model.repair_NAME`. They are applied in this order.
REPAIRS = {
    "weights_as_inputs": TradeOff.CALLS,
    "einsum_weights": TradeOff.NONE,
    "signed_activations": TradeOff.NONE,
    "dequantized_weights": TradeOff.NONE,
    "conv_integer": TradeOff.ACCURACY,
    "depthwise_conv1d": TradeOff.NONE,
    "constant_power": TradeOff.NONE,
    "denormal_weights": TradeOff.ACCURACY,
    "nbits_level": TradeOff.ACCURACY,
    "zipmap": TradeOff.CALLS,
}


def repairs_in(value: Value) -> list[str]:
    return [name for name in REPAIRS if name in str(value).split("+")]


def repair_value(names: Collection[str]) -> str:
    return "+".join(name for name in REPAIRS if name in names) or "none"


@dataclass(frozen=True)
class RepairOption(Option):
    def parse(self, typed: Value) -> Value:
        names = {name.strip().replace("-", "_") for name in show(typed).lower().split("+")} - {"none", "off", "false"}
        if unknown := sorted(names - REPAIRS.keys()):
            raise ValueError(f"'{unknown[0]}' is not a repair. {suggest(unknown[0], REPAIRS)}")
        return repair_value(names)

    def is_lossy(self, value: Value | None) -> bool:
        return any(REPAIRS[name] is TradeOff.ACCURACY for name in repairs_in(value or ""))


def _among(name: str, values: Collection[str]) -> Callable[[Config], bool]:
    return lambda config: config[name] in values


GRAPH_OPTIONS = (
    RepairOption("repair", "none", "Repair a slow pattern that `bench inspect` finds. Join several with +."),
    Option("opset", 0, "Convert the model to this opset. 0 keeps its own.", maximum=99),
    Option("fixed_dims", False, "Write the scenario's sizes into the model, which then takes no others."),
    Option(
        "rewrite",
        "none",
        "Rewrite the graph with ORT's transformer fusions, or onnxslim.",
        allowed=("none", "fused", "slim"),
    ),
)
PRECISION_OPTIONS = (
    Option(
        "precision",
        "original",
        "Quantize the model, or convert it to fp16.",
        allowed=("original", *LOSSY),
        aliases={"fp32": "original", "float16": "fp16"},
        lossy=LOSSY,
        helps=OBJECTIVES,
    ),
    Option(
        "per_channel", True, "A scale for each channel of a weight.", when=_among("precision", INT8), remedies=(True,)
    ),
    Option(
        "reduce_range",
        False,
        "7-bit weights, so that sums cannot saturate on x86 without VNNI.",
        when=_among("precision", INT8),
        mends=True,
    ),
    Option(
        "block_size",
        0,
        "Weights that share a scale in MatMulNBits. 0 is 128 for 8 bits, and 32 for 4.",
        allowed=(0, 16, 32, 64, 128, 256),
        remedies=(32,),
        when=_among("precision", WEIGHTS_ONLY),
    ),
    Option(
        "accuracy_level",
        4,
        "What MatMulNBits computes in: 1 is float, 2 fp16, 3 bf16 and 4 int8.",
        allowed=(1, 2, 3, 4),
        remedies=(1,),
        when=_among("precision", WEIGHTS_ONLY),
    ),
    Option(
        "selective",
        False,
        "Keep the nodes that cause the most error in float, until the model passes `accuracy`.",
        when=_among("precision", LOSSY),
        mends=True,
    ),
    Option(
        "calibration",
        "minmax",
        "How the ranges of activations are taken from the data.",
        allowed=("minmax", "percentile", "entropy"),
        when=_among("precision", STATIC),
        mends=True,
    ),
)
FORMAT_OPTIONS = (
    Option("format", "onnx", "The model file's format.", allowed=("onnx",)),
    Option(
        "load_from",
        "path",
        "Whether the session is given a path or the file's bytes.",
        allowed=("path", "bytes"),
        when=_among("format", ORT_FORMATS),
        helps=START_TIMES,
    ),
)

COMPILED_FORMAT = replace(FORMAT_OPTIONS[0], allowed=("onnx", COMPILED), helps=START_TIMES)

# The options whose values are other model files.
BUILT = {option.name for option in (*GRAPH_OPTIONS, *PRECISION_OPTIONS)} | {"format"}
# Those of them that should change no answer.
REWRITING = {option.name for option in GRAPH_OPTIONS} | {"format"}


class Stage(Record):
    """One step from a model to a model."""

    kind: Literal["graph", "precision", "format"]
    settings: dict[str, Any]
    key: str
    """A fingerprint of all that decides its result, the earlier stages included."""


FILES = {
    "compiled": "model.ctx.onnx",
    "optimized": "model.optimized.onnx",
    "external": "model.optimized.onnx",
    "ort": "model.ort",
    "ort_runtime": "model.with_runtime_opt.ort",
}


def folder_of(stage: Stage) -> Path:
    return cache_dir("variants") / stage.key


def file_of(stage: Stage) -> Path:
    return folder_of(stage) / FILES.get(stage.settings.get("format", ""), "model.onnx")
