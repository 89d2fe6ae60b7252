from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bench.cli import flags
from bench.cli.progress import showing_progress
from bench.cli.summary import finish
from bench.core.errors import BenchError
from bench.core.objective import Objective


def run(
    scenario: Annotated[
        str | None, Argument(metavar="SCENARIO", help="A scenario file, or a model: a path, hf:// or https://.")
    ] = None,
    resume: Annotated[Path | None, Option(metavar="RUN", help="Go on with a run that was stopped.")] = None,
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
    from bench.jobs import resume as resuming
    from bench.jobs import tune

    asked: dict[str, Any] = flags.input_flags(dim, shape, value) | {
        "revision": revision,
        "budget": flags.seconds(budget),
        "objective": objective,
        "providers": provider or (),
        "runtimes": runtime or (),
        "offline": offline,
        "allow_code": allow_code,
        "stack": stack,
        "label": label,
    }
    if bool(scenario) == bool(resume):
        raise BenchError("usage", "Name a scenario, or a run with --resume. See `bench run --help`.")
    with showing_progress() as progress:
        if resume:
            done = resuming.resume(resume, progress=progress, **asked)
        else:
            done = tune.run(str(scenario), out=out, progress=progress, **asked)
    finish(done, as_json)
