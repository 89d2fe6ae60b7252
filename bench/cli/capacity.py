from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.progress import showing_progress
from bench.cli.summary import finish


def capacity(
    scenario: flags.Target,
    demand: Annotated[
        float | None,
        Option(metavar="RATE", min=1e-9, max=1e12, help="Requests/s to serve in all. Default: `load.rate`."),
    ] = None,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    value: flags.Values = None,
    revision: flags.Revision = None,
    budget: flags.Budget = None,
    provider: flags.Providers = None,
    stack: flags.For = None,
    runtime: flags.Runtimes = None,
    offline: flags.Offline = False,
    out: flags.Out = Path("results"),
    label: flags.Label = None,
    allow_code: flags.AllowCode = False,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import capacity as job

    with showing_progress() as progress:
        done = job.capacity(
            scenario,
            **flags.input_flags(dim, shape, value),
            revision=revision,
            demand=demand,
            budget=flags.seconds(budget),
            providers=provider or (),
            runtimes=runtime or (),
            offline=offline,
            allow_code=allow_code,
            stack=stack,
            out=out,
            label=label,
            progress=progress,
        )
    finish(done, as_json)
