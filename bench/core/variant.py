"""A variant is the user's model, changed. Its options are common to all providers."""

from collections.abc import Callable
from typing import Any, Literal

from bench.core.config import Config, Option
from bench.core.metric import OBJECTIVES, Metric
from bench.core.record import Record

STATIC = ("int8_qdq", "int8_qoperator")
INT8 = ("int8_dynamic", *STATIC)
LOSSY = (*INT8, "int8_weights", "int4_weights", "fp16")
ORT_FORMATS = ("ort", "ort_runtime")
FORMATS = ("onnx", "optimized", *ORT_FORMATS)


def _among(name: str, values: tuple[str, ...]) -> Callable[[Config], bool]:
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
