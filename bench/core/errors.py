"""The one error class, and the exit codes that it carries to the command line."""

import errno
import os
import shlex
import traceback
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


def could_not_run(code: str, message: str) -> BenchError:
    """A failure that is not the user's mistake."""
    return BenchError(code, message, Exit.COULD_NOT_RUN)


class CommandFailed(BenchError):
    def __init__(self, message: str, command_code: int) -> None:
        super().__init__("command_failed", message, Exit.COULD_NOT_RUN)
        self.command_code = command_code


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after something had been measured."""

    def __init__(self, run_dir: Path, resume_with: str | None = None, needs_command: bool = False) -> None:
        super().__init__(kept_in(run_dir, resume_with, needs_command))
        self.run_dir = run_dir


def kept_in(folder: Path, resume_with: str | None, needs_command: bool = False) -> str:
    """`resume_with` is the command that can go on with it. The user's own command is never stored."""
    if resume_with:
        command = f"{resume_with} --resume {shlex.quote(str(folder))}{' -- COMMAND' if needs_command else ''}"
        return f"What was measured is kept. Continue with: {command}"
    return f"What was measured is kept in {folder}."


def as_failure(error: Exception) -> BenchError:
    """What to tell the user of any exception."""
    if isinstance(error, BenchError):
        return error
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error.strerror or error
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            step = "Free some space, or name another disk with --out, BENCH_CACHE_DIR or TMPDIR."
            return could_not_run("os_error", f"The disk is full: {cause}. {step}")
        return could_not_run("os_error", f"{cause}. Check the disk's free space and permissions.")
    if isinstance(error, MemoryError):
        return could_not_run("no_memory", "Memory ran out. Check the inputs' sizes, or free some.")
    if os.environ.get("BENCH_DEBUG"):
        traceback.print_exception(error)
    message = f"This is a bug in bench: {error!r}. Please report it, with the traceback that BENCH_DEBUG=1 prints."
    # Python's own exit code, 1, would read as a failed check.
    return could_not_run("internal", message)


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the likely spelling, or else every choice."""
    choices = list(known)
    if close := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def first_few(names: Iterable[str]) -> str:
    names = list(names)
    shown = ", ".join(names[:4])
    return f"{shown} and {len(names) - 4} more" if len(names) > 4 else shown
