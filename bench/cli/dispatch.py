"""Parse the arguments and call the command. Every failure is caught here, once."""

import os
from itertools import takewhile

import typer
from typer.completion import shell_complete

from bench.cli.commands import application
from bench.cli.output import print_error
from bench.cli.signals import Interrupts
from bench.core import clock
from bench.core.errors import BenchError, Exit, Interrupted, as_failure

COMPLETE = "_BENCH_COMPLETE"


def dispatch(arguments: list[str], interrupts: Interrupts) -> int:
    """Run the command, and return its exit code."""
    clock.start_command()
    kept = {}
    try:
        with interrupts.raising():
            return _complete(os.environ[COMPLETE]) if os.environ.get(COMPLETE) else _call(arguments)
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as error:
        command = f" {arguments[0]}" if getattr(getattr(error, "ctx", None), "parent", None) else ""
        failure = BenchError("usage", f"{error.format_message()} See `bench{command} --help`.")
    except BaseException as error:
        if isinstance(error, Interrupted):
            kept = {"run_dir": str(error.run_dir)}
            failure = BenchError("interrupted", f"Interrupted. {error}".strip(), Exit.INTERRUPTED)
        # An extension module that is interrupted while it is imported raises an error of its own.
        elif interrupts.received or isinstance(error, KeyboardInterrupt):
            failure = BenchError("interrupted", "Interrupted.", Exit.INTERRUPTED)
        elif isinstance(error, Exception):
            failure = as_failure(error)
        else:
            raise
    # What follows `--` is the user's program's.
    print_error(failure, "--json" in takewhile(lambda word: word != "--", arguments), **kept)
    return failure.exit_code


def _call(arguments: list[str]) -> int:
    """Invoke the command directly, since app() would print usage errors and swallow Ctrl-C itself."""
    command = typer.main.get_command(application([word for word in arguments if not word.startswith("-")][:1]))
    with command.make_context("bench", list(arguments)) as context:
        command.invoke(context)
    return Exit.DONE


def _complete(instruction: str) -> int:
    """The script of `--install-completion` calls bench with the line that was typed so far."""
    typed = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")
    return shell_complete(typer.main.get_command(application(typed.split()[1:2])), {}, "bench", COMPLETE, instruction)
