from pathlib import Path
from typing import Annotated

from typer import Argument

from bench.cli import flags
from bench.cli.output import print_json, say
from bench.cli.summary import print_warnings, shortened


def report(
    folder: Annotated[Path, Argument(metavar="RUN", help="A run folder, or a folder of them.")] = Path("results"),
    as_json: flags.Json = False,
) -> None:
    """Build a run's report.html again, or an index.html over many runs."""
    from bench.report.index import write_any

    page, warnings = write_any(folder)
    if as_json:
        print_json({"page": str(page), "warnings": [warning.model_dump() for warning in warnings]})
    else:
        say(f"Wrote {shortened(page)}")
        print_warnings(warnings)
