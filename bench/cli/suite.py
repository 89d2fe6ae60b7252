"""What `run`, `compare` and `report` share for a suite."""

from pathlib import Path

from bench.cli import flags
from bench.cli.output import print_block, print_json, print_table, say
from bench.cli.summary import print_warnings
from bench.core.disk import shortened
from bench.core.errors import BenchError
from bench.fleet.access import Access, Where
from bench.store.overview import Overview


def where(cluster: flags.Cluster, each_host: bool, prices: flags.Prices, *tls: Path | None) -> Where:
    if absent := next((file for file in tls if file and not file.is_file()), None):
        raise BenchError("usage", f"The certificate or key file {absent} does not exist. Check the path.")
    return Where(Access(cluster, *tls) if cluster else None, each_host, flags.pairs("--price", prices))


def print_overview(overview: Overview, as_json: bool = False) -> None:
    if as_json:
        print_json(overview)
        return
    from bench.report import fleet

    say()
    print_table(*fleet.table(overview))
    print_block("Cheapest machine kind", fleet.purchases(overview))
    print_block("Slower", fleet.slowdowns(overview), "red")
    print_block("No result", fleet.failures(overview), "yellow")
    print_warnings(overview.warnings)
    say(f"\nPage  {shortened(Path(overview.page))}")
