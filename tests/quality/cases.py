"""Small models and programs on which a careless check passes a broken variant, or refuses a good one."""

import sys
from itertools import pairwise

import numpy as np
from onnx import helper, numpy_helper

from tests import models
from tests.models import BOOL, INT64, node, tensor

SIDE, ANCHORS, CLASSES = 64, 256, 6
LENGTH = 100_000


def samples(folder, count, make):
    """`make` takes a generator, and gives the arrays of one sample."""
    (folder / "data").mkdir()
    rng = np.random.default_rng(5)
    for number in range(count):
        np.savez(folder / f"data/{number:03}.npz", **make(rng))
    return "data"


def pictures(rng):
    return {"image": np.kron(rng.random((1, 3, 8, 8)), np.ones((SIDE // 8, SIDE // 8))).astype("f")}


def _detector():
    """Its nodes and weights, up to `boxes` in pixels and `scores`, each with the anchors along the last axis."""
    rng, nodes, weights = np.random.default_rng(1), [], {}

    def conv(source, name, before, after, kernel, stride=1, gain=1.4, bias=0.0):
        shape = (after, before, kernel, kernel)
        weights[f"{name}.w"] = rng.normal(0, gain / (before * kernel**2) ** 0.5, shape).astype("f")
        weights[f"{name}.b"] = np.full(after, bias, "f")
        shifts = {"strides": [stride] * 2, "pads": [kernel // 2] * 4}
        nodes.append(node("Conv", [source, f"{name}.w", f"{name}.b"], [name], name, **shifts))

    source = "image"
    for number, (before, after) in enumerate(pairwise([3, 64, 96, 96, 96, 96])):
        conv(source, f"conv{number}", before, after, 3, stride=2 if number < 2 else 1)
        nodes.append(node("Relu", [f"conv{number}"], [source := f"relu{number}"]))
    conv(source, "box_head", 96, 4, 1, gain=0.5)
    conv(source, "class_head", 96, CLASSES, 1, gain=5, bias=-5.0)
    for head, width in (("box_head", 4), ("class_head", CLASSES)):
        weights[f"{head}.shape"] = np.array([1, width, ANCHORS])
        nodes.append(node("Reshape", [head, f"{head}.shape"], [f"{head}.flat"]))
    cells = 40.0 * np.indices((16, 16)).reshape(2, -1)
    weights |= {"cells": np.r_[cells, np.full_like(cells, 30)][None].astype("f"), "reach": np.float32(20)}
    nodes += [node("Sigmoid", ["box_head.flat"], ["share"]), node("Mul", ["share", "reach"], ["moved"])]
    nodes += [node("Add", ["moved", "cells"], ["boxes"]), node("Sigmoid", ["class_head.flat"], ["scores"])]
    return nodes, weights


def joined_detector(path):
    nodes, weights = _detector()
    nodes.append(node("Concat", ["boxes", "scores"], ["output0"], axis=1))
    outputs = [tensor("output0", [1, 4 + CLASSES, ANCHORS])]
    return models.save(path, nodes, [tensor("image", [1, 3, SIDE, SIDE])], outputs, weights)


def detector_with_nms(path):
    nodes, weights = _detector()
    weights |= {"most": np.array([50]), "overlap": np.float32([0.5]), "least": np.float32([0.25])}
    weights |= {"zero": np.array(0), "one": np.array(1), "two": np.array(2)}
    nodes += [
        node("Transpose", ["boxes"], ["rows"], perm=[0, 2, 1]),
        node("NonMaxSuppression", ["rows", "scores", "most", "overlap", "least"], ["kept"], center_point_box=1),
        node("Gather", ["kept", "one"], ["labels"], axis=1),
        node("Gather", ["kept", "two"], ["anchors"], axis=1),
        node("Gather", ["rows", "zero"], ["first"]),
        node("Gather", ["first", "anchors"], ["found"]),
        node("GatherND", ["scores", "kept"], ["confidence"]),
    ]
    outputs = [tensor("found", ["n", 4]), tensor("confidence", ["n"]), tensor("labels", ["n"], INT64)]
    return models.save(path, nodes, [tensor("image", [1, 3, SIDE, SIDE])], outputs, weights)


def _branch(name, nodes, shape, weights):
    tensors = [numpy_helper.from_array(np.asarray(array, "f"), own) for own, array in weights.items()]
    return helper.make_graph(nodes, name, [], [tensor(nodes[-1].output[0], shape)], tensors)


def two_powers(path):
    """Each branch has a constant of the same name."""
    branches = {
        f"{side}_branch": _branch(side, [node("Pow", ["x", "power"], [side])], [LENGTH], {"power": power})
        for side, power in (("then", -1), ("else", 4))
    }
    inputs = [tensor("x", [LENGTH]), tensor("usual", [], BOOL)]
    return models.save(path, [node("If", ["usual"], ["y"], **branches)], inputs, [tensor("y", [LENGTH])])


def power_with_a_default(path):
    inputs, weights = [tensor("x", [LENGTH]), tensor("power", [])], {"power": np.float32(-1)}
    return models.save(path, [node("Pow", ["x", "power"], ["y"])], inputs, [tensor("y", [LENGTH])], weights)


def program(folder, body):
    """`body` has `session`, of m.onnx."""
    head = "import numpy as np, onnxruntime as ort\noptions = ort.SessionOptions()\noptions.intra_op_num_threads = 1\n"
    head += 'session = ort.InferenceSession("m.onnx", options, providers=["CPUExecutionProvider"])\n'
    (folder / "app.py").write_text(head + body)
    return [sys.executable, str(folder / "app.py")]


WORDS, WIDTH = 32, 64


def decoder_with_fragile_steps(folder):
    """Both branches compute one function. The cached one passes through a matrix that 8 bits cannot hold."""
    rng = np.random.default_rng(2)
    table, head = rng.normal(size=(WORDS, WIDTH)), rng.normal(0, 0.4, (WIDTH, WORDS))
    rotations = [np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0] for _ in range(2)]
    narrow = rotations[0] * np.geomspace(1, 1e-3, WIDTH) @ rotations[1]
    shape = ["batch_size", "sequence_length", WORDS]
    steps = [node("MatMul", ["h", "narrow"], ["n"]), node("MatMul", ["n", "undo"], ["stepped"])]
    branches = {
        "then_branch": _branch("steps", steps, shape, {"narrow": narrow, "undo": np.linalg.solve(narrow, head)}),
        "else_branch": _branch("prompt", [node("MatMul", ["h", "head"], ["whole"])], shape, {"head": head}),
    }
    nodes = [node("Gather", ["table", "input_ids"], ["h"]), node("Unsqueeze", ["h", "one"], ["new"])]
    nodes.append(node("If", ["use_cache_branch"], ["logits"], **branches))
    inputs, outputs = [tensor("input_ids", shape[:2], INT64), tensor("use_cache_branch", [1], BOOL)], []
    for part in ("0.key", "0.value"):
        nodes.append(node("Concat", [f"past_key_values.{part}", "new"], [f"present.{part}"], axis=2))
        inputs.append(tensor(f"past_key_values.{part}", ["batch_size", 1, "past_sequence_length", WIDTH]))
        outputs.append(tensor(f"present.{part}", ["batch_size", 1, "total", WIDTH]))
    weights = {"table": table.astype("f"), "one": np.array([1])}
    return models.save(folder / "m.onnx", nodes, inputs, [tensor("logits", shape), *outputs], weights)


def drifting_stream(path):
    """Its state turns and hardly fades, so the rounding of that turn builds up."""
    rng = np.random.default_rng(3)
    weights = {"turn": (0.9997 * np.linalg.qr(rng.normal(size=(128, 128)))[0]).astype("f")}
    nodes = [node("MatMul", ["state", "turn"], ["turned"]), node("Sub", ["turned", "chunk"], ["next_state"])]
    nodes.append(node("Neg", ["next_state"], ["y"]))
    inputs, outputs = (
        [tensor(name, [1, 128]) for name in names] for names in (("chunk", "state"), ("y", "next_state"))
    )
    return models.save(path, nodes, inputs, outputs, weights)


def voice(path, seed=0):
    """As VITS does, it adds noise before its last layer."""
    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(0, 128**-0.5, (128, 128)).astype("f") for name in ("w0", "w1")}
    nodes = [node("MatMul", ["x", "w0"], ["mean"]), node("RandomNormalLike", ["mean"], ["noise"])]
    nodes += [node("Add", ["mean", "noise"], ["z"]), node("MatMul", ["z", "w1"], ["y"])]
    return models.save(path, nodes, [tensor("x", [32, 128])], [tensor("y", [32, 128])], weights)


def rows(rng):
    return {"x": rng.normal(size=(32, 128)).astype("f")}
