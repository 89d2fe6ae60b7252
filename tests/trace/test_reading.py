import json
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bench
from bench.explain import reader
from bench.explain.insights import insights
from tests import models
from tests.fuzzing import ODD, changed, places
from tests.trace.test_events import event

CUDA = "CUDAExecutionProvider"


def inferences(count, name="=1+1", first_us=900):
    events = [event("session_initialization", 0, 50)]
    for run in range(count):
        start, duration = 1000 * (run + 1), 100 if run else first_us
        shapes = {"input_type_shape": [{"float": [10, 100]}], "output_type_shape": [{"float": [10, 100]}]}
        own = event(name, start + 1, duration, "MatMul")
        events += [own | {"name": f"{name}_fence_before", "dur": 0}, own | {"args": own["args"] | shapes}]
        events.append(event("model_run", start, duration + 5))
    return events


def read(tmp_path, content):
    (tmp_path / "t.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return bench.read_trace(tmp_path / "t.json")


def test_the_warm_up_is_apart_and_cells_are_no_formulas(cli, tmp_path):
    read(tmp_path, inferences(3))
    answer = cli("trace", "t.json", "--csv", "out", "--parquet", "out", "--html", "t.html", "--json").json
    assert (answer["runs"], answer["warnings"]) == (3, [])
    assert [(row["op_type"], row["calls"], row["self_ms"], row["gflops"]) for row in answer["operators"]] == [
        ("MatMul", 1, 0.1, pytest.approx(2))
    ]
    assert pd.read_csv(tmp_path / "out/t.nodes.csv")["node"].tolist() == ["'=1+1"]
    assert pd.read_parquet(tmp_path / "out/t.nodes.parquet")["node"].tolist() == ["=1+1"]


def test_two_traces_are_compared(cli, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(inferences(1, first_us=100)))
    (tmp_path / "b.json").write_text(json.dumps({"traceEvents": inferences(1, first_us=400)}))
    assert cli("trace", "a.json", "b.json", "--json").json["comparison"]["operators"][0]["delta_ms"] == pytest.approx(
        0.3
    )


@given(st.floats(0.2, 1), st.sampled_from([",\n", ", "]))
def test_a_trace_cut_anywhere_is_read_as_far_as_it_is_whole(tmp_path_factory, share, between):
    lines = [json.dumps(each) for each in inferences(6)]
    text = f"[{between.join(lines)},\n]"
    kept = text[: int(share * len(text))]
    found = read(tmp_path_factory.getbasetemp(), kept)
    assert len(found.inferences) == sum(line in kept for line in lines if "model_run" in line)
    assert found.warnings[0].code == "trace_cut"


def test_a_trace_is_the_same_in_pieces(tmp_path, monkeypatch):
    whole = read(tmp_path, inferences(50))
    monkeypatch.setattr(reader, "PIECE_BYTES", 700)
    pieces = read(tmp_path, inferences(50))
    assert (pieces.events.equals(whole.events), pieces.warnings) == (True, [])


def test_unnamed_nodes_stay_apart(tmp_path):
    events = [event("", 10 * n, 5, "Relu") for n in (1, 2)]
    events = [own | {"args": own["args"] | {"node_index": str(n)}} for n, own in enumerate(events)]
    assert sorted(read(tmp_path, [*events, event("model_run", 0, 50)]).nodes["node"]) == ["Relu_0", "Relu_1"]


def test_kernels_give_device_time_and_a_launch_is_never_passed_off_as_it(tmp_path):
    def kernel(duration, **args):
        return {"cat": "Kernel", "name": "k", "ts": 500, "dur": duration, "tid": -1, "args": args}

    events = [kernel(999), event("a", 10, 5, "Conv", CUDA), *(kernel(200, parent_name="a_kernel_time") for _ in "12")]
    found = read(tmp_path, [*events, event("b", 20, 7, "Relu", CUDA), event("model_run", 0, 50)])
    assert found.nodes[["timing", "self_ms"]].values.tolist() == [["device", 0.4], ["launch", 0.007]]
    assert {warning.code for warning in found.warnings} == {"orphan_kernels", "launch_times"}


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"", "empty"), (b"[1, 2]", "JSON of another"), (models.RANKER.read_bytes()[:99], "ONNX model")],
    ids=str,
)
def test_what_is_no_trace_says_what_it_is(tmp_path, content, said):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(bench.BenchError, match=said):
        bench.read_trace(tmp_path / "t")


def test_findings_carry_their_evidence():
    def table(*rows):
        nodes = pd.DataFrame(rows, columns=["op_type", "self_ms", "macs"]).assign(timing="cpu", calls=1)
        return nodes.assign(gflops=nodes["macs"].where(nodes["macs"] > 0))

    own = table(("MatMul", 6, 3e8), ("Erf", 3, 0), ("MemcpyToHost", 1, 0))
    found = {f.code: f.cause for f in insights(own, table(("MatMul", 23, 3e8), ("Erf", 3, 0)), 4, 120)}
    assert "MatMul (60%)" in found["dominant_operators"]
    assert "100 GFLOP/s" in found["dominant_operators"]
    assert "over one: Erf 1.00x." in found["poor_scaling"]
    assert "GELU" in found["not_fused"]
    assert "10% of" in found["device_copies"]
    assert insights(own.assign(timing="launch")[:2], None, 1, None) == []


@given(st.data())
def test_any_value_in_a_trace_is_read_or_refused(tmp_path_factory, data):
    events = inferences(2)
    text = changed(events, data.draw(st.sampled_from(places(events))), data.draw(ODD))
    with suppress(bench.BenchError):
        found = read(tmp_path_factory.getbasetemp(), text)
        json.dumps(found.summary(), allow_nan=False)
        assert (found.events["self_ms"] >= 0).all()


def test_a_viewers_copy_is_read_in_pieces_whatever_follows_the_events(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_BYTES", 700)
    found = read(tmp_path, {"traceEvents": inferences(50), "metadata": {"tracks": [{"id": 1}]}})
    assert (len(found.inferences), found.warnings) == (50, [])
