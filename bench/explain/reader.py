"""Decode an ORT profile, of any release or language, up to its last complete event."""

import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from bench.core import limits
from bench.core.errors import BenchError

# Where an event may end: another begins, or the file ends.
BOUNDARY = re.compile(rb"\}(?=\s*,\s*(?:\{\s*\"|\]|$)|\s*\]?\s*$)")
# Trace viewers save the events under a key, and other keys can follow.
WRAPPER = re.compile(rb'"traceEvents"\s*:\s*\[')
WRAPPED_BOUNDARY = re.compile(BOUNDARY.pattern + rb"|\}(?=\s*\]\s*[,}])")
# A trace of a million events is a gigabyte, so it is decoded a piece at a time.
PIECE_BYTES, TAIL_BYTES, TRIES = 1 << 22, 1 << 18, 40
# What a file that is no trace appears to be, by its first byte.
APPEARANCES = {
    b"[": "JSON of another kind, or damaged",
    b"{": "JSON of another kind",
    b"<": "an HTML or XML page",
    b"\x08": "an ONNX model, which `bench inspect` reads",
    b"\x1f": "compressed: unpack it first",
    b"": "empty",
}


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


class Events:
    """The events of a file. Once they have been read, `whole` says whether it ended as it should."""

    def __init__(self, path: Path) -> None:
        self._path, self.whole = path, True

    def __iter__(self) -> Iterator[Event]:
        found = False
        try:
            step = "Trace fewer inferences."
            limits.require_within(limits.TRACE_BYTES, self._path.stat().st_size, str(self._path), "bytes", step)
            with self._path.open("rb") as file:
                head = file.read(PIECE_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
                for count, event in enumerate(self._events(head, file), 1):
                    if count > limits.TRACE_EVENTS:
                        message = f"{self._path} has more events than the limit of {limits.TRACE_EVENTS:,}. {step}"
                        raise BenchError("too_large", message)
                    found = found or event.cat in ("Session", "Node")
                    yield event
        except OSError as error:
            raise BenchError("no_trace", f"Cannot read {self._path}: {error.strerror}. Check the path.") from None
        if not found:
            step = "Make one with `SessionOptions.enable_profiling`."
            kind = APPEARANCES.get(head[:1], "a file of another kind")
            raise BenchError("bad_trace", f"{self._path} is not an ORT profile. It appears to be {kind}. {step}")

    def _events(self, head: bytes, file: BinaryIO) -> Iterator[Event]:
        if head.startswith(b"["):
            rest = yield from self._array(head[1:], file, BOUNDARY)
            self.whole = rest == b"]"
        elif wrapper := WRAPPER.search(head):
            rest = yield from self._array(head[wrapper.end() :], file, WRAPPED_BOUNDARY)
            self.whole = rest.startswith(b"]")

    def _array(self, rest: bytes, file: BinaryIO, boundary: re.Pattern[bytes]) -> Generator[Event, None, bytes]:
        """Yield the events of a JSON array, and return what follows the last complete one."""
        while True:
            ends = [found.end() for found in boundary.finditer(rest, max(0, len(rest) - TAIL_BYTES))]
            # The shapes inside an event have such ends too, and a piece that is cut there does not decode.
            pieces = ((end, _decode(b"[" + rest[:end].lstrip(b", \t\r\n") + b"]")) for end in reversed(ends[-TRIES:]))
            end, events = next((piece for piece in pieces if piece[1]), (0, None))
            yield from events or ()
            more = file.read(PIECE_BYTES)
            rest = rest[end:] + more
            if not more or not events:
                return rest.strip()


def _decode(content: bytes) -> list[Event] | None:
    try:
        return msgspec.json.decode(content, type=list[Event])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
