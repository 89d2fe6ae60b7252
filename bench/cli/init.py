import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import flags
from bench.cli.output import print_json, say
from bench.cli.progress import showing_progress


@flags.taking("dim", "shape", "value", "revision", "budget", "offline")
def init(
    asked: flags.Asked,
    model: Annotated[str, Argument(metavar="MODEL", help="A path, hf://OWNER/REPO/FILE or an https URL.")],
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="The file to write. Default: the model's name, here.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite the file.")] = False,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import init as job
    from bench.scenario.flags import Flags

    with showing_progress() as progress:
        path = job.init(model, out, Flags(**asked), force, progress)
    if as_json:
        print_json({"scenario": str(path.absolute()), "warnings": []})
    else:
        say(f"Wrote {path}. Check its shapes, and then: bench run {shlex.quote(str(path))}")
