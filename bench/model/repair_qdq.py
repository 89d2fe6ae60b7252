"""Where ORT may fuse a float operator with the DequantizeLinear before it and the QuantizeLinear after it.

The fused operator computes in integers and rounds in its own way. So a repair that made or broke such a group would
move the outputs, although the graph would mean the same.
"""

from collections.abc import Iterator

from bench.model.repair_graph import Node, Value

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


def destinations(value: Value) -> Iterator[Node]:
    """The nodes that read the value, beyond the operators that ORT crosses."""
    waiting, seen = [*value.readers], set()
    while waiting:
        node = waiting.pop()
        if node.operator not in CROSSED:
            yield node
        elif node not in seen:
            seen.add(node)
            waiting += [reader for output in node.outputs for reader in output.readers]


def is_dequantized(value: Value) -> bool:
    return source(value).made_by(*DEQUANTIZE) is not None


def may_be_fused(node: Node) -> bool:
    """Whether a QuantizeLinear or a DequantizeLinear may become part of an operator that computes in integers."""
    if node.operator in QUANTIZE:
        producer = source(node.input(0)).made_by(*FUSED)
        return producer is not None and any(map(is_dequantized, producer.inputs))
    return any(reader.operator in FUSED for reader in destinations(node.outputs[0]))
