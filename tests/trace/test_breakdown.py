import pytest

from tests.trace.profiles import CUDA, calls, first_cuda_run
from tests.trace.test_events import event
from tests.trace.test_reading import read

CPU = "CPUExecutionProvider"


def parts(found):
    return found.breakdown.set_index("part")["ms"].to_dict()


def test_host_time_adds_up_to_the_call_and_the_gpu_is_counted_apart(tmp_path):
    found = read(tmp_path, first_cuda_run())
    on_host = {"before_nodes": 1, "launches": 509.05, "after_nodes": 1.95}
    assert parts(found) == pytest.approx(on_host | {"device_kernels": 2.07, "device_copies": 0.3})
    assert found.breakdown.query("where == 'host'")["share"].sum() == pytest.approx(1)
    assert found.findings[0].cause.startswith(
        "The host spends 509 ms on GPU nodes whose kernels take 2.07 ms. The likely cause is the first run"
    )
    assert "orphan_kernels" not in [warning.code for warning in found.warnings]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (calls(9400, 100), "copying the inputs to the device"),
        (calls(100, 9400), "waiting for the device to finish, and copying the outputs back"),
        (calls(100, 9400, kernels=[("gemm", 400, 9000, "a")]), "waiting for the GPU"),
        (calls(100, 9400, kernels=[("MemcpyDeviceToHost", 700, 9000, None)]), "copying the outputs back from"),
        (calls(9400, 100, count=1), "the first run"),
        (calls(9400, 100, count=1, kernels=[("MemcpyHostToDevice", 9, 9000, None)]), "copying the inputs"),
        (calls(9400, 100, CPU), "checking and preparing the inputs"),
    ],
)
def test_time_outside_nodes_is_said_first_with_its_likely_cause(tmp_path, events, cause):
    first = read(tmp_path, events).findings[0]
    assert first.code == "outside_nodes"
    assert first.cause.startswith("95% of a call of 10.0 ms lies outside any node, with 9.40 ms")
    assert f"The likely cause is {cause}" in first.cause


def test_a_call_that_is_spent_in_its_nodes_has_no_such_finding(tmp_path):
    assert [finding.code for finding in read(tmp_path, calls(5, 5, CPU)).findings] == ["dominant_operators"]


def test_a_replayed_graph_has_no_nodes_and_says_why(tmp_path):
    found = read(tmp_path, [*calls(5, 5, count=1), event("model_run", 1000, 80), event("model_run", 2000, 120)])
    assert parts(found) == {"no_node_events": 0.1}
    assert "CUDA graph" in found.findings[0].cause


def test_nested_and_parallel_nodes_count_once(tmp_path):
    events = [event("step", 20, 30, "Sin"), event("loop", 10, 50, "Loop"), event("side", 30, 50, "Cos") | {"tid": 2}]
    events += [event("copy", 90, 100, "MemcpyFromHost", CUDA), event("model_run", 0, 200)]
    own = parts(read(tmp_path, events))
    assert own.pop("cpu_nodes") + own.pop("copy_nodes") == pytest.approx(0.17)
    assert own == pytest.approx({"before_nodes": 0.01, "between_nodes": 0.01, "after_nodes": 0.01})
