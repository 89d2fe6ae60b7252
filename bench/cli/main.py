"""The `bench` command. Every failure is caught here, once."""

import signal
import sys
from itertools import takewhile
from typing import NoReturn

import typer

from bench.cli.commands import COMMANDS, application
from bench.cli.output import print_error
from bench.core import clock
from bench.core.errors import BenchError, Exit, Interrupted, as_failure


def __getattr__(name: str) -> typer.Typer:
    """`app` has every command, for a program that embeds them."""
    if name != "app":
        raise AttributeError(name)
    return application(COMMANDS)


def main() -> NoReturn:
    clock.start_command()
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        # Under nohup a hang-up is ignored, and stays so.
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # Not app(), which would print usage errors and swallow Ctrl-C itself.
        words = [word for word in sys.argv[1:] if not word.startswith("-")]
        command = typer.main.get_command(application(words[:1]))
        with command.make_context("bench", sys.argv[1:]) as context:
            command.invoke(context)
    except typer.Exit as done:
        sys.exit(done.exit_code)
    except typer.TyperException as error:
        _fail(BenchError("usage", f"{error.format_message()} See `bench --help`."))
    except KeyboardInterrupt as stop:
        kept = {"run_dir": str(stop.run_dir)} if isinstance(stop, Interrupted) else {}
        _fail(BenchError("interrupted", f"Interrupted. {stop}".strip(), Exit.INTERRUPTED), **kept)
    except Exception as error:
        _fail(as_failure(error))
    sys.exit(Exit.DONE)


def _fail(error: BenchError, **more: str) -> NoReturn:
    # What follows `--` is the user's program's.
    print_error(error, "--json" in takewhile(lambda word: word != "--", sys.argv[1:]), **more)
    sys.exit(error.exit_code)
