from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from bench.cli import flags
from bench.cli.output import print_json, say, write_file
from bench.cli.progress import showing_progress
from bench.core import errors
from bench.core.result import Difference


def bisect(
    scenario: flags.Target,
    good: Annotated[str, Option(metavar="V", help="A release that is fast, such as 1.20.1, or DIST==VERSION.")],
    bad: Annotated[str, Option(metavar="V", help="A later one that is slow.")],
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    value: flags.Values = None,
    revision: flags.Revision = None,
    settings: flags.Settings = None,
    budget: Annotated[str | None, Option(metavar="TIME", help="For one step. Default: 15s.")] = None,
    threshold: flags.Threshold = None,
    report: Annotated[Path | None, Option("--markdown", metavar="FILE", help="Also write the report here.")] = None,
    offline: flags.Offline = False,
    allow_code: flags.AllowCode = False,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import bisect as job

    flags.require_writable(report)
    with showing_progress() as progress:
        found = job.bisect(
            scenario,
            good=good,
            bad=bad,
            **flags.input_flags(dim, shape, value),
            revision=revision,
            settings=flags.pairs("--set", settings, split_last=False),
            budget=flags.seconds(budget),
            threshold=threshold,
            offline=offline,
            allow_code=allow_code,
            progress=progress,
        )
    if report:
        write_file(report, found.report)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        say(f"\n{found.report.rstrip()}")
    if not found.first_bad and found.comparison.verdict is Difference.INCONCLUSIVE:
        raise Exit(errors.Exit.COULD_NOT_RUN)
