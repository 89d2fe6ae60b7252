"""The batcher, on real sessions."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bench
from bench.core.errors import BenchError
from bench.core.provider import Stack
from bench.deploy.stacks import export
from bench.worker.batcher import Batcher
from tests.deploy.test_session import inside
from tests.deploy.test_stacks import triton_config
from tests.servers.serving import text_model

PADDED = ("ids", "attention_mask")


def feed_of(length, rows=1):
    ids = np.random.default_rng([length, rows]).integers(1, 20, (rows, length))
    return {"ids": ids, "attention_mask": np.ones_like(ids)}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return ort.InferenceSession(
        text_model(tmp_path_factory.mktemp("text") / "m.onnx"), providers=["CPUExecutionProvider"]
    )


def watched(session, max_batch, wait_us=20_000):
    """A batcher that pads the lengths from 5 to 50 and has seen them all, and the shapes of its later calls."""
    shapes = []
    batcher = Batcher(
        lambda feed, names: shapes.append(feed["ids"].shape) or session.run(names, feed), max_batch, 0, PADDED, (5, 50)
    )
    for length in range(1, 56):
        batcher.run(feed_of(length))
    shapes.clear()
    batcher._max_wait_s = wait_us / 1e6
    return batcher, shapes


def assert_as_alone(session, feeds, answers):
    for feed, answer in zip(feeds, answers, strict=True):
        for want, got in zip(session.run(None, feed), answer, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6, strict=True)


@given(st.lists(st.tuples(st.integers(5, 11), st.integers(1, 3)), min_size=1, max_size=8))
def test_each_caller_gets_what_it_would_alone_also_where_a_length_equals_the_width(session, sizes):
    (batcher, shapes), feeds = watched(session, 6, 2000), [feed_of(*size) for size in sizes]
    assert_as_alone(session, feeds, [each.result() for each in [*map(batcher.submit, feeds)]])
    assert max(rows for rows, _ in shapes) <= 6


def test_similar_lengths_go_together_from_threads_and_from_asyncio(session):
    feeds = [*map(feed_of, (10, 50, 11, 48))]

    async def all_at_once():
        return await asyncio.gather(*map(batcher.run_async, feeds))

    batcher, shapes = watched(session, 4, 300_000)
    assert_as_alone(session, feeds, asyncio.run(all_at_once()))
    assert shapes == [(2, 11), (2, 50)]
    with ThreadPoolExecutor(4) as pool:
        assert_as_alone(session, feeds, pool.map(batcher.run, feeds))


def test_no_length_is_padded_outside_those_that_were_checked(session):
    batcher, shapes = watched(session, 5, 100_000)
    for answer in [batcher.submit(feed_of(length)) for length in (4, 5, 4, 50, 51)]:
        answer.result()
    assert sorted(shapes) == [(1, 5), (1, 50), (1, 51), (2, 4)]


def test_an_output_whose_length_is_not_the_inputs_is_cut_back_to_its_own():
    batcher = Batcher(lambda feed, names: [feed["ids"][:, ::8]], 4, 0, PADDED, (1, 50))
    feeds = [*map(feed_of, (33, 36, 28, 32))]
    alone = [batcher.run(feed)[0].tolist() for feed in feeds]
    assert [batcher.run_beside(feed, feeds)[0].tolist() for feed in feeds] == alone


def test_a_bad_request_fails_alone(session):
    batcher, _ = watched(session, 2, 5_000_000)
    good, bad = batcher.submit(feed_of(5)), batcher.submit(feed_of(5) | {"ids": np.full((1, 5), 99)})
    assert_as_alone(session, [feed_of(5)], [good.result()])
    assert "out of data bounds" in str(bad.exception())


def test_outputs_that_cannot_be_divided_end_the_batching():
    batcher = Batcher(lambda feed, names: [feed["x"].sum(0, keepdims=True)], 2, 5_000_000)
    answers = [batcher.submit({"x": np.full((1, 2), number)}) for number in (1, 2)]
    assert [each.result()[0].tolist() for each in answers] == [[[1, 1]], [[2, 2]]]


def batched(folder, lengths=range(4, 20), **keys):
    text_model(folder / "m.onnx", **keys)
    (folder / "data").mkdir()
    for number, length in enumerate(lengths):
        np.savez(folder / f"data/{number}.npz", **feed_of(length))
    scenario = {"model": "m.onnx", "data": "data", "batch": {"dim": "batch"}, "load": {"clients": 4}, "budget": "1s"}
    (folder / "s.json").write_text(json.dumps(scenario))
    return bench.measure(folder / "s.json", settings={"max_batch": 4, "max_wait_us": 200}, out=folder / "out")


@pytest.mark.slow
def test_a_model_that_reads_its_padding_is_refused(tmp_path):
    with pytest.raises(BenchError, match="'pooled' differs"):
        batched(tmp_path, pools="everything")


@pytest.mark.slow
def test_copies_of_one_sample_prove_nothing_about_batches(tmp_path):
    result = batched(tmp_path, lengths=[7] * 20)
    assert "only 1 distinct sample" in result.model_dump_json()


@pytest.mark.slow
def test_the_batcher_is_deployed_and_triton_gets_the_same_choice(tmp_path):
    run = bench.load(batched(tmp_path).run_dir)
    program = """
apply()
made, ids = ort.InferenceSession(MODEL), np.array([[1, 2, 3]])
pooled = made.run(["pooled"], {"ids": ids, "attention_mask": ids * 0 + 1})[0]
print(json.dumps([pooled.shape, batcher(made)._thread.is_alive()]))
"""
    assert inside(run.run_dir / "deploy", program) == [[1, 8], True]
    export(run, Stack.TRITON, tmp_path / "triton")
    config = triton_config(next(tmp_path.glob("triton/*/config.pbtxt")).read_text())
    assert (config.max_batch_size, config.dynamic_batching.max_queue_delay_microseconds) == (4, 200)
    assert [[*each.dims] for each in (*config.input, *config.output)] == [[-1], [-1], [-1, 8], [8]]
