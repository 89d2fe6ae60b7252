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
from bench.core.text import counted
from bench.report.history import PAGE, series_findings, series_table, series_title, write_history

LATEST = 10
TARGETS = Argument(metavar="[SCENARIO] [DIR]...", help="A scenario to follow, and folders of runs. Default: --out.")
RELEASE = Option(metavar="V", help="First measure the scenario on these ORT releases: 1.20.1,1.21.0 or 1.20..1.24.")
Runtimes = Annotated[list[str] | None, Option(metavar="SPEC", help="As --release, for this runtime. Repeatable.")]
Budget = Annotated[str | None, Option(metavar="TIME", help="How long measuring may take. Default: 10s a release.")]


@flags.taking(*flags.MODEL, "settings", runtime=Runtimes, budget=Budget)
def history(
    asked: flags.Asked,
    targets: Annotated[list[str] | None, TARGETS] = None,
    release: Annotated[list[str] | None, RELEASE] = None,
    metric: Annotated[
        Metric | None, Option(metavar="NAME", help="The metric to follow. Default: the objective.")
    ] = None,
    out: flags.Out = Path("results"),
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write the page. Default: beside the runs.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import history as job

    flags.require_writable(html)
    folders = [Path(target) for target in targets or () if Path(target).is_dir()]
    scenarios = [target for target in targets or () if not Path(target).is_dir()]
    if len(scenarios) > 1:
        raise BenchError("usage", f"Name one scenario, and folders that exist. {scenarios[1]} is not a folder.")
    releases = [one for listed in release or () for one in listed.split(",") if one.strip()]
    with showing_progress() as progress:
        scenario = next(iter(scenarios), None)
        chosen = {"metric": metric, "scenario": scenario, "releases": releases, **asked}
        found = job.history(*folders, out=out, progress=progress, **chosen)
    page = write_history(html or next(iter(folders), out) / PAGE, found, is_named=bool(html)).absolute()
    if as_json:
        print_json(found.model_dump(mode="json") | {"page": str(page)})
        return
    for series in found.series:
        head, rows = series_table(series)
        shown = {*range(len(rows))[-LATEST:], *series.outliers, *(change.index for change in series.changes)}
        say(f"\n{series_title(series)}", "bold")
        print_table(head, [row for index, row in enumerate(rows) if index in shown])
        if hidden := len(rows) - len(shown):
            say(f"The page has {counted(hidden, 'more run')}.", "dim")
        say("\n".join(series_findings(series)))
    print_warnings(found.warnings)
    say(f"\nPage  {shortened(page)}")
