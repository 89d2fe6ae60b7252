from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.programs import TakingProgram
from bench.cli.progress import showing_progress
from bench.cli.summary import finish

DEMAND = Option(metavar="RATE", min=1e-9, max=1e12, help="Requests/s to serve in all. Default: `load.rate`.")
PARSER = TakingProgram


@flags.taking(*flags.MODEL, "budget", "provider", "stack", "runtime", "target", "constraint", "label", *flags.SERVER)
def capacity(
    asked: flags.Asked,
    scenario: flags.TargetOrServer = None,
    demand: Annotated[float | None, DEMAND] = None,
    out: flags.Out = Path("results"),
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import capacity as job

    with showing_progress() as progress:
        done = job.capacity(scenario, demand=demand, out=out, progress=progress, **asked)
    finish(done, as_json)
