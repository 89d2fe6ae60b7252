"""A variant is the user's model, changed. Its options are common to all providers."""

from collections.abc import Callable, Collection
from typing import Any, Literal

from bench.core.config import Config, Option
from bench.core.metric import OBJECTIVES, Metric
from bench.core.record import Record

STATIC = ("int8_qdq", "int8_qoperator")
INT8 = ("int8_dynamic", *STATIC)
# MatMulNBits: its bits, and the usual size of a block.
WEIGHTS_ONLY = {"int8_weights": (8, 128), "int4_weights": (4, 32)}
LOSSY = (*INT8, *WEIGHTS_ONLY, "fp16")
ORT_FORMATS = ("ort", "ort_runtime")
FORMATS = ("onnx", "optimized", *ORT_FORMATS)


def _among(name: str, values: Collection[str]) -> Callable[[Config], bool]:
    return lambda config: config[name] in values


GRAPH_OPTIONS = (
    Option("opset", 0, "Convert the model to this opset. 0 keeps its own.", maximum=99),
    Option("fixed_dims", False, "Write the scenario's sizes into the model, which then takes no others."),
    Option("rewrite", "none", "ORT's transformer fusions, or onnxslim.", allowed=("none", "fused", "slim")),
)
PRECISION_OPTIONS = (
    Option(
        "precision",
        "original",
        "Quantize the model, or halve its floats.",
        allowed=("original", *LOSSY),
        aliases={"fp32": "original", "float16": "fp16"},
        lossy=LOSSY,
        helps=OBJECTIVES,
    ),
    Option("per_channel", True, "A scale for each channel of a weight.", when=_among("precision", INT8)),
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
        when=_among("precision", WEIGHTS_ONLY),
    ),
    Option(
        "accuracy_level",
        4,
        "What MatMulNBits computes in: 1 is float, 2 fp16, 3 bf16 and 4 int8.",
        allowed=(1, 2, 3, 4),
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
        helps=(Metric.STARTUP,),
    ),
)

# The options whose values are other model files.
BUILT = {option.name for option in (*GRAPH_OPTIONS, *PRECISION_OPTIONS)} | {"format"}


class Stage(Record):
    """One step from a model to a model."""

    kind: Literal["graph", "precision", "format"]
    settings: dict[str, Any]
    key: str
    """Of all that decides its result, the earlier stages included."""
