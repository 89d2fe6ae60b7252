"""Decode an ORT profile, of any release or language, as far as it is whole."""

import re
from pathlib import Path

import msgspec

from bench.core.errors import BenchError

# Where an event ends and another begins, or the file does.
BOUNDARY = re.compile(rb"\}(?=\s*,\s*(?:\{\s*\"|\]|$)|\s*$)")
REPAIR_BYTES, REPAIR_TRIES = 1 << 20, 20


class Args(msgspec.Struct, gc=False):
    op_name: str = ""
    provider: str = ""
    node_index: str | int = ""
    parent_name: str = ""
    output_size: str | int = 0
    # Decoded only once for each node, and otherwise skipped.
    input_type_shape: msgspec.Raw = msgspec.Raw(b"[]")
    output_type_shape: msgspec.Raw = msgspec.Raw(b"[]")


class Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    ts: float = 0.0
    dur: float = 0.0
    tid: int | str = 0
    args: Args = msgspec.field(default_factory=Args)


class Wrapped(msgspec.Struct):
    events: list[Event] = msgspec.field(name="traceEvents")


def read_events(path: Path) -> tuple[list[Event], bool]:
    """The events, and whether the file ended as it should."""
    try:
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise BenchError("no_trace", f"Cannot read the trace {path}: {error.strerror}. Check the path.") from None
    events, whole = _decode(content), True
    if events is None and content[:64].lstrip().startswith(b"["):
        ends = [found.end() for found in BOUNDARY.finditer(content, max(0, len(content) - REPAIR_BYTES))]
        repaired = (_decode(b"".join([memoryview(content)[:end], b"]"])) for end in reversed(ends[-REPAIR_TRIES:]))
        events, whole = next(filter(None, repaired), None), False
    if not events or not any(event.cat in ("Session", "Node") for event in events):
        step = "Make one with `SessionOptions.enable_profiling`."
        raise BenchError("bad_trace", f"{path} is not an ORT profile. It appears to be {_appearance(content)}. {step}")
    return events, whole


def _decode(content: bytes) -> list[Event] | None:
    try:
        found = msgspec.json.decode(content, type=list[Event] | Wrapped)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return list(found.events if isinstance(found, Wrapped) else found)


def _appearance(content: bytes) -> str:
    head = content[:64].lstrip()
    kinds = {b"[": "JSON of another kind, or damaged", b"{": "JSON of another kind", b"<": "an HTML or XML page"}
    kinds |= {
        b"\x08": "an ONNX model, which `bench inspect` reads",
        b"\x1f": "compressed: unpack it first",
        b"": "empty",
    }
    return kinds.get(head[:1], "a file of another kind")
