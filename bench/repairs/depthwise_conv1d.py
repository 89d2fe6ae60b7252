"""ORT's blocked layout, and its depthwise kernel with it, is only for 2-D convolutions (onnxruntime 3425, 9192)."""

import numpy as np
from onnx import NodeProto

from bench.repairs.graph import Graph, attributes

CAUSE = "Depthwise convolutions are 1-D, and ORT's fast depthwise kernel takes only 2-D ones"
REMEDY = "Rewrite them as 2-D convolutions with a height of 1."
NOTE = "Depthwise 1-D convolutions are 2-D, with a height of 1"


def find(graph: Graph) -> list[NodeProto]:
    weights = ((node, graph.constants.get(node.input[1])) for node in graph.of_type("Conv") if node.input[1:])
    return [
        node
        for node, weight in weights
        if weight and len(weight.dims) == 3 and weight.dims[0] == attributes(node).get("group", 1) > weight.dims[1] == 1
    ]


def apply(graph: Graph, node: NodeProto) -> None:
    own = attributes(node)
    own |= {name: [1, *own[name]] for name in ("kernel_shape", "strides", "dilations") if name in own}
    own |= {"pads": [0, own["pads"][0], 0, own["pads"][1]]} if "pads" in own else {}
    source = graph.add(node, "Reshape", node.input[0], np.array([0, 0, 1, -1]))
    result = graph.add(node, "Conv", source, graph.value(node.input[1])[:, :, None], *node.input[2:], **own)
    graph.replace(node, "Reshape", result, np.array([0, 0, -1]))
