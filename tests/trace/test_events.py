import json

import pytest

from bench.explain.events import read_profile
from bench.explain.profile import take_trace
from bench.explain.tables import per_node
from tests import models
from tests.conftest import baseline_of


def event(name, start, duration, op_type=None, provider="CPUExecutionProvider"):
    common = {"name": name, "cat": "Session", "ts": start, "dur": duration, "tid": 1, "args": {}}
    node = {"name": f"{name}_kernel_time", "cat": "Node", "args": {"op_name": op_type, "provider": provider}}
    return common | node if op_type else common


def test_time_inside_a_loop_counts_once_and_a_gpu_node_is_a_launch(tmp_path):
    events = [event("step", 110, 30, "Sin"), event("step", 150, 30, "Sin"), event("loop", 100, 100, "Loop")]
    events += [event("conv", 200, 5, "Conv", "CUDAExecutionProvider"), event("model_run", 90, 200)]
    (tmp_path / "t.json").write_text(json.dumps(events))
    table = per_node(read_profile(tmp_path / "t.json").events, 0)
    assert table[["op_type", "timing", "calls"]].values.tolist() == [
        ["Sin", "cpu", 2],
        ["Loop", "cpu", 1],
        ["Conv", "launch", 1],
    ]
    assert table["self_ms"].tolist() == pytest.approx([0.06, 0.04, 0.005])


def test_a_real_trace_gives_calls_per_inference(set_up, scenario, tmp_path):
    setup = set_up(scenario(model=models.looping(tmp_path / "m.onnx", 20)))
    trace = take_trace(setup.tuner.executor, baseline_of(setup), runs=3)
    calls = trace.nodes.set_index("node")["calls"]
    assert (calls["step"], calls["loop"]) == (20, 1)


@pytest.mark.slow
def test_a_call_with_many_events_is_traced_few_times(set_up, scenario, tmp_path):
    setup = set_up(scenario(model=models.looping(tmp_path / "m.onnx", 6000)))
    trace = take_trace(setup.tuner.executor, baseline_of(setup), runs=32)
    assert 4 <= trace.events["run"].nunique() <= 24
