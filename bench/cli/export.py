from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import flags
from bench.cli.output import print_json, say
from bench.core.provider import Stack


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    to: Annotated[Stack, Option(help="The stack that will serve the model.")],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="DIR", help="A new folder for the files. Default: export/STACK in the run."),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    from bench.deploy import stacks
    from bench.store.run import read_run

    out = out or run / "export" / to.value
    files = stacks.export(read_run(run), to, out)
    if as_json:
        print_json({"folder": str(out.absolute()), "files": files, "warnings": []})
    else:
        say(f"Wrote {', '.join(files)} to {out}.")
