"""The inputs of a graph whose values are sizes. No generated value would fit them."""

import onnx

from bench.scenario.index_limits import CARRIERS, all_nodes

# Operator to the positions of the inputs that give its output's shape.
SIZES = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Pad": (1,),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Upsample": (1,),
}


def size_inputs(graph: onnx.GraphProto) -> set[str]:
    found = set[str]()
    # Nodes are sorted, so going backwards meets every use of a tensor before the node that makes it.
    for node in reversed(all_nodes(graph)):
        found.update(name for position, name in enumerate(node.input) if position in SIZES.get(node.op_type, ()))
        if found.intersection(node.output) and node.op_type in (*CARRIERS, "Concat"):
            found.update(node.input if node.op_type == "Concat" else node.input[:1])
    return found.intersection(entry.name for entry in graph.input)
