from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from bench.cli import flags
from bench.cli.output import print_json, say, write_file
from bench.cli.progress import showing_progress
from bench.core import errors
from bench.core.metric import Metric

METRIC = Option(metavar="NAME", help=f"One of {', '.join(Metric)}, or outputs. Default: the objective.")
Budget = Annotated[str | None, Option(metavar="TIME", help="How long one step may take. Default: 30s.")]


@flags.taking(*flags.MODEL, "settings", "threshold", budget=Budget)
def bisect(
    asked: flags.Asked,
    scenario: flags.Target,
    good: Annotated[str, Option(metavar="V", help="A good release, such as 1.20.1, or DIST==VERSION.")],
    bad: Annotated[str, Option(metavar="V", help="A later release that is bad.")],
    metric: Annotated[str | None, METRIC] = None,
    report: Annotated[Path | None, Option("--markdown", metavar="FILE", help="Also write the report here.")] = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import bisect as job

    flags.require_writable(report)
    with showing_progress() as progress:
        found = job.bisect(scenario, good=good, bad=bad, metric=metric, progress=progress, **asked)
    if report:
        write_file(report, found.report)
    if as_json:
        print_json(found)
    else:
        say(f"\n{found.report.rstrip()}")
    if found.is_unsettled:
        raise Exit(errors.Exit.COULD_NOT_RUN)
