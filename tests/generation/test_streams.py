import numpy as np
import onnx
import onnxruntime as ort
import pytest

import bench
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.requests.stream_chunks import StreamLoop
from bench.scenario.flags import Flags
from bench.scenario.model import Model, ModelInput
from bench.scenario.state import pair_state
from bench.search.job_spec import read_job
from bench.targets.schedule import BlockSpec, chunk_arrivals
from bench.worker import timing
from bench.worker.streams import Streams
from tests.conftest import DEFAULTS

WIDTH = 16
ONE = {"baseline": {"intra_threads": 1}}
AXES = {"input": 0, "state": 1}


def recurrent(path, update="Add(state, mixed)", made=f"float[2, ?, {WIDTH}]", width=WIDTH):
    """As in Silero's detector, no axis has a name, and the state's second is the batch."""
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[?, {width}] input, float[2, ?, {WIDTH}] state) => (float[?, {WIDTH}] output, {made} stateN) {{
            mixed = MatMul(input, weight)
            stateN = {update}
            output = ReduceMean<keepdims=0>(stateN, first)
        }}""")
    weights = {
        "weight": np.random.default_rng(0).normal(0, 1, (width, WIDTH)).astype(np.float32),
        "first": np.array([0]),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


def prepared(path, tmp_path):
    job = read_job(path, Flags(), Progress())
    return job, job.prepare_model(tmp_path / "inputs")


def named(inputs, outputs):
    def entries(shapes):
        return tuple(ModelInput(name, "tensor", onnx.TensorProto.FLOAT, dims, None) for name, dims in shapes.items())

    return Model("", (), "", 0, entries(inputs), True, False, outputs=entries(outputs))


CHUNK, STATE = (None, 512), (2, None, 64)


@pytest.mark.parametrize(
    ("inputs", "outputs", "pairs"),
    [
        ({"input": CHUNK, "state": STATE, "sr": ()}, {"output": CHUNK, "stateN": (None,) * 3}, {"state": "stateN"}),
        ({"x": CHUNK, "h": STATE, "c": STATE}, {"y": CHUNK, "cn": STATE, "hn": STATE}, {"h": "hn", "c": "cn"}),
        ({"x": CHUNK, "h0": STATE, "c0": STATE}, {"h_n": STATE, "c_n": STATE}, {"h0": "h_n", "c0": "c_n"}),
        ({"audio_in": CHUNK, "state_in": STATE}, {"audio_out": CHUNK, "state_out": STATE}, {"state_in": "state_out"}),
        (
            {"x": CHUNK, "in_cache0": STATE, "in_cache1": STATE},
            {"out_cache1": STATE, "out_cache0": STATE},
            {"in_cache0": "out_cache0", "in_cache1": "out_cache1"},
        ),
        ({"src": CHUNK, "r1i": STATE, "r2i": STATE}, {"r2o": STATE, "r1o": STATE}, {"r1i": "r1o", "r2i": "r2o"}),
        ({"x": CHUNK, "hidden": STATE}, {"127": CHUNK, "128": STATE}, {"hidden": "128"}),
        ({"x": CHUNK, "h": STATE, "c": STATE}, {"1": STATE, "2": STATE}, "could be fed by 1, 2"),
        ({"x": CHUNK, "state": STATE}, {"y": CHUNK, "stateN": (2, None, 32)}, "matches no output"),
        ({"input": CHUNK}, {"output": CHUNK}, "no output has the name and shape"),
    ],
)
def test_state_is_paired_only_where_there_is_no_doubt(inputs, outputs, pairs):
    if isinstance(pairs, str):
        with pytest.raises(ValueError, match=pairs):
            pair_state(named(inputs, outputs), {})
    else:
        assert pair_state(named(inputs, outputs), {}) == pairs


def test_each_stream_keeps_its_own_state_through_batches_of_any_size():
    seen = []

    def run(feed):
        seen.append(feed["state"][0, :, 0].tolist())
        return [feed["state"] + 1]

    streams = Streams(run, ["stateN"], StreamLoop(state={"state": "stateN"}, axes=AXES).model_dump(), 3)
    one, four = (streams.bind({"input": np.zeros((2, n, 1)), "state": np.zeros((2, n, 1))}) for n in (1, 4))
    one(), four(3), four(2), one(), four(3)
    # The streams come in turn, and what fills a batch up is no stream's.
    assert seen == [[0], [0, 0, 1, 0], [1, 1, 0, 0], [2], [2, 2, 3, 0]]


def test_no_batch_holds_two_chunks_of_one_stream():
    counts = []
    calls = [[lambda: counts.append(1), counts.append]]
    block = timing.paced(calls, [0] * 7, [0] * 7, [1] * 7, 0.0, 5.0, "", 0, owned=[(3, [*range(7)])])
    assert counts == [3, 3, 1]
    assert block["callers"][0]["served"] == [*range(7)]


def test_each_stream_has_a_phase_of_its_own_and_a_steady_interval():
    times, seconds = chunk_arrivals(5, 5 / 0.02, BlockSpec(0, 0.1, True, seed=1))
    by_stream = np.reshape(times, (5, 5))
    assert seconds == pytest.approx(0.1)
    assert np.diff(by_stream, axis=0) == pytest.approx(2e7, abs=2)
    assert len(set(by_stream[0])) == 5


def test_outputs_are_checked_over_a_whole_stream_of_the_users_chunks(scenario, set_up, tmp_path):
    model, chunks = recurrent(tmp_path / "m.onnx"), np.random.default_rng(0).random((6, 1, WIDTH), np.float32)
    (tmp_path / "apart").mkdir()
    np.savez(tmp_path / "whole.npz", input=chunks)
    for number, chunk in enumerate(chunks):
        np.savez(tmp_path / "apart" / f"{number}.npz", input=chunk)
    state, session, outputs = np.zeros((2, 1, WIDTH), np.float32), ort.InferenceSession(model), []
    for chunk in chunks:
        output, state = session.run(None, {"input": chunk, "state": state})
        outputs.append(output)
    for data in ("whole.npz", "apart"):
        setup = set_up(scenario(model=model, stream={"chunks": 4} if data == "whole.npz" else None, data=data, **ONE))
        (expected,) = setup.check.original_outputs(setup.prepared.workload.scored_feeds)
        np.testing.assert_allclose(expected["output"], outputs, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(expected["stateN"], [state], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_error_that_builds_up_in_the_state_fails_the_gate(scenario, cli, tmp_path):
    def accuracy(chunks, limit):
        keys = {
            "stream": {"chunks": chunks},
            "accuracy": {"max_error": limit},
            "baseline": {"precision": "int8_dynamic"},
        }
        return cli(
            "convert", scenario(model=recurrent(tmp_path / "m.onnx"), **keys), "--out", f"out{chunks}", "--json"
        ).json

    # One chunk's error depends on the CPU: without VNNI, int8 sums saturate.
    one_chunk = accuracy(1, 100)
    limit = 3 * one_chunk["accuracy"]["max_error"]
    assert one_chunk["problem"] is None
    assert "largest error" in accuracy(200, limit)["problem"]


@pytest.mark.race
@pytest.mark.slow
def test_paced_streams_give_late_chunks_and_the_real_time_factor(scenario, cli, tmp_path):
    keys = {"model": recurrent(tmp_path / "m.onnx"), "stream": {"every": "50ms"}, "load": {"streams": 20}}
    found = cli("measure", scenario(**keys, **ONE), "--json").json
    assert found["metrics"]["throughput_per_s"]["value"] == pytest.approx(400, rel=0.2)
    assert 0 < found["metrics"]["real_time_factor"]["value"] < 0.5
    assert found["late_chunks"]["of"] >= 1000 > 4 * found["late_chunks"]["late"]


@pytest.mark.race
@pytest.mark.slow
def test_capacity_counts_streams_and_batches_hold_more(scenario, tmp_path):
    def held(**keys):
        search = {name: value for name, value in DEFAULTS.items() if name != "max_batch"} | {"intra_threads": 1}
        model = recurrent(tmp_path / "m.onnx", width=100_000)
        path = scenario(model=model, stream={"every": "100ms", "chunks": 2}, search=search, budget="20s", **ONE, **keys)
        return bench.capacity(path, demand=5000, out=tmp_path / "out")

    alone, batched = held(), held(batch={"axes": AXES, "sizes": [1, 4, 16]})
    found = alone.result.capacity
    assert found.rate_per_s == pytest.approx(10 * found.streams)
    assert (found.machines - 1) * found.streams < 5000 <= found.machines * found.streams
    assert batched.result.capacity.streams > 1.3 * found.streams
    assert "'stateN' -> 'state'" in (batched.run_dir / "deploy" / "README.md").read_text()


def test_axes_stack_requests_that_are_no_streams_too(scenario, tmp_path):
    path = scenario(model=recurrent(tmp_path / "m.onnx"), batch={"axes": AXES, "sizes": 4}, load={"rate": 50})
    job, found = prepared(path, tmp_path)
    with np.load(found.workload.batches[4]) as archive:
        assert [array.shape for array in archive.values()] == [(4, WIDTH), (2, 4, WIDTH)]
    assert "not_streaming" in [notice.code for notice in job.notices.all]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"stream": {"state": {"state": "output"}}}, r"does not match: the output 'output' is float \?x16"),
        ({"stream": {"state": {"state": "staten"}}}, "Did you mean 'stateN'"),
        ({"stream": {"every": 32}}, "has no unit"),
        ({"stream": {"every": "32ms"}, "load": {"rate": 5}}, "Use `load.streams`"),
        ({"stream": {"every": "32ms"}, "objective": "throughput"}, "use `bench capacity`"),
        ({"stream": {}, "objective": "real_time_factor"}, "without `stream.every`"),
        ({"stream": {}, "batch": {"axes": AXES}}, "Add `stream.every`"),
        ({"stream": {"every": "32ms"}, "batch": {"axes": {"input": 0}}}, "'state' must be stacked too"),
        ({"stream": {"every": "32ms"}, "batch": {"axes": {"input": 0, "state": 0}}}, "axis 0 is not dynamic"),
        ({"load": {"streams": 2}}, "needs `stream`"),
        ({"batch": {"sizes": [1, 2]}}, "or else `axes`"),
    ],
)
def test_bad_input_is_named_before_anything_is_measured(keys, said, scenario, tmp_path):
    with pytest.raises(BenchError, match=said):
        prepared(scenario(model=recurrent(tmp_path / "m.onnx"), **keys), tmp_path)
