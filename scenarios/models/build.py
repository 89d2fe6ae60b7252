"""Build the small models that the examples use. Their weights are random: they are for timing only."""

from itertools import count
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Builder:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []
        self._rng, self._ids = np.random.default_rng(0), count()

    def weight(self, *shape: int, fan_in: int) -> str:
        values = self._rng.normal(0, (2 / fan_in) ** 0.5, shape).astype(np.float32)
        self._weights.append(numpy_helper.from_array(values, f"weight_{next(self._ids)}"))
        return self._weights[-1].name

    def node(self, op_type: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{op_type}_{next(self._ids)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def name(self, x: str, name: str) -> None:
        self._nodes.append(helper.make_node("Identity", [x], [name], name))

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.node("MatMul", x, self.weight(inputs, outputs, fan_in=inputs))
        return self.node("Add", product, self.weight(outputs, fan_in=100))

    def conv(self, x: str, inputs: int, outputs: int, stride: int = 1) -> str:
        weights = self.weight(outputs, inputs, 3, 3, fan_in=9 * inputs), self.weight(outputs, fan_in=100)
        return self.node("Conv", x, *weights, pads=[1] * 4, strides=[stride] * 2)

    def save(self, name: str, source: onnx.ValueInfoProto, logits: str, classes: int, state: int = 0) -> None:
        """`state` is the width of an input `state` and an output `new_state`, if there are any."""
        self._nodes.append(helper.make_node("Softmax", [logits], ["scores"], "Softmax"))
        scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch", classes])
        ends = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, None, state])
            for n in ("state", "new_state")
            if state
        ]
        graph = helper.make_graph(self._nodes, name, [source, *ends[:1]], [scores, *ends[1:]], self._weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))


def ranker() -> None:
    """Scores a list of items, in about 0.1 ms."""
    net = Builder()
    x = net.node("Relu", net.dense("features", 32, 96))
    for _ in range(3):
        x = net.node("Add", x, net.node("Tanh", net.dense(x, 96, 96)))
    logits = net.dense(net.node("ReduceMean", x, axes=[1], keepdims=0), 96, 8)
    net.save("ranker", helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", "items", 32]), logits, 8)


def convnet(name: str, first_activation: str) -> None:
    """A residual image classifier, of a few milliseconds."""
    net = Builder()
    x = net.node(first_activation, net.conv("image", 3, 32, stride=2))
    for _ in range(3):
        inner = net.conv(net.node("Relu", net.conv(x, 32, 32)), 32, 32)
        x = net.node("Relu", net.node("Add", x, inner))
    logits = net.dense(net.node("Flatten", net.node("GlobalAveragePool", x)), 32, 10)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, "height", "width"])
    net.save(name, image, logits, 10)


def detector() -> None:
    """Tells speech from silence in a chunk of audio, with a recurrent state, in about 0.03 ms."""
    net = Builder()
    x = net.node("Relu", net.dense("chunk", 256, 128))
    state = net.node("Tanh", net.node("Add", net.dense(x, 128, 128), net.dense(net.node("Sigmoid", "state"), 128, 128)))
    net.name(state, "new_state")
    logits = net.dense(net.node("ReduceMean", state, axes=[0], keepdims=0), 128, 2)
    net.save("detector", helper.make_tensor_value_info("chunk", TensorProto.FLOAT, ["batch", 256]), logits, 2, 128)


if __name__ == "__main__":
    ranker()
    convnet("convnet", "Relu")
    # A later version that is slower, for `compare`, `diff` and `layers`.
    convnet("convnet-next", "Softplus")
    detector()
