from pathlib import Path
from typing import Annotated

from typer import Argument

from bench.cli import flags
from bench.cli.output import print_json, say
from bench.cli.suite import print_overview
from bench.cli.summary import print_warnings
from bench.core.disk import shortened
from bench.core.errors import BenchError


def report(
    folder: Annotated[Path, Argument(metavar="RUN", help="A run folder, or a folder of them.")] = Path("results"),
    price: flags.Prices = None,
    as_json: flags.Json = False,
) -> None:
    from bench.report.index import write_any
    from bench.store.suite import is_suite

    if is_suite(folder):
        from bench.fleet.overview import sum_up_again

        overview = sum_up_again(folder, flags.pairs("--price", price))
        print_overview(overview, as_json)
        return
    if price:
        raise BenchError("usage", f"--price applies to the folder of a suite, and {folder} is none. Leave it out.")
    page, warnings = write_any(folder)
    if as_json:
        print_json({"page": str(page), "warnings": warnings})
    else:
        say(f"Wrote {shortened(page)}")
        print_warnings(warnings)
