from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from bench.cli import flags, suite
from bench.cli.programs import TakingProgram
from bench.cli.progress import showing_progress
from bench.cli.summary import finish
from bench.core.errors import BenchError
from bench.fleet.access import Where
from bench.store.overview import Overview

PARSER = TakingProgram
SCENARIOS_HELP = "Scenario files, folders of them, or a model: a path, hf:// or https://."
SEARCH_FLAGS = ("budget", "objective", "threshold", "provider", "rate", "clients", "sampler", "stack", "runtime")


@flags.taking(*flags.MODEL, *SEARCH_FLAGS, "target", "constraint", "label", *flags.SERVER)
def run(
    asked: flags.Asked,
    scenarios: Annotated[list[str] | None, Argument(metavar="SCENARIO...", help=SCENARIOS_HELP)] = None,
    resume: flags.Resume = None,
    duration: flags.Duration = None,
    out: flags.Out = Path("results"),
    cluster: flags.Cluster = None,
    each_host: flags.EachHost = False,
    price: flags.Prices = None,
    tls_ca_file: flags.TlsCaFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    as_json: flags.Json = False,
) -> None:
    if (scenarios and resume) or not (scenarios or resume or asked["command"] or asked["url"]):
        message = "Name a scenario, a command after --, or a run with --resume. See `bench run --help`."
        raise BenchError("usage", message)
    with showing_progress() as progress:
        progress.stage("Starting")  # The imports take a second or two.
        from bench.fleet import suites
        from bench.jobs import run as job
        from bench.scenario.flags import Flags
        from bench.scenario.folders import is_model_folder
        from bench.store.run import RunFolder
        from bench.store.suite import is_suite

        where = suite.where(cluster, each_host, price, tls_ca_file, tls_cert, tls_key)
        done: RunFolder | Overview
        folders = [path for path in map(Path, scenarios or ()) if path.is_dir() and not is_model_folder(path)]
        is_many = bool(folders) or len(scenarios or ()) > 1 or where != Where()
        if (asked["command"] or duration) and (is_many or (resume and is_suite(resume))):
            message = "A command is timed on this machine, for one scenario. For a fleet, use `bench record`."
            raise BenchError("usage", message)
        if resume and is_suite(resume):
            done = suites.resume_suite(resume, "run", Flags(**asked), where, progress)
        elif resume and where != Where():
            problem = f"{resume} is a single run, which is resumed on the machine where it began."
            raise BenchError("usage", f"{problem} Leave out the flags of a cluster.")
        elif resume:
            done = job.resume(resume, progress=progress, **asked)
        elif scenarios and is_many:
            done = suites.run_suite(*scenarios, out=out, progress=progress, **vars(where), **asked)
        else:
            recording: dict[str, Any] = {"duration": flags.seconds(duration), "output_to_stderr": as_json}
            done = job.run(scenarios[0] if scenarios else None, out=out, progress=progress, **recording, **asked)
    if isinstance(done, Overview):
        suite.print_overview(done, as_json)
        raise Exit(done.exit_code)
    finish(done, as_json)
