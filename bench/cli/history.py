from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings, shortened
from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.report import words
from bench.report.history import series_findings, series_title, write_history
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
    from bench.regression import history as job

    folders = [Path(target) for target in targets or () if Path(target).is_dir()]
    scenarios = [target for target in targets or () if not Path(target).is_dir()]
    filling = bool(release or asked["runtimes"])
    if scenarios[1:] or (filling and not scenarios):
        raise BenchError("usage", "Name one scenario, and folders that exist.")
    folders = [*folders, out] if filling or not folders else folders
    warnings, name = [], None
    if scenarios:
        from bench.scenario.loader import load_scenario

        name = load_scenario(scenarios[0]).name
    if filling:
        from bench.jobs.history import measure_releases
        from bench.scenario.flags import Flags

        releases = [one for listed in release or () for one in listed.split(",") if one.strip()]
        with showing_progress() as progress:
            warnings = measure_releases(scenarios[0], releases, Flags(**asked), out, progress)

    found = job.history(*folders, name=name, metric=metric)
    found = found.replace(warnings=(*warnings, *found.warnings))
    page = write_history(html or folders[0] / "history.html", found).absolute()
    if as_json:
        print_json(found.model_dump(mode="json") | {"page": str(page)})
        return
    for series in found.series:
        _print(series)
    print_warnings(found.warnings)
    say(f"\nPage  {shortened(page)}")


def _print(series: Series) -> None:
    say(f"\n{series_title(series)}", "bold")
    marks = {change.index: "worse" if change.worse else "better" for change in series.changes}
    rows = [
        [point.title, f"{point.started_at:%Y-%m-%d}", point.runtime, words.interval(point.figure), marks.get(index, "")]
        for index, point in enumerate(series.points)
        if index in marks or index >= len(series.points) - LATEST
    ]
    print_table(["release", "date", "runtime", series.objective.heading(), ""], rows)
    say("\n".join(series_findings(series)))
