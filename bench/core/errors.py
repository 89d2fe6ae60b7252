"""The one error class, and the exit codes that it carries to the command line."""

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

    def __init__(self, run_dir: Path) -> None:
        super().__init__(f"What was measured is kept in {run_dir}.")
        self.run_dir = run_dir


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the likely spelling, or else every choice."""
    choices = list(known)
    if close := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
