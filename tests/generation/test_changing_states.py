"""Streams whose state starts as a placeholder, fills a window, or grows without end."""

import numpy as np
import onnx
import pytest

from bench.core.errors import BenchError
from bench.requests.rehearsal import Course
from bench.requests.stream_chunks import StreamLoop
from bench.worker.streams import Streams
from tests.generation.test_generation import ONE, arrays, prepared

GROWING = "next_cache = Concat<axis=1>(cache, x)"
WINDOW = "both = Concat<axis=1>(cache, x) next_cache = Slice(both, window, end, axis)"
PLACEHOLDER = "next_cache = Add(cache, x)"
# As with a table of positions, it fails once the cache has more than 200 frames.
LIMITED = f"{GROWING} count = Shape<start=1, end=2>(next_cache) row = Gather(table, count) z = Add(x, row)"


def streaming(folder, update):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[batch, 2, 8] x, float[batch, past, width] cache)
        => (float[batch, 2, 8] y, float[?, ?, ?] next_cache) {{
            {update}
            mean = ReduceMean(next_cache, axis)
            y = Add({"z" if update is LIMITED else "x"}, mean)
        }}""")
    weights = {"window": [-20], "end": [2**31], "axis": [1], "table": np.ones((201, 8), np.float32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(a), name) for name, a in weights.items())
    onnx.save(model, folder / "m.onnx")
    first = [1, 1, 1] if update is PLACEHOLDER else [1, 0, 8]
    return {"model": folder / "m.onnx", "inputs": {"cache": {"shape": first}}, "stream": {}, **ONE}


def codes(job):
    return [notice.code for notice in job.notices.all]


@pytest.mark.parametrize(("update", "first", "settled"), [(PLACEHOLDER, (1, 1, 1), 2), (WINDOW, (1, 0, 8), 20)])
def test_a_state_that_settles_is_timed_from_there_and_checked_from_its_start(
    update, first, settled, scenario, tmp_path
):
    keys = {"stream": {"every": "10ms"}, "batch": {"dim": "batch", "sizes": [1, 4]}}
    job, found = prepared(scenario(**streaming(tmp_path, update) | keys), tmp_path)
    workload = found.workload
    assert [arrays(workload, feed)["cache"].shape for feed in workload.feeds] == [(1, settled, 8)]
    assert arrays(workload, workload.batches[4])["cache"].shape == (4, settled, 8)
    assert [arrays(workload, feed)["cache"].shape for feed in workload.scored_feeds] == [first]
    # No option may fix the shape of such a state.
    assert workload.bounds["cache"] == (first, (4, settled, 8))
    assert "state_grows" not in codes(job)


def test_a_state_that_grows_is_timed_at_three_chunks_of_the_longest_recording(scenario, tmp_path):
    chunks = np.random.default_rng(0).random((100, 1, 2, 8), np.float32)
    np.savez(tmp_path / "talk-1.npz", x=chunks[:70])
    np.savez(tmp_path / "talk-2.npz", x=chunks)
    job, found = prepared(scenario(**streaming(tmp_path, GROWING), data="talk-*.npz"), tmp_path)
    assert [shape.label for shape in found.workload.shapes] == ["early chunk 2", "middle chunk 51", "late chunk 100"]
    for number, file in zip((2, 51, 100), found.workload.feeds, strict=True):
        feed = arrays(found.workload, file)
        np.testing.assert_array_equal(feed["x"], chunks[number - 1 : number])
        np.testing.assert_array_equal(feed["cache"], np.concatenate(chunks[: number - 1], axis=1))
    (said,) = (notice.message for notice in job.notices.all if notice.code == "state_grows")
    assert "'cache' grows, from 1x2x8 at chunk 2 to 1x198x8 at chunk 100: a stream holds 0.0640 kB more" in said


def test_a_state_that_grows_is_not_fed_back_while_it_is_timed():
    seen = []

    def run(feed):
        seen.append(len(feed["cache"]))
        return [np.append(feed["cache"], feed["x"])]

    stream = StreamLoop(state={"cache": "next_cache"}, changes_shape=True, grows=True)
    streams = Streams(run, ["next_cache"], stream.model_dump(), 4)
    early, late = (streams.bind({"x": np.ones((1, 1)), "cache": np.ones(size)}) for size in (1, 9))
    for _ in range(3):
        early(), late()
    assert seen == [1, 9] * 3


@pytest.mark.parametrize(("per_chunk", "length"), [(10, 500), (100_000, 160), (1_000_000, 64)])
def test_a_generated_stream_is_long_unless_its_state_would_be_huge(per_chunk, length):
    assert Course([{"cache": (per_chunk * number,)} for number in range(1, 65)], {}).long_stream() == length


@pytest.mark.slow
def test_a_generated_stream_ends_where_the_model_does(scenario, tmp_path):
    keys = streaming(tmp_path, LIMITED)
    assert prepared(scenario(**keys), tmp_path)[1].workload.shapes[-1].label == "late chunk 100"
    with pytest.raises(BenchError, match="fails at chunk 101, with the state 'cache' 1x200x8"):
        prepared(scenario(**keys | {"stream": {"chunks": 300}}), tmp_path)


def test_states_that_grow_are_not_stacked(scenario, tmp_path):
    keys = {"stream": {"every": "10ms", "chunks": 8}, "batch": {"dim": "batch", "sizes": [1, 4]}}
    with pytest.raises(BenchError, match="different ages cannot be stacked"):
        prepared(scenario(**streaming(tmp_path, GROWING) | keys), tmp_path)


@pytest.mark.slow
def test_the_terminal_the_json_and_the_page_say_what_a_late_chunk_costs(scenario, cli, tmp_path):
    path = scenario(**streaming(tmp_path, GROWING))
    found = cli("measure", path, "--json").json
    assert "state_grows" in [warning["code"] for warning in found["warnings"]]
    assert found["shapes"]["late chunk 500"]["latency_p50_ms"]["value"] > 0
    said = cli("measure", path, "--out", "kept")
    for text in (said.out + said.err, next(tmp_path.glob("kept/*/report.html")).read_text()):
        assert all(words in text for words in ("early chunk 2", "late chunk 500", "grows"))
