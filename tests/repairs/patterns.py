"""A model with each slow pattern, at a size for tests or for benchmarks."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

node, FLOAT = helper.make_node, TensorProto.FLOAT


def _model(nodes, shape, weights, output=None, listed=()):
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    inputs = [helper.make_tensor_value_info(name, FLOAT, own) for name, own in [("x", shape), *listed]]
    graph = helper.make_graph(
        nodes, "pattern", inputs, [output or helper.make_tensor_value_info("y", FLOAT, None)], initializers
    )
    opsets = [helper.make_opsetid(*each) for each in (("", 17), ("ai.onnx.ml", 3), ("com.microsoft", 1))]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets)


def _floats(*shape):
    return np.random.default_rng(sum(shape)).normal(0, 0.1, shape).astype(np.float32)


def _bytes(*shape):
    return np.random.default_rng(0).integers(-127, 128, shape, np.int8)


def weights_as_inputs(width=16):
    weights = {"w": _floats(width, width, 3, 3)} | {name: 1 + _floats(width) for name in "sbmv"}
    nodes = [node("Conv", ["x", "w"], ["c"]), node("BatchNormalization", ["c", *"sbmv"], ["y"])]
    return _model(nodes, [1, width, 56, 56], weights, listed=[(name, own.shape) for name, own in weights.items()])


def zipmap(width=16, labels=None):
    labels = labels or [f"class {number}" for number in range(width)]
    row = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(FLOAT, []))
    nodes = [
        node("Softmax", ["x"], ["p"]),
        node("ZipMap", ["p"], ["y"], domain="ai.onnx.ml", classlabels_strings=labels),
    ]
    return _model(nodes, [100, width], {}, helper.make_value_info("y", helper.make_sequence_type_proto(row)))


def nbits_level(width=64, bits=4):
    weights = {
        "q": _bytes(width, width // 32, 4 * bits).view(np.uint8),
        "s": np.full(width * width // 32, 0.01, np.float32),
    }
    own = {"K": width, "N": width, "bits": bits, "block_size": 32}
    return _model([node("MatMulNBits", ["x", "q", "s"], ["y"], domain="com.microsoft", **own)], [4, width], weights)


def conv_integer(width=16):
    weights = {"w": _bytes(width, width, 3, 3).view(np.uint8), "wz": np.uint8(120), "ws": np.float32(0.002)}
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["q", "s", "z"]),
        node("Mul", ["s", "ws"], ["both"]),
        node("ConvInteger", ["q", "w", "z", "wz"], ["i"], pads=[1] * 4, strides=[1, 2]),
        node("Cast", ["i"], ["f"], to=FLOAT),
        node("Mul", ["f", "both"], ["y"]),
    ]
    return _model(nodes, [1, width, 56, 56], weights)


def denormal_weights(width=16):
    weight = _floats(width, width)
    weight[::4] = 1e-40
    return _model([node("MatMul", ["x", "w"], ["y"])], [64, width], {"w": weight})


def einsum_weights(width=16, equation="abc,cd->abd"):
    first, weight = equation.replace("...", "xy").partition("->")[0].split(",")
    sizes = {"a": 1, "x": 2, "y": 3, "b": 16, "c": width, "d": width + 1, "e": 5}
    nodes = [node("Einsum", ["x", "w"], ["y"], equation=equation)]
    return _model(nodes, [*map(sizes.get, first)], {"w": _floats(*map(sizes.get, weight))})


def signed_activations(width=16):
    weights = {
        "w": _bytes(width, width, 3, 3),
        "s": np.float32(0.02),
        "ws": np.float32(0.0005),
        "z": np.int8(-7),
        "wz": np.int8(0),
    }
    nodes = [
        node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        node("QLinearConv", ["q", "s", "z", "w", "ws", "wz", "s", "z"], ["c"], pads=[1] * 4),
        node("QLinearAdd", ["c", "s", "z", "q", "s", "z", "s", "z"], ["sum"], domain="com.microsoft"),
        node("MaxPool", ["sum"], ["p"], kernel_shape=[2, 2]),
        node("DequantizeLinear", ["p", "s", "z"], ["y"]),
    ]
    return _model(nodes, [1, width, 56, 56], weights)


def dequantized_weights(width=16):
    weights = {"q": _bytes(width, width), "s": 0.01 + _floats(width) / 100, "z": _bytes(width)}
    nodes = [node("DequantizeLinear", ["q", "s", "z"], ["w"], axis=0), node("Gemm", ["x", "w"], ["y"], transB=1)]
    return _model(nodes, [8, width], weights)


def depthwise_conv1d(width=16):
    nodes = [
        node("Conv", ["x", "w", "b"], ["y"], group=width, pads=[30, 0], dilations=[1], strides=[1], kernel_shape=[31])
    ]
    return _model(nodes, [1, width, 500], {"w": _floats(width, 1, 31), "b": _floats(width)})


def constant_power(width=16, exponent=-0.5):
    """Inside a branch."""
    branch = helper.make_graph(
        [node("Pow", ["x", "e"], ["p"])], "branch", [], [helper.make_tensor_value_info("p", FLOAT, None)]
    )
    nodes = [node("If", ["always"], ["y"], then_branch=branch, else_branch=branch)]
    return _model(nodes, [width, 1024], {"e": np.float32(exponent), "always": np.array(True)})
