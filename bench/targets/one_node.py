"""A model of one node with a weight, for trying a provider or timing the machine."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

from bench.core.workload import InputNote, Shape, Workload


def one_node(folder: Path, op_type: str, shape: tuple[int, ...], weight: tuple[int, ...]) -> tuple[Path, Workload]:
    """Write the model and its feed. Its input and output have one shape, and the input and the weight hold ones."""
    model, feed = folder / f"one-{op_type}.onnx", folder / f"one-{op_type}.npz"
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    weights = [numpy_helper.from_array(np.ones(weight, np.float32), "w")]
    graph = helper.make_graph([helper.make_node(op_type, ["x", "w"], ["y"])], op_type, [x], [y], weights)
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), model)
    np.savez(feed, np.ones(shape, np.float32))
    note = InputNote(name="x", dtype="float32", shape=shape, values="all 1")
    return model, Workload(shapes=(Shape(label=op_type, inputs=(note,), feeds=(str(feed),)),))
