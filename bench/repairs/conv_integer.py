"""Dynamic quantization turns a Conv into a ConvInteger, whose kernel is slower than float (onnxruntime 12854)."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from bench.repairs.graph import Graph, attributes

CAUSE = "Convolutions are dynamically quantized, and ConvInteger is usually slower than float"
REMEDY = "Use static quantization: `precision=int8_qdq`, with `data` and `accuracy`. It starts from float convolutions."
NOTE = "ConvInteger is a float convolution again, with the rounded weights"


class Place(NamedTuple):
    convolution: NodeProto
    rescaling: NodeProto
    source: str
    """The float tensor that was quantized."""
    weight_scale: float


def find(graph: Graph) -> list[Place]:
    return [*filter(None, (_place(graph, node) for node in graph.of_type("ConvInteger")))]


def _place(graph: Graph, node: NodeProto) -> Place | None:
    """DynamicQuantizeLinear, ConvInteger, Cast, and a Mul by the product of both scales."""
    quantizer, cast = graph.made_by(node.input[0], "DynamicQuantizeLinear"), graph.only_reader(node.output[0], "Cast")
    rescaling = graph.only_reader(cast.output[0], "Mul") if cast else None
    if not (quantizer and rescaling and all(name in graph.constants for name in (node.input[1], *node.input[3:]))):
        return None
    for product in filter(None, (graph.made_by(name, "Mul") for name in rescaling.input)):
        scales = [graph.scalar(name) for name in product.input if name != quantizer.output[1]]
        if len(scales) == 1 and scales[0]:
            return Place(node, rescaling, quantizer.input[0], scales[0])
    return None


def apply(graph: Graph, place: Place) -> None:
    node = place.convolution
    weight = graph.value(node.input[1]).astype(np.float32)
    for name in node.input[3:]:
        weight -= graph.value(name).reshape(-1, *[1] * (weight.ndim - 1))
    graph.replace(place.rescaling, "Conv", place.source, weight * place.weight_scale, **attributes(node))
