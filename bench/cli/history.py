from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core.disk import shortened
from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.report.history import PAGE, series_findings, series_table, series_title, write_history
from bench.store.history import Series

LATEST = 10


Runtimes = Annotated[list[str] | None, Option(metavar="SPEC", help="As --release, for this runtime. Repeatable.")]
Budget = Annotated[str | None, Option(metavar="TIME", help="For all the releases. Default: 10s each.")]


@flags.taking(*flags.MODEL, "settings", runtime=Runtimes, budget=Budget)
def history(
    asked: flags.Asked,
    targets: Annotated[
        list[str] | None,
        Argument(metavar="[SCENARIO] [DIR]...", help="A scenario to follow, and folders of runs. Default: --out."),
    ] = None,
    release: Annotated[
        list[str] | None,
        Option(metavar="V", help="First measure the scenario on these ORT releases: 1.20.1,1.21.0 or 1.20..1.24."),
    ] = None,
    metric: Annotated[Metric | None, Option(metavar="NAME", help="Default: each scenario's objective.")] = None,
    out: flags.Out = Path("results"),
    html: Annotated[Path | None, Option(metavar="FILE", help="Default: history.html in the first folder.")] = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import history as job

    flags.require_writable(html)
    folders = [Path(target) for target in targets or () if Path(target).is_dir()]
    scenarios = [target for target in targets or () if not Path(target).is_dir()]
    if scenarios[1:]:
        raise BenchError("usage", f"Name one scenario, and folders that exist. {scenarios[1]} is not a folder.")
    releases = [one for listed in release or () for one in listed.split(",") if one.strip()]
    with showing_progress() as progress:
        scenario = next(iter(scenarios), None)
        found = job.history(
            *folders, metric=metric, scenario=scenario, releases=releases, out=out, progress=progress, **asked
        )
    page = write_history(html or next(iter(folders), out) / PAGE, found, is_named=bool(html)).absolute()
    if as_json:
        print_json(found.model_dump(mode="json") | {"page": str(page)})
        return
    for series in found.series:
        _print(series)
    print_warnings(found.warnings)
    say(f"\nPage  {shortened(page)}")


def _print(series: Series) -> None:
    say(f"\n{series_title(series)}", "bold")
    (head, rows), changed = series_table(series), {change.index for change in series.changes}
    print_table(head, [row for number, row in enumerate(rows) if number in changed or number >= len(rows) - LATEST])
    say("\n".join(series_findings(series)))
