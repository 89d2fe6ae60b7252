"""Small ONNX models for tests."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SCENARIOS = Path(__file__).parent.parent / "scenarios"
RANKER, CONVNET = SCENARIOS / "models/ranker.onnx", SCENARIOS / "models/convnet.onnx"
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
node = helper.make_node


def tensor(name, shape, kind=FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def save(path, nodes, inputs, outputs, weights=None, opset=17, ir_version=8, **options):
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, ir_version=ir_version, opset_imports=opsets), path, **options)
    return path


def matmuls(path, layers=2, width=128, rows=32, name="x", seed=0, **options):
    rng = np.random.default_rng(seed)
    weights = {f"w{n}": rng.normal(0, width**-0.5, (width, width)).astype(np.float32) for n in range(layers)}
    names = [name, *(f"h{n}" for n in range(layers))]
    nodes = [node("MatMul", [names[n], f"w{n}"], [names[n + 1]], f"layer{n}") for n in range(layers)]
    return save(path, nodes, [tensor(name, [rows, width])], [tensor(names[-1], [rows, width])], weights, **options)


def lookup(path, rows=10):
    nodes = [
        node("Cast", ["ids"], ["wide"], to=INT64),
        node("Reshape", ["wide", "flat"], ["indices"]),
        node("Gather", ["table", "indices"], ["y"]),
    ]
    weights = {"table": np.ones((rows, 4), np.float32), "flat": np.array([-1])}
    return save(path, nodes, [tensor("ids", ["batch", "length"], TensorProto.INT32)], [tensor("y", None)], weights)


def reshaping(path):
    """Runs only where its input has a multiple of 181 elements."""
    nodes = [node("Reshape", ["x", "shape"], ["y"])]
    return save(path, nodes, [tensor("x", ["n", "c", "h", "w"])], [tensor("y", None)], {"shape": np.array([-1, 181])})


def noisy(path):
    nodes = [node("RandomNormalLike", ["x"], ["noise"]), node("Relu", ["x"], ["steady"])]
    return save(path, nodes, [tensor("x", [4, 4])], [tensor("noise", [4, 4]), tensor("steady", [4, 4])])


def looping(path, steps):
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("Sin", ["state"], ["next"], "step")],
        "body",
        [tensor("i", [], INT64), tensor("go", [], BOOL), tensor("state", [64, 64])],
        [tensor("go_on", [], BOOL), tensor("next", [64, 64])],
    )
    nodes = [node("Loop", ["steps", "always", "x"], ["y"], "loop", body=body)]
    weights = {"steps": np.array(steps), "always": np.array(True)}
    return save(path, nodes, [tensor("x", [64, 64])], [tensor("y", [64, 64])], weights)


def foldable(path, size=200_000, sines=1):
    """Nearly all of its work is on a constant, so it is many times faster at any level but `disabled`."""
    names = ["constant", *(f"sine{n}" for n in range(1, sines)), "folded"]
    nodes = [node("Sin", [names[n]], [names[n + 1]], f"sine{n}" if n else "<b>=1+1</b>") for n in range(sines)]
    nodes += [node("ReduceMax", ["folded"], ["top"]), node("Add", ["in:0", "top"], ["y"])]
    weights = {"constant": np.linspace(0, 1, size, dtype=np.float32)}
    return save(path, nodes, [tensor("in:0", [8])], [tensor("y", [8])], weights)


def padded_pool(path):
    """ORT 1.24.1 and earlier fold the Pad into the MaxPool, which then ignores the zeros that should win."""
    nodes = [node("Sub", ["x", "two"], ["negative"]), node("Pad", ["negative", "pads"], ["padded"])]
    nodes.append(node("MaxPool", ["padded"], ["y"], kernel_shape=[3, 3]))
    weights = {"two": np.float32(2), "pads": np.array([0, 0, 1, 1] * 2)}
    return save(path, nodes, [tensor("x", [1, 16, 64, 64])], [tensor("y", [1, 16, 64, 64])], weights)
