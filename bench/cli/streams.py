"""Standard output and error that can take any text, and whose reader may leave, as `head` does."""

import errno
import io
import sys
from typing import Any, TextIO

# Windows reports a closed pipe as EINVAL.
READER_LEFT = (errno.EPIPE, errno.EINVAL)


class _Pipe(io.FileIO):
    """What nobody reads is dropped. The work is finished and saved, and the exit code is that of its result."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in READER_LEFT:
                raise
            return len(data)


def prepare() -> None:
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)


def _prepared(stream: TextIO | Any) -> TextIO:
    is_own = any(stream is own for own in (sys.__stdout__, sys.__stderr__))
    if is_own and not stream.isatty():
        buffer = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
        stream = io.TextIOWrapper(buffer, stream.encoding, line_buffering=True)
    stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return stream
