"""Where ORT may fuse a float operator with the DequantizeLinear before it and the QuantizeLinear after it.

The fused operator computes in integers and rounds in its own way. So a repair that made or broke such a group would
move the outputs, although the graph would mean the same.
"""

from bench.model.repair_graph import Node, Value, breadth_first

QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
# ORT removes these, or moves a QuantizeLinear or a DequantizeLinear across them.
CROSSED = {"Identity", "Dropout", "Cast", "Relu", "Clip", "MaxPool"}
CROSSED |= {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Expand", "Flatten"}
FUSED = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Add", "Mul", "AveragePool"}
FUSED |= {"GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax", "Concat", "Where", "Resize"}


def source(value: Value) -> Value:
    """What the value comes from, before the operators that ORT crosses."""
    seen = set()
    while value not in seen and (node := value.made_by(*CROSSED)):
        seen.add(value)
        value = node.input(0)
    return value


def _readers_across(node: Node) -> list[Node]:
    """The nodes that read a node's outputs, if it is one that ORT crosses."""
    return [reader for output in node.outputs for reader in output.readers] if node.operator in CROSSED else []


def is_dequantized(value: Value) -> bool:
    return source(value).made_by(*DEQUANTIZE) is not None


def may_be_fused(node: Node) -> bool:
    """Whether a QuantizeLinear or a DequantizeLinear may become part of an operator that computes in integers."""
    if node.operator in QUANTIZE:
        producer = source(node.input(0)).made_by(*FUSED)
        return producer is not None and any(map(is_dequantized, producer.inputs))
    return any(reader.operator in FUSED for reader in breadth_first(node.outputs[0].readers, _readers_across))
