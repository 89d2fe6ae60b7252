"""What a worker in another language relies on: the bytes of a message, and a page that names every field."""

import inspect
import io
import json
import os
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bench.core.failure import WorkerFailure
from bench.targets.connection import Connection
from bench.worker import protocol
from bench.worker.serve import Worker
from bench.worker.wire import pack_input, read_message, unpack_input, write_message

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
NUMBERS = st.one_of(arrays.boolean_dtypes(), arrays.integer_dtypes(), arrays.floating_dtypes())
TENSORS = arrays.arrays(NUMBERS, SHAPES) | arrays.arrays(object, SHAPES, elements=st.text())


def sent(message):
    stream = io.BytesIO()
    write_message(stream, message)
    return stream.getvalue()


def test_tensors_follow_their_line_as_little_endian_bytes_in_row_order():
    tensors = [np.array([[1, 2], [3, 4]], ">i2").T, np.array(["a"]), np.array(True)]
    assert sent({"op": "x", "tensors": tensors}) == (
        b'{"op": "x", "tensors": [{"dtype": "int16", "shape": [2, 2]}, '
        b'{"dtype": "string", "shape": [1], "values": ["a"]}, {"dtype": "bool", "shape": []}]}\n'
        b"\x01\x00\x03\x00\x02\x00\x04\x00\x01"
    )


@given(st.lists(TENSORS, min_size=1, max_size=3), st.data())
def test_a_message_arrives_whole_or_not_at_all(tensors, data):
    content = sent({"tensors": tensors})
    for before, after in zip(tensors, read_message(io.BytesIO(content))["tensors"], strict=True):
        assert (after.shape, after.dtype.name) == (before.shape, before.dtype.name)
        np.testing.assert_array_equal(after, before)
    assert read_message(io.BytesIO(content[: data.draw(st.integers(0, len(content) - 1))])) is None


def test_a_sequence_of_maps_keeps_the_types_of_its_keys():
    maps, tensors = [{1: 0.5}, {"1": 0.25}], []
    message = read_message(io.BytesIO(sent({"input": pack_input(maps, tensors), "tensors": tensors})))
    assert unpack_input(message["input"], message["tensors"]) == maps


def test_the_page_names_every_message_with_its_fields_and_those_of_its_reply():
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text(encoding="utf-8")
    assert f"version {protocol.VERSION}" in page
    for op, method in vars(Worker).items():
        if not op.startswith("_"):
            (row,) = [line for line in page.splitlines() if line.startswith(f"| `{op}` |")]
            reply = typing.get_type_hints(method)["return"]
            names = [*inspect.signature(method).parameters, *typing.get_type_hints(reply)][1:]
            assert (op, [name for name in names if f"`{name}`" not in row]) == (op, [])


def test_a_worker_of_another_version_is_refused():
    greeting = json.dumps({"bench_worker": protocol.VERSION + 1, "pid": 1})
    with (
        Connection([sys.executable, "-c", f"print({greeting!r})"], os.environ) as worker,
        pytest.raises(WorkerFailure, match=f"speaks version {protocol.VERSION + 1}"),
    ):
        worker.await_greeting()
