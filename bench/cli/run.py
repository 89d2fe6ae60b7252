from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.progress import showing_progress
from bench.cli.summary import finish
from bench.core.objective import Objective


def run(
    scenario: flags.Target,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    value: flags.Values = None,
    revision: flags.Revision = None,
    budget: flags.Budget = None,
    objective: Annotated[str | None, Option(metavar="NAME", help=f"One of {', '.join(Objective)}.")] = None,
    provider: flags.Providers = None,
    stack: flags.For = None,
    runtime: flags.Runtimes = None,
    offline: flags.Offline = False,
    out: flags.Out = Path("results"),
    label: flags.Label = None,
    allow_code: flags.AllowCode = False,
    as_json: flags.Json = False,
) -> None:
    """Search for the best configuration, confirm it, and write a report and deployment files."""
    from bench.jobs import tune

    with showing_progress() as progress:
        done = tune.run(
            scenario,
            **flags.input_flags(dim, shape, value),
            revision=revision,
            budget=flags.seconds(budget),
            objective=objective,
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
