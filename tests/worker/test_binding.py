"""I/O binding runs for real on the CPU device, which is the narrowest seam to the GPU paths."""

import threading

import numpy as np
import onnxruntime as ort
import pytest

from bench.core.plan import Call
from bench.worker.binding import create_runner, to_device
from bench.worker.outputs import flatten
from tests import models


@pytest.mark.parametrize(
    "call",
    [
        Call(io_binding=True),
        Call(io_binding=True, tensors_on_device=True, one_at_a_time=True),
        Call(io_binding=True, graph_capture=True),
    ],
)
def test_each_call_sees_its_own_input(tmp_path, call):
    session = ort.InferenceSession(models.matmuls(tmp_path / "m.onnx"), providers=["CPUExecutionProvider"])
    run = create_runner(session, call.model_dump(), threading.Lock())
    for fill in (1, 2):
        feed = {"x": np.full((32, 128), fill, np.float32)}
        outputs = run(to_device(feed, call.model_dump()) if call.tensors_on_device else feed)
        np.testing.assert_allclose(flatten(["y"], outputs)["y"], session.run(None, feed)[0])


def test_sequences_and_maps_become_plain_arrays():
    arrays = flatten(["scores"], [[{"b": 0.25, "a": 0.75}]])
    assert {name: a.tolist() for name, a in arrays.items()} == {
        "scores[0].keys": ["a", "b"],
        "scores[0].values": [0.75, 0.25],
    }
