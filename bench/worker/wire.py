"""How a message travels: one line of JSON, and then the raw bytes of its tensors. docs/protocol.md has the format."""

from __future__ import annotations

import json
import os
import time
from io import BufferedIOBase
from typing import Any

import numpy as np

from .protocol import VERSION


def write_message(stream: BufferedIOBase, message: dict[str, Any]) -> None:
    """Send a message. Its `tensors`, if it has any, are numpy arrays."""
    headers, contents = [], []
    for array in message.get("tensors", ()):
        if array.dtype.kind in "OSU":
            headers.append({"dtype": "string", "shape": array.shape, "values": array.astype(str).ravel().tolist()})
        else:
            headers.append({"dtype": array.dtype.name, "shape": array.shape})
            contents.append(array.astype(array.dtype.newbyteorder("<"), order="C", copy=False))
    if headers:
        message = {**message, "tensors": headers}
    stream.write(json.dumps(message).encode() + b"\n")
    for array in contents:
        stream.write(array.reshape(-1).view(np.uint8).data)
    stream.flush()


def read_message(stream: BufferedIOBase) -> dict[str, Any] | None:
    """Receive a message. Returns None where the stream ends before the message is whole."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        return None
    message: dict[str, Any] = json.loads(line)
    for place, header in enumerate(message.get("tensors", ())):
        if header["dtype"] == "string":
            array = np.array(header["values"], object).reshape(header["shape"])
        else:
            array = np.empty(header["shape"], np.dtype(header["dtype"]).newbyteorder("<"))
            if stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                return None
        message["tensors"][place] = array
    return message


def pack_input(value: Any, tensors: list[Any]) -> Any:
    """Turn one input of a session into JSON. Its arrays are appended to `tensors`, and named by their positions."""
    if isinstance(value, list):
        return {"sequence": [pack_input(item, tensors) for item in value]}
    if isinstance(value, dict):
        return {"map": [*value.items()]}
    tensors.append(value)
    return len(tensors) - 1


def unpack_input(packed: Any, tensors: list[Any]) -> Any:
    if isinstance(packed, int):
        return tensors[packed]
    if "map" in packed:
        return dict(packed["map"])
    return [unpack_input(item, tensors) for item in packed["sequence"]]


def greet(channel: BufferedIOBase) -> None:
    # A site hook may have printed before the channel was set apart, so the greeting starts a line of its own.
    channel.write(b"\n")
    write_message(channel, {"bench_worker": VERSION, "pid": os.getpid(), **_clocks()})


def answer(worker: object, messages: BufferedIOBase, channel: BufferedIOBase) -> None:
    """Greet, and then answer each message with the worker's method of that name."""
    greet(channel)
    while message := read_message(messages):
        try:
            reply = getattr(worker, message.pop("op"))(**message)
        except Exception as error:  # ORT's exceptions share no other base class.
            reply = {"error": str(error) or type(error).__name__}
        write_message(channel, {**reply, **_clocks()})


def _clocks() -> dict[str, float]:
    """Read this process's clocks, by which bench tells its CPU time from other load and starts replicas together."""
    return {"process_cpu_s": time.process_time(), "clock_ns": time.perf_counter_ns()}
