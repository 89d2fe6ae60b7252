"""ORT's Pow has a fast path only for squares and cubes (onnxruntime 3727)."""

import numpy as np
from onnx import TensorProto

from bench.model.repair_editor import Editor, Operand
from bench.model.repair_graph import Graph, Node, Value
from bench.model.repair_inference import element_type, has_plus_sign

CAUSE = "Pow has a constant exponent for which ORT calls `pow` on each element"
REMEDY = "Write it as Sqrt, Reciprocal or Mul, which are vectorized."
NOTE = "Pow is written as Sqrt, Reciprocal or Mul"
# The steps to take in turn. For -2 the reciprocal comes first, since x * x can overflow where the result does not.
STEPS = {
    0.5: ["root"],
    -0.5: ["root", "reciprocal"],
    -1.0: ["reciprocal"],
    -2.0: ["reciprocal", "square"],
    4.0: ["square", "square"],
}
# The first opset that has Where.
FIRST_OPSET = 9
# What these make is so small that nothing is gained, as the scale of an attention is.
SMALL = ("Shape", "Size", "ReduceMean", "ReduceSum", "Constant")
SAME_SIZE = ("Add", "Cast", "Gather", "Slice", "Squeeze", "Unsqueeze")
MOST_STEPS_BACK = 6


def find(graph: Graph) -> list[Node]:
    if graph.opset < FIRST_OPSET:
        return []
    powers = [node for node in graph.of_type("Pow") if graph.scalar(node.input(1)) in STEPS]
    large = [node for node in powers if not _is_small(node.input(0))]
    # Sqrt takes no integers, and in 16 bits each step would round where Pow rounds once.
    return [node for node in large if element_type(graph, node.input(0)) == TensorProto.FLOAT]


def _is_small(value: Value) -> bool:
    for _ in range(MOST_STEPS_BACK):
        if node := value.made_by(*SAME_SIZE):
            value = node.input(0)
    return value.constant is not None or value.made_by(*SMALL) is not None


def apply(editor: Editor, node: Node) -> None:
    exponent = editor.graph.array(node.input(1))
    result: Operand = node.input(0)
    for step in STEPS[float(exponent.item())]:
        if step == "root":
            result = _root_of_base(editor, node)
        elif step == "reciprocal":
            result = editor.add(node, "Reciprocal", result)
        else:
            result = editor.add(node, "Mul", result, result)
    # An exponent with more axes than the base gives them to the result.
    if exponent.shape:
        result = editor.add(node, "Mul", result, np.ones(exponent.shape, np.float32))
    editor.replace(node, "Identity", result)


def _root_of_base(editor: Editor, node: Node) -> str:
    """Pow takes -inf to +inf and -0 to +0, where Sqrt alone would give NaN and -0."""
    base = node.input(0)
    if has_plus_sign(editor.graph, base):
        return editor.add(node, "Sqrt", base)
    is_minus_infinity = editor.add(node, "Less", base, np.finfo(np.float32).min)
    guarded = editor.add(node, "Where", is_minus_infinity, np.float32(np.inf), base)
    return editor.add(node, "Abs", editor.add(node, "Sqrt", guarded))
