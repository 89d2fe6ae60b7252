"""x86 takes many times longer to multiply a denormal float (onnxruntime 6865).

Zero is not the same weight: times 1e38 a denormal is an ordinary number, and times infinity it is not NaN. So this
repair is a trade-off.
"""

from math import prod

import numpy as np
from onnx import TensorProto, numpy_helper

from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph
from bench.scenario.values import Array
from bench.scenario.weights import pieces

CAUSE = "Weights hold denormal floats, on which many CPUs are tens of times slower"
REMEDY = "Flush them with `denormal_as_zero`, or set them to zero in the file, which can move the outputs a little."
NOTE = "Denormal weights are set to zero"
# Of each weight, so that a large model is read quickly. Fewer denormals than this share cost little.
LOOKED_AT, LEAST_SHARE = 1 << 16, 1e-4


def find(graph: Graph) -> list[TensorProto]:
    constants = (value.constant for scope in graph.scopes for value in scope.values.values() if value.readers)
    return [tensor for tensor in constants if tensor is not None and _has_denormals(graph, tensor)]


def _has_denormals(graph: Graph, tensor: TensorProto) -> bool:
    # A scalar is a bound or an epsilon, and may be that small on purpose.
    if tensor.data_type != TensorProto.FLOAT or prod(tensor.dims) <= 1:
        return False
    first = next(pieces(tensor, graph.folder))
    odd_step = 1 + 2 * (first.size // (2 * LOOKED_AT))
    return bool(_are_denormal(first[::odd_step]).mean() >= LEAST_SHARE)


def _are_denormal(weight: Array) -> Array:
    """Tell denormals by their bits, which a CPU that flushes them cannot hide."""
    size = weight.view(np.uint32) & 0x7FFFFFFF
    return np.asarray((size > 0) & (size < 0x00800000))


def apply(editor: Editor, tensor: TensorProto) -> None:
    weight = numpy_helper.to_array(tensor)
    zeros = np.copysign(np.float32(0), weight)
    tensor.CopyFrom(numpy_helper.from_array(np.where(_are_denormal(weight), zeros, weight), tensor.name))
