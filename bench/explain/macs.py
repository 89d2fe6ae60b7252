"""Multiply-accumulates from shapes alone, so that a graph and a trace are counted by one rule."""

from collections.abc import Sequence
from math import prod

Shape = Sequence[int] | None

MATMULS = {
    *("MatMul", "FusedMatMul", "TransposeMatMul", "MatMulInteger", "MatMulInteger16", "QLinearMatMul", "MatMulNBits"),
    *("MatMulIntegerToFloat", "DynamicQuantizeMatMul", "MatMulBnb4"),
}
GEMMS = {"Gemm", "FusedGemm", "QGemm", "GemmFastGelu"}
# The position of each one's weight.
CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "NhwcConv": 1, "NhwcFusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
ATTENTIONS = {"Attention", "QAttention"}
COUNTED = {*MATMULS, *GEMMS, *CONVOLUTIONS, *ATTENTIONS, "ConvTranspose"}
RECURRENT = {"LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"}
# These multiply as much, and are not counted.
UNCOUNTED = {*RECURRENT, "Einsum", "MultiHeadAttention", "GroupQueryAttention", "DeformConv"}


def count_macs(op_type: str, inputs: Sequence[Shape], output: Shape) -> int | None:
    """Count the MACs of one node: 0 for an operator that has none, and None where they cannot be counted."""
    if op_type not in COUNTED:
        return None if op_type in UNCOUNTED else 0
    first = inputs[0] if inputs else None
    if not first or output is None:
        return None
    if op_type in MATMULS:
        # A fused MatMul can take its first operand transposed.
        transposed = len(first) > 1 < len(output) and first[-2] != output[-2] and first[-1] == output[-2]
        return prod(output) * first[-2 if transposed and op_type != "MatMul" else -1]
    if op_type in GEMMS:
        return prod(first) * output[-1]
    if op_type in ATTENTIONS:
        return _attention(first, inputs, output)
    position = CONVOLUTIONS.get(op_type, 1)
    weight = inputs[position] if position < len(inputs) else None
    if not weight or len(weight) != len(first):
        return None
    return prod(first if op_type == "ConvTranspose" else output) * prod(weight[1:])


def _attention(first: Sequence[int], inputs: Sequence[Shape], output: Sequence[int]) -> int | None:
    """Count the MACs of ORT's own Attention, which projects to Q, K and V itself. ONNX's takes them ready made."""
    if len(first) != 3 or len(output) != 3 or any(shape and len(shape) > 2 for shape in inputs[1:3]):
        return None
    (batch, length, width), hidden = first, output[-1]
    return batch * length * hidden * (3 * width + 2 * length)
