from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say, say_each
from bench.cli.programs import TakingProgram
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core.disk import shortened

VARY = Option(
    metavar="NAME=V,V...", help="The values of model, target, a dimension, an option, rate or clients. Repeatable."
)
SCENARIO = Argument(metavar="[SCENARIO]", help="A scenario file, a model, or a folder or hf:// repository of models.")
PRICE = Option(metavar="N", help="This machine's cost for an hour. Adds the cost of a million requests.")
PARSER = TakingProgram


@flags.taking(
    *flags.MODEL,
    "settings",
    "budget",
    "objective",
    "provider",
    "rate",
    "clients",
    "runtime",
    "target",
    "constraint",
    *flags.SERVER,
)
def sweep(
    asked: flags.Asked,
    scenario: Annotated[str | None, SCENARIO] = None,
    vary: Annotated[list[str] | None, VARY] = None,
    tune: Annotated[bool, Option("--tune", help="First tune each cell, as `bench run` does.")] = False,
    price: Annotated[float | None, PRICE] = None,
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

        # The address of a model can hold `=`.
        models = [item for item in vary or () if item.startswith("model=")]
        values = flags.lists("--vary", [item for item in vary or () if item not in models])
        values = flags.lists("--vary", models, split_last=False) | values
        found, folder = run_sweep(scenario, Flags(**asked, vary=values), out, progress, tune, price)
    assert folder
    if as_json:
        shown = found.model_dump(mode="json", include={"vary", "rows", "warnings", "quality_measure"})
        print_json({"run_dir": str(folder), **shown, "best": [row.point for row in found.rows if row.best]})
        return
    say()
    if answers := report.answers(found):
        say_each(answers, "bold")
        say()
    head, rows = report.table(found, report.brief(found))
    print_table(head, rows)
    say()
    say_each(report.notes(found, "relative" in head))
    print_warnings(found.warnings)
    say(f"\nReport  {shortened(place_of(folder / REPORT))}")
    say(f"Table   {shortened(folder / report.CSV)}, and {report.MARKDOWN}")
