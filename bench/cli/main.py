"""The `bench` command. It imports nothing slow until Ctrl-C is handled."""

import errno
import io
import sys
from typing import Any, NoReturn, TextIO

from bench.cli import signals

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


def _prepared(stream: TextIO | Any) -> TextIO:
    """Return a stream that can take any text, and whose reader may leave, as `head` does."""
    is_own = any(stream is own for own in (sys.__stdout__, sys.__stderr__))
    if is_own and not stream.isatty():
        buffer = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
        stream = io.TextIOWrapper(buffer, stream.encoding, line_buffering=True)
    stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return stream


def main() -> NoReturn:
    interrupts = signals.Interrupts()
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)
    from bench.cli.dispatch import dispatch

    sys.exit(dispatch(sys.argv[1:], interrupts))
