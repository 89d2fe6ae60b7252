"""Models with a known slowdown."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.harness import OUT


def _save(name: str, nodes: list[onnx.NodeProto], shape: Sequence[int | str], weights: dict[str, np.ndarray]) -> Path:
    source = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(
        nodes, name, [source], [result], [numpy_helper.from_array(a, n) for n, a in weights.items()]
    )
    OUT.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), OUT / f"{name}.onnx")
    return OUT / f"{name}.onnx"


def _weight(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)


def chain(layers: int) -> Path:
    """Equal layers, so that 21 are 5% more work than 20."""
    names = ["x", *(f"h{n}" for n in range(layers))]
    nodes = [helper.make_node("MatMul", [names[n], "w"], [names[n + 1]]) for n in range(layers)]
    rotation = np.linalg.qr(_weight(256, 256))[0]
    return _save(f"chain-{layers}", nodes, [160, 256], {"w": rotation})


def attention() -> Path:
    """Its tensors grow with the square of the length, and so does ORT's arena."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["q"]),
        helper.make_node("Transpose", ["q"], ["k"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["q", "k"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("MatMul", ["shares", "q"], ["y"]),
    ]
    return _save("attention", nodes, [24, "length", 16], {"w": _weight(16, 16)})


def many_nodes() -> Path:
    """Thousands of small nodes, many of them constant, which take long to optimize."""
    nodes, weights = [], dict[str, np.ndarray]()
    for n in range(600):
        weights |= {f"w{n}": _weight(32, 32) * (1 + n / 1e4), f"b{n}": _weight(1, 32) / (n + 1)}
        nodes += [
            helper.make_node("Transpose", [f"w{n}"], [f"t{n}"]),
            helper.make_node("MatMul", [f"h{n}" if n else "x", f"t{n}"], [f"m{n}"]),
            helper.make_node("Add", [f"m{n}", f"b{n}"], [f"a{n}"]),
            helper.make_node("Tanh", [f"a{n}"], [f"h{n + 1}"]),
        ]
    return _save("many-nodes", nodes, [4, 32], weights)


def half_constant() -> Path:
    """A chain beside a slightly longer one that starts from a constant, so that folding it gains a little over 2x."""
    nodes = [
        helper.make_node("MatMul", [f"{start}{n or ''}", "w"], [f"{start}{n + 1}"])
        for start, layers in (("c", 22), ("x", 20))
        for n in range(layers)
    ]
    weights = {"w": np.linalg.qr(_weight(256, 256))[0], "c": _weight(160, 256)}
    return _save("half-constant", [*nodes, helper.make_node("Add", ["c22", "x20"], ["y"])], [160, 256], weights)


def with_lrn() -> Path:
    """The first stages of AlexNet."""
    nodes = [
        helper.make_node("Conv", ["x", "w1"], ["a"], "conv1", strides=[4, 4]),
        helper.make_node("Relu", ["a"], ["b"], "relu1"),
        helper.make_node("LRN", ["b"], ["c"], "norm1", size=5),
        helper.make_node("MaxPool", ["c"], ["d"], "pool1", kernel_shape=[3, 3], strides=[2, 2]),
        helper.make_node("Conv", ["d", "w2"], ["e"], "conv2"),
        helper.make_node("Relu", ["e"], ["y"], "relu2"),
    ]
    return _save("lrn", nodes, [1, 3, 227, 227], {"w1": _weight(96, 3, 11, 11), "w2": _weight(64, 96, 3, 3)})


def with_half_gemm() -> Path:
    """A float16 Gemm between float layers."""
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["a"], "expand"),
        helper.make_node("Tanh", ["a"], ["b"], "tanh"),
        helper.make_node("Cast", ["b"], ["c"], "to_half", to=TensorProto.FLOAT16),
        helper.make_node("Gemm", ["c", "w2"], ["d"], "project", transB=1),
        helper.make_node("Cast", ["d"], ["e"], "to_float", to=TensorProto.FLOAT),
        helper.make_node("Softmax", ["e"], ["y"], "softmax"),
    ]
    return _save("gemm", nodes, [14, 256], {"w1": _weight(256, 1024), "w2": _weight(1024, 1024).astype(np.float16)})
