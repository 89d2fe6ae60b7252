"""The one error class, and the exit codes that it carries to the command line."""

import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum
from pathlib import Path


class Exit(IntEnum):
    DONE = 0
    CHECK_FAILED = 1
    BAD_INPUT = 2
    COULD_NOT_RUN = 3
    INTERRUPTED = 130


class BenchError(Exception):
    """A failure that the user can act on. The message names the cause and the next step."""

    def __init__(self, code: str, message: str, exit_code: Exit = Exit.BAD_INPUT) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.exit_code = exit_code


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after something had been measured."""

    def __init__(self, run_dir: Path, resumable: bool = False) -> None:
        super().__init__(kept_in(run_dir, resumable))
        self.run_dir = run_dir


def kept_in(folder: Path, resumable: bool) -> str:
    if resumable:
        return f"What was measured is kept. Go on with: bench run --resume {shlex.quote(str(folder))}"
    return f"What was measured is kept in {folder}."


def from_os_error(error: OSError) -> BenchError:
    cause = f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error.strerror or error
    return BenchError("os_error", f"{cause}. Check the disk's free space and permissions.", Exit.COULD_NOT_RUN)


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the likely spelling, or else every choice."""
    choices = list(known)
    if close := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
