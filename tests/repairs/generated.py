"""Seeded graphs that put a pattern in awkward surroundings, and the comparison of their outputs in ORT."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from bench.model.repair_registry import apply_repair

ODD_FLOATS = [np.inf, -np.inf, np.nan, 0.0, -0.0]
PLACEMENTS = ("plain", "branches", "loop")


class Builder:
    """One graph under construction. A subgraph is a Builder of its own, which shares the model's inputs."""

    def __init__(self, seed, outer=None):
        self.rng = outer.rng if outer else np.random.default_rng(seed)
        self.opset = outer.opset if outer else int(self.rng.choice([11, 13, 17, 21]))
        self.top = outer.top if outer else self
        self.nodes, self.initializers, self.outputs = [], [], []
        self.inputs, self.feed, self.overrides = [], {}, {}
        # These are the names that a repair would like to use, and sibling subgraphs use the same ones.
        self._names = (f"repair_{number}" for number in count(100 if outer else 0))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return self.rng.random() < share

    def floats(self, shape, dtype=np.float32, odd=ODD_FLOATS):
        """In half of the tensors, some elements are odd ones."""
        array = np.asarray(self.rng.normal(size=shape))
        if odd and self.chance(0.5):
            array = np.where(self.rng.random(shape) < 0.2, self.rng.choice(odd, shape), array)
        with np.errstate(over="ignore"):
            return array.astype(dtype)

    def integers(self, shape, dtype):
        return np.asarray(self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))

    def input(self, array, fixed_axes=()):
        """An input of the model, whose sizes are declared or left open."""
        name, is_static = f"input_{len(self.top.inputs)}", self.chance(0.3)
        shape = [size if is_static or axis in fixed_axes else None for axis, size in enumerate(array.shape)]
        self.top.inputs.append(helper.make_tensor_value_info(name, _type_of(array), shape))
        self.top.feed[name] = array
        return name

    def constant(self, array):
        name, tensor = next(self._names), numpy_helper.from_array(np.asarray(array))
        if self.chance(0.3):
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            tensor.name = name
            self.initializers.append(tensor)
        return name

    def weight(self, array, override=None):
        """A constant, or now and then a default that the caller overrides. Some are read elsewhere too."""
        array = np.asarray(array)
        if self.chance(0.1):
            name = f"default_{len(self.top.inputs)}"
            self.top.inputs.append(helper.make_tensor_value_info(name, _type_of(array), array.shape))
            self.top.initializers.append(numpy_helper.from_array(array, name))
            self.top.overrides[name] = np.asarray(array // 2 + 1 if override is None else override, array.dtype)
            return name
        name = self.constant(array)
        self.sometimes_shared(name)
        return name

    def sometimes_shared(self, name):
        """Make the value an output of the model, or have a subgraph read it. A subgraph has one output only."""
        if self is not self.top or self.chance(0.8):
            return
        if self.chance(0.5):
            self.outputs.append(self.op("Identity", name) if self._is_constant(name) else name)
            return
        branch = helper.make_graph([helper.make_node("Identity", [name], ["read"])], "reader", [], [_untyped("read")])
        self.outputs.append(self.op("If", self.input(np.array(True)), then_branch=branch, else_branch=branch))

    def op(self, op_type, *inputs, **attributes):
        return self.ops(1, op_type, *inputs, **attributes)[0]

    def ops(self, results, op_type, *inputs, **attributes):
        names = [next(self._names) for _ in range(results)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names

    def graph(self, outputs, inputs=()):
        return helper.make_graph(self.nodes, "generated", inputs, [*map(_untyped, outputs)], self.initializers)

    def model(self):
        opsets = [helper.make_opsetid(*each) for each in (("", self.opset), ("ai.onnx.ml", 1), ("com.microsoft", 1))]
        return helper.make_model(
            self.graph(dict.fromkeys(self.outputs), self.inputs), ir_version=10, opset_imports=opsets
        )

    def _is_constant(self, name):
        made = [node.output[0] for node in self.nodes if node.op_type == "Constant"]
        return name in made or any(tensor.name == name for tensor in self.initializers)


def _type_of(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def _untyped(name):
    return onnx.ValueInfoProto(name=name)


@dataclass
class Case:
    seed: int
    model: onnx.ModelProto
    feeds: list
    overrides: dict


def generate(pattern, seed, placements=PLACEMENTS):
    """`pattern(builder)` adds its nodes, and returns the name of a result that can be cast to double."""
    top = Builder(seed)
    placement, choices = top.pick(*placements), [{}]
    if placement == "plain":
        top.outputs.append(pattern(top))
    elif placement == "branches":
        flag = top.input(np.array(True))
        top.outputs.append(top.op("If", flag, then_branch=_branch(top, pattern), else_branch=_branch(top, pattern)))
        choices.append({flag: np.array(False)})
    else:
        top.outputs.append(_loop(top, pattern))
    return Case(seed, top.model(), [top.feed | choice for choice in choices], top.overrides)


def _branch(top, pattern):
    inner = Builder(None, top)
    return inner.graph([inner.op("Cast", pattern(inner), to=TensorProto.DOUBLE)])


def _loop(top, pattern):
    """One of the body's weights may be an input of the body, which hides an outer constant of the same name."""
    inner = Builder(None, top)
    result = inner.op("Cast", pattern(inner), to=TensorProto.DOUBLE)
    inputs = [helper.make_tensor_value_info("turn", TensorProto.INT64, [])]
    inputs.append(helper.make_tensor_value_info("again", TensorProto.BOOL, []))
    outputs, starts = [inner.op("Identity", "again")], []
    if inner.initializers and top.chance(0.5):
        tensor = inner.initializers.pop(top.rng.integers(len(inner.initializers)))
        array = numpy_helper.to_array(tensor)
        top.initializers.append(numpy_helper.from_array(np.full_like(array, 4), tensor.name))
        top.outputs.append(top.op("Identity", tensor.name))
        inputs.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, array.shape))
        outputs.append(inner.op("Identity", tensor.name))
        starts.append(top.input(array))
    body = inner.graph([*outputs, result], inputs)
    turns, always = top.constant(np.int64(1)), top.constant(True)
    return top.ops(len(starts) + 1, "Loop", turns, always, *starts, body=body)[-1]


def session_of(model):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model, feeds):
    """The outputs of all the calls, in one list."""
    session = session_of(model)
    return [output for feed in feeds for output in session.run(None, feed)]


def repaired_cases(name, pattern, seeds, placements=PLACEMENTS):
    """Each generated case that the repair matches, with its repaired model. A fair share of them must match."""
    matched = 0
    for seed in seeds:
        case, repaired = generate(pattern, seed, placements), onnx.ModelProto()
        repaired.CopyFrom(case.model)
        if apply_repair(repaired, name):
            matched += 1
            yield case, repaired
        else:
            assert repaired == case.model, f"seed {seed}"
    assert matched >= len(seeds) / 4


def assert_equal(before, after, seed, rtol=0.0, atol=0.0):
    """The same types and shapes, NaN and infinities in the same places, and the same numbers within the tolerance."""
    for old, new in zip(before, after, strict=True):
        assert (new.dtype, new.shape) == (old.dtype, old.shape), f"seed {seed}"
        np.testing.assert_allclose(new, old, rtol=rtol, atol=atol, err_msg=f"seed {seed}")


def outputs_before_and_after(name, pattern, seeds):
    """For each case that the repair matches: its seed, and the outputs of calls with and without overridden weights."""
    unrunnable = []
    for case, repaired in repaired_cases(name, pattern, seeds):
        feeds = [*case.feeds, *(feed | case.overrides for feed in case.feeds)]
        try:
            before = run(case.model, feeds)
        except (Fail, InvalidArgument, RuntimeException):
            # ORT's own fusions break a few valid graphs.
            unrunnable.append(case.seed)
            continue
        yield case.seed, before, run(repaired, feeds)
    assert len(unrunnable) <= len(seeds) / 50, unrunnable
