"""x86 takes many times longer to multiply a denormal float (onnxruntime 6865)."""

from math import prod

import numpy as np
from onnx import TensorProto, numpy_helper

from bench.graph.weights import pieces
from bench.repairs.graph import Graph
from bench.scenario.values import Array

CAUSE = "Weights hold denormal floats, on which many CPUs are tens of times slower"
REMEDY = "Flush them with `denormal_as_zero`, which `bench run` tries first, or set them to zero in the file."
NOTE = "Denormal weights are set to zero"
# Of each weight, so that a large model is read quickly. Fewer denormals than this share cost little.
LOOKED_AT, LEAST_SHARE = 1 << 16, 1e-4


def find(graph: Graph) -> list[TensorProto]:
    # A scalar is a bound or an epsilon, and may be that small on purpose.
    weights = [own for own in graph.constants.values() if own.data_type == TensorProto.FLOAT and prod(own.dims) > 1]
    firsts = (next(pieces(tensor, graph.folder)) for tensor in weights)
    shares = [_are_denormal(first[:: 1 + 2 * (first.size // (2 * LOOKED_AT))]).mean() for first in firsts]
    return [tensor for tensor, share in zip(weights, shares, strict=True) if share >= LEAST_SHARE]


def _are_denormal(weight: Array) -> Array:
    """By their bits, which a CPU that flushes them cannot hide."""
    size = weight.view(np.uint32) & 0x7FFFFFFF
    return np.asarray((size > 0) & (size < 0x00800000))


def apply(graph: Graph, tensor: TensorProto) -> None:
    weight = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.where(_are_denormal(weight), np.float32(0), weight), tensor.name))
