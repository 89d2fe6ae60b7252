"""Dynamic quantization turns a Conv into a ConvInteger, whose kernel is slower than float (onnxruntime 12854)."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph, Node, Value

CAUSE = "Convolutions are dynamically quantized, and ConvInteger is usually slower than float"
REMEDY = "Use static quantization: `precision=int8_qdq`, with `data` and `accuracy`. It starts from float convolutions."
NOTE = "ConvInteger is a float convolution again, with the rounded weights"


class Place(NamedTuple):
    convolution: Node
    rescaling: Node
    source: Value
    """The float tensor that was quantized."""
    weight_scale: Value


def find(graph: Graph) -> list[Place]:
    return [*filter(None, (_place(graph, node) for node in graph.of_type("ConvInteger")))]


def _place(graph: Graph, node: Node) -> Place | None:
    """Match DynamicQuantizeLinear, ConvInteger, Cast, and a Mul by the product of both scales."""
    quantizer, cast = node.input(0).made_by("DynamicQuantizeLinear"), node.outputs[0].only_reader("Cast")
    if not (quantizer and cast) or len(quantizer.outputs) != 3 or cast.attributes().get("to") != TensorProto.FLOAT:
        return None
    quantized, scale, zero_point = quantizer.outputs
    weight, weight_zero_point = node.input(1).constant, node.input(3)
    if node.input(0) is not quantized or node.input(2) is not zero_point:
        return None
    if weight is None or (weight_zero_point.name and weight_zero_point.constant is None):
        return None
    rescaling = cast.outputs[0].only_reader("Mul")
    # In another scope, the name of the quantizer's input may mean another value.
    if not rescaling or rescaling.scope is not quantizer.scope:
        return None
    product = _other_factor(rescaling, cast.outputs[0]).made_by("Mul")
    if not product or scale not in product.inputs:
        return None
    weight_scale = _other_factor(product, scale)
    if graph.scalar(weight_scale) is None or graph.array(weight_scale).ndim > len(weight.dims):
        return None
    return Place(node, rescaling, quantizer.input(0), weight_scale)


def _other_factor(product: Node, factor: Value) -> Value:
    return product.input(1) if product.input(0) is factor else product.input(0)


def apply(editor: Editor, place: Place) -> None:
    graph, node = editor.graph, place.convolution
    weight = graph.array(node.input(1)).astype(np.float32)
    if node.input(3).name:
        weight -= graph.array(node.input(3)).reshape([-1] + [1] * (weight.ndim - 1))
    weight *= graph.array(place.weight_scale)
    editor.replace(place.rescaling, "Conv", place.source, weight, **node.attributes())
