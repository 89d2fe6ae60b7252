from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from bench.cli import flags
from bench.cli.output import print_json, say, say_each
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core import errors


@flags.taking(*flags.MODEL, "settings", "runtime")
def convert(
    asked: flags.Asked,
    scenario: flags.Target,
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="A new folder for the model and its recipe.")],
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import convert as job

    with showing_progress() as progress:
        done = job.convert(scenario, out, progress=progress, **asked)
    if as_json:
        print_json(done)
    else:
        say(f"\nWrote {', '.join(done.files)} to {out}.", "bold")
        say_each([*done.notes, str(done.quality)])
        if done.problem:
            say("Its outputs fail the check, so do not ship it.", "red")
        print_warnings(done.warnings)
    if done.problem:
        raise Exit(errors.Exit.CHECK_FAILED)
