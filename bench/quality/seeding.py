"""A copy of a model whose random operators give the same noise in every call, so that its outputs can be compared.

ORT's own seeds cannot do that. Its generators keep a state from call to call, mix in the index of the node, which any
optimization changes, and differ between providers. So each random operator reads from a fixed table instead.
"""

import mmap
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, inliner, numpy_helper

from bench.core.disk import link_or_copy
from bench.core.external_data import external_files
from bench.scenario.index_limits import all_graphs, all_nodes
from bench.scenario.model import parse_model

DRAWS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
# A prime, so that the noise does not repeat along any usual axis.
TABLE_SIZE = 65_537
# The table is read with Range, and the type of an input is taken with CastLike.
RANGE_OPSET, CAST_LIKE_OPSET = 11, 15
TRAINING_MODE = 2


def seeded_copy(path: Path, folder: Path) -> Path | None:
    """Save a seeded copy in a new `folder`. Return None where the model draws no noise, or cannot be changed."""
    if path.suffix == ".ort" or not _mentions(path, ("Random", "Bernoulli", "Multinomial", "Dropout")):
        return None
    model = seeded(parse_model(path))
    if model is None:
        return None
    folder.mkdir(parents=True)
    for name in external_files(model, path, lambda name: path.parent / name if name else path):
        link_or_copy((path.parent / name).resolve(), folder / name)
    (folder / path.name).write_bytes(model.SerializeToString())
    return folder / path.name


def _mentions(path: Path, words: tuple[str, ...]) -> bool:
    """Search the file's bytes, which is far quicker than to parse a large model."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(word.encode()) >= 0 for word in words)


def seeded(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Return a seeded copy, or None where the model draws no noise or its opset is too old."""
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
    nodes = [*all_nodes(model.graph), *(node for function in model.functions for node in function.node)]
    switched_off = _false_constants(model.graph)
    if opset < RANGE_OPSET or not any(_draws_noise(node, switched_off) for node in nodes):
        return None
    model, writer = inliner.inline_local_functions(model), _Writer(opset)
    replace_nodes(model, lambda node: writer.in_place_of(node) if _draws_noise(node, switched_off) else [node])
    return model


def replace_nodes(model: onnx.ModelProto, replacement: Callable[[NodeProto], list[NodeProto]]) -> None:
    # Inner graphs first, since an outer one is rebuilt from copies of its nodes.
    for graph in reversed([*all_graphs(model.graph)]):
        rebuilt = [new for node in graph.node for new in replacement(node)]
        del graph.node[:]
        graph.node.extend(rebuilt)


def _false_constants(graph: onnx.GraphProto) -> set[str]:
    tensors = {tensor.name: tensor for part in all_graphs(graph) for tensor in part.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in all_nodes(graph) if node.op_type == "Constant"}
    flags = [name for name, tensor in tensors.items() if tensor.data_type == TensorProto.BOOL and not tensor.dims]
    return {name for name in flags if not numpy_helper.to_array(tensors[name])}


def _draws_noise(node: NodeProto, switched_off: set[str]) -> bool:
    if node.domain not in ("", "ai.onnx"):
        return False
    if node.op_type == "Dropout":
        return any(name and name not in switched_off for name in node.input[TRAINING_MODE:])
    return node.op_type in DRAWS


class _Writer:
    def __init__(self, opset: int) -> None:
        self._opset, self._numbers = opset, count()
        self._twins = Counter[tuple[str, ...]]()
        self._nodes: list[NodeProto] = []
        self._seed = 0

    def in_place_of(self, node: NodeProto) -> list[NodeProto]:
        """Names and orders change between variants, so only twins, which a careless tool merges, get other noise."""
        twin = node.op_type, *node.input
        self._nodes, self._seed = [], self._twins[twin]
        self._twins[twin] += 1
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "Dropout":
            results = self._dropout(*node.input)
        elif node.op_type == "Multinomial":
            results = [self._multinomial(node.input[0], given)]
        else:
            results = [self._typed(self._draw(node, given), given.get("dtype"), *node.input)]
        outputs = [(result, output) for result, output in zip(results, node.output, strict=False) if output]
        return [*self._nodes, *(helper.make_node("Identity", [result], [output]) for result, output in outputs)]

    def _draw(self, node: NodeProto, given: dict[str, Any]) -> str:
        shape = self._op("Shape", node.input[0]) if node.input else self._constant(np.array(given["shape"], np.int64))
        rng = np.random.default_rng(self._seed)
        if node.op_type.startswith("RandomNormal"):
            return self._noise(rng.normal(given.get("mean", 0.0), given.get("scale", 1.0), TABLE_SIZE), shape)
        uniform = self._noise(rng.uniform(given.get("low", 0.0), given.get("high", 1.0), TABLE_SIZE), shape)
        if node.op_type == "Bernoulli":
            return self._op("Less", uniform, self._op("Cast", node.input[0], to=TensorProto.FLOAT))
        return uniform

    def _multinomial(self, logits: str, given: dict[str, Any]) -> str:
        """The largest of the logits plus Gumbel noise has the distribution of their softmax."""
        rows = self._op("Reshape", self._op("Cast", logits, to=TensorProto.FLOAT), self._ints(0, 1, -1))
        shape = self._op("Mul", self._op("Shape", rows), self._ints(1, given.get("sample_size", 1), 1))
        noise = self._noise(np.random.default_rng(self._seed).gumbel(size=TABLE_SIZE), shape)
        picks = self._op("ArgMax", self._op("Add", rows, noise), axis=2, keepdims=0)
        return self._op("Cast", picks, to=given.get("dtype", TensorProto.INT32))

    def _dropout(self, data: str, ratio: str, is_training: str) -> list[str]:
        """Return the names of its output and its mask."""
        share = self._op("Cast", ratio or self._constant(np.float32(0.5)), to=TensorProto.FLOAT)
        share = self._op("Mul", share, self._op("Cast", is_training, to=TensorProto.FLOAT))
        uniform = self._noise(np.random.default_rng(self._seed).random(TABLE_SIZE), self._op("Shape", data))
        mask = self._op("Not", self._op("Less", uniform, share))
        kept = self._op("Sub", self._constant(np.float32(1)), share)
        factor = self._op("Div", self._op("Cast", mask, to=TensorProto.FLOAT), kept)
        return [self._op("Mul", data, self._typed(factor, None, data)), mask]

    def _noise(self, table: Any, shape: str) -> str:
        size = self._op("ReduceProd", shape, keepdims=0)
        places = self._op("Range", self._constant(np.int64(0)), size, self._constant(np.int64(1)))
        places = self._op("Mod", places, self._constant(np.int64(TABLE_SIZE)))
        return self._op("Reshape", self._op("Gather", self._constant(table.astype(np.float32)), places), shape)

    def _typed(self, values: str, dtype: int | None, like: str | None = None) -> str:
        if dtype is None and like and self._opset >= CAST_LIKE_OPSET:
            return self._op("CastLike", values, like)
        return self._op("Cast", values, to=dtype or TensorProto.FLOAT)

    def _ints(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64))

    def _constant(self, value: Any) -> str:
        return self._op("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def _op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"bench/seeded/{next(self._numbers)}"
        self._nodes.append(helper.make_node(op_type, inputs, [output], output, **attributes))
        return output
