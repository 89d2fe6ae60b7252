from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say, say_each
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core.disk import shortened

VARY = Option(metavar="NAME=V,V...", help="The values of a dimension, an option, rate or clients. Repeatable.")


@flags.taking(*flags.MODEL, "settings", "budget", "rate", "clients", "runtime")
def sweep(
    asked: flags.Asked,
    scenario: flags.Target,
    vary: Annotated[list[str] | None, VARY] = None,
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="Where its folder is made.")] = Path("results"),
    as_json: flags.Json = False,
) -> None:
    with showing_progress() as progress:
        progress.stage("Starting")
        from bench.jobs.sweep import run_sweep
        from bench.report import sweep as report
        from bench.report.navigation import place_of
        from bench.scenario.flags import Flags
        from bench.store.layout import REPORT

        found, folder = run_sweep(scenario, Flags(**asked, vary=flags.lists("--vary", vary)), out, progress)
    assert folder
    if as_json:
        print_json({"run_dir": str(folder), **found.model_dump(mode="json", include={"vary", "rows", "warnings"})})
        return
    say()
    head, rows = report.table(found, report.brief(found))
    print_table(head, rows)
    say()
    say_each(report.notes(found, "relative" in head))
    print_warnings(found.warnings)
    say(f"\nReport  {shortened(place_of(folder / REPORT))}")
    say(f"Table   {shortened(folder / report.CSV)}, and {report.MARKDOWN}")
