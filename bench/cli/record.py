import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bench.cli import flags
from bench.cli.output import print_error, print_json, say, say_each
from bench.core.disk import shortened
from bench.core.errors import CommandFailed

COMMAND = Argument(metavar="-- COMMAND...", help="A Python program, as you run it.")


def record(
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="A new folder for the scenario and your data.")],
    command: Annotated[list[str] | None, COMMAND] = None,
    duration: flags.Duration = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import record as job

    try:
        found = job.record(command or [], out, duration=flags.seconds(duration), output_to_stderr=as_json)
    except CommandFailed as error:
        print_error(error, as_json)
        raise Exit(error.command_code) from None
    if as_json:
        print_json(found)
    else:
        # The standard output is the program's.
        lines = job.recording_words(found)
        say("\n".join(["", *lines]), stderr=True)
        say_each(
            (f"warning: {each.message}" for each in found.warnings if each.message not in lines), "yellow", stderr=True
        )
        say(f"Next: bench run {shlex.quote(str(shortened(Path(found.scenario))))}", "bold", stderr=True)
    raise Exit(found.exit_code)
