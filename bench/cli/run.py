from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bench.cli import flags, suite
from bench.cli.progress import showing_progress
from bench.cli.summary import finish
from bench.core.errors import BenchError
from bench.core.objective import Objective
from bench.core.overview import Overview

if TYPE_CHECKING:
    from bench.store.run import Run


def run(
    scenarios: Annotated[
        list[str] | None,
        Argument(metavar="SCENARIO...", help="Scenario files, folders of them, or a model: a path, hf:// or https://."),
    ] = None,
    resume: flags.Resume = None,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    value: flags.Values = None,
    revision: flags.Revision = None,
    budget: flags.Budget = None,
    objective: Annotated[str | None, Option(metavar="NAME", help=f"One of {', '.join(Objective)}.")] = None,
    threshold: flags.Threshold = None,
    provider: flags.Providers = None,
    stack: flags.For = None,
    runtime: flags.Runtimes = None,
    offline: flags.Offline = False,
    out: flags.Out = Path("results"),
    label: flags.Label = None,
    allow_code: flags.AllowCode = False,
    cluster: flags.Cluster = None,
    each_host: flags.EachHost = False,
    price: flags.Prices = None,
    tls_ca_file: flags.TlsCaFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    as_json: flags.Json = False,
) -> None:
    asked: dict[str, Any] = flags.input_flags(dim, shape, value) | {
        "revision": revision,
        "budget": flags.seconds(budget),
        "objective": objective,
        "threshold": threshold,
        "providers": provider or (),
        "runtimes": runtime or (),
        "offline": offline,
        "allow_code": allow_code,
        "stack": stack,
        "label": label,
    }
    if bool(scenarios) == bool(resume):
        raise BenchError("usage", "Name a scenario, or a run with --resume. See `bench run --help`.")
    with showing_progress() as progress:
        progress.stage("Starting")  # The imports take a second or two.
        from bench.fleet import suites
        from bench.jobs import tune
        from bench.jobs.flags import Flags
        from bench.jobs.resume import resume as resume_run
        from bench.store.suite import is_suite

        where = suite.where(cluster, each_host, price, tls_ca_file, tls_cert, tls_key)
        done: Run | Overview
        if resume and is_suite(resume):
            done = suites.resume_suite(resume, "run", Flags(**asked), where, progress)
        elif resume and where != suites.Where():
            raise BenchError("usage", f"{resume} is a single run, which is resumed on the machine where it began.")
        elif resume:
            done = resume_run(resume, progress=progress, **asked)
        elif scenarios and (scenarios[1:] or Path(scenarios[0]).is_dir() or where != suites.Where()):
            done = suites.run_suite(*scenarios, out=out, progress=progress, **vars(where), **asked)
        else:
            done = tune.run((scenarios or [])[0], out=out, progress=progress, **asked)
    if isinstance(done, Overview):
        suite.finish(done, as_json)
    else:
        finish(done, as_json)
