"""What `run`, `compare` and `report` share for a suite."""

from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from bench.cli import flags
from bench.cli.output import print_json, print_table, say
from bench.cli.summary import print_warnings
from bench.core.disk import shortened
from bench.core.errors import BenchError
from bench.store.overview import Overview

if TYPE_CHECKING:
    from bench.fleet.suites import Where


def where(cluster: flags.Cluster, each_host: bool, prices: flags.Prices, *tls: Path | None) -> "Where":
    from bench.fleet.access import Access
    from bench.fleet.suites import Where

    if absent := next((file for file in tls if file and not file.is_file()), None):
        raise BenchError("usage", f"The certificate or key file {absent} does not exist. Check the path.")
    return Where(Access(cluster, *tls) if cluster else None, each_host, flags.pairs("--price", prices))


def finish(overview: Overview, as_json: bool) -> None:
    if as_json:
        print_json(overview.model_dump(mode="json"))
    else:
        print_overview(overview)
    raise Exit(overview.exit_code)


def print_overview(overview: Overview) -> None:
    from bench.report import fleet

    say()
    print_table(*fleet.table(overview))
    parts = {
        "Cheapest machine kind:": (fleet.purchases(overview), ""),
        "Slower:": (fleet.alarms(overview), "red"),
        "No result:": (fleet.failures(overview), "yellow"),
    }
    for title, (lines, style) in parts.items():
        if lines:
            say(f"\n{title}", "bold")
            say("\n".join(f"  {line}" for line in lines), style)
    print_warnings(overview.warnings)
    say(f"\nPage  {shortened(Path(overview.page))}")
