"""ORT's blocked layout, and its depthwise kernel with it, is only for 2-D convolutions (onnxruntime 3425, 9192)."""

from typing import Any

import numpy as np
from onnx import TensorProto

from bench.model import repair_qdq
from bench.model.repair_editor import Editor
from bench.model.repair_graph import Graph, Node

CAUSE = "Depthwise convolutions are 1-D, and ORT's fast depthwise kernel takes only 2-D ones"
REMEDY = "Rewrite them as 2-D convolutions with a height of 1."
NOTE = "Depthwise 1-D convolutions are 2-D, with a height of 1"
HEIGHT_AXIS = 2
# From this opset, Squeeze and Unsqueeze take their axes as an input.
AXES_AS_INPUT = 13


def find(graph: Graph) -> list[Node]:
    return [node for node in graph.of_type("Conv") if _is_depthwise_1d(node) and _keeps_its_result(graph, node)]


def _is_depthwise_1d(node: Node) -> bool:
    weight = node.input(1).constant
    if weight is None or len(weight.dims) != 3 or weight.data_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return False
    filters, channels_of_group, _ = weight.dims
    groups = node.attributes().get("group", 1)
    return bool(channels_of_group == 1 and 1 < filters == groups)


def _keeps_its_result(graph: Graph, node: Node) -> bool:
    """The 2-D kernel skips the padding, which the 1-D one multiplies: by an infinite weight that gives NaN."""
    return not repair_qdq.is_dequantized(node.input(0)) and bool(np.isfinite(graph.array(node.input(1))).all())


def apply(editor: Editor, node: Node) -> None:
    """Add and remove the height with Unsqueeze and Squeeze, since Reshape cannot infer a size of an empty batch."""
    axes: dict[str, Any] = {"axes": [HEIGHT_AXIS]}
    axes_inputs = []
    if editor.graph.opset >= AXES_AS_INPUT:
        axes_inputs.append(np.array(axes.pop("axes"), np.int64))
    source = editor.add(node, "Unsqueeze", node.input(0), *axes_inputs, **axes)
    weight = np.expand_dims(editor.graph.array(node.input(1)), HEIGHT_AXIS)
    result = editor.add(node, "Conv", source, weight, *node.inputs[2:], **_with_height(node.attributes()))
    editor.replace(node, "Squeeze", result, *axes_inputs, **axes)


def _with_height(attributes: dict[str, Any]) -> dict[str, Any]:
    for name in attributes.keys() & {"kernel_shape", "strides", "dilations"}:
        attributes[name] = [1, *attributes[name]]
    if "pads" in attributes:
        before, after = attributes["pads"]
        attributes["pads"] = [0, before, 0, after]
    return attributes
