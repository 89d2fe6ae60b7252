from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bench.cli import flags, suite
from bench.cli.output import print_json, print_table, say, write_file
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core import errors
from bench.core.comparison import Comparison, Fault
from bench.core.result import Difference
from bench.report import ci, markdown, verdicts

STYLES = {Difference.SLOWER: "red", Difference.FASTER: "green", Difference.INCONCLUSIVE: "yellow"}


def compare(
    targets: Annotated[
        list[str] | None,
        Argument(metavar="OLD NEW...", help="Models, scenarios, run folders, or folders of scenarios."),
    ] = None,
    runtime: Annotated[
        list[str] | None, Option(metavar="SPEC", help="Given twice, the old and the new ORT for every target.")
    ] = None,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    value: flags.Values = None,
    settings: flags.Settings = None,
    budget: flags.Budget = None,
    threshold: flags.Threshold = None,
    fail_on: Annotated[list[Fault] | None, Option(help="What else makes it exit 1. Repeatable.")] = None,
    stored: Annotated[bool, Option("--stored", help="Use the figures in two run folders, and race nothing.")] = False,
    summary: Annotated[Path | None, Option("--markdown", metavar="FILE", help="A summary for a pull request.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="JUnit XML.")] = None,
    action_json: Annotated[Path | None, Option(metavar="FILE", help="JSON for github-action-benchmark.")] = None,
    bencher_json: Annotated[Path | None, Option(metavar="FILE", help="JSON for Bencher.")] = None,
    html: flags.Html = None,
    offline: flags.Offline = False,
    allow_code: flags.AllowCode = False,
    cluster: flags.Cluster = None,
    each_host: flags.EachHost = False,
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="Where a cluster's results are kept.")] = Path(
        "results"
    ),
    resume: flags.Resume = None,
    tls_ca_file: flags.TlsCaFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs.compare import compare_all
    from bench.jobs.flags import Flags
    from bench.regression import gate

    asked = Flags(
        **flags.input_flags(dim, shape, value),
        settings=flags.pairs("--set", settings, split_last=False),
        budget=flags.seconds(budget),
        threshold=threshold,
        runtimes=runtime or (),
        offline=offline,
        allow_code=allow_code,
    )
    flags.require_writable(summary, junit, action_json, bencher_json, html)
    overview, faults = None, fail_on or []
    with showing_progress() as progress:
        if cluster or each_host or resume:
            from bench.fleet import suites
            from bench.fleet.overview import comparisons_of

            where = suite.where(cluster, each_host, None, tls_ca_file, tls_cert, tls_key)
            if stored or (resume and (targets or faults)):
                raise errors.BenchError("usage", "A cluster takes no --stored, and --resume no targets or --fail-on.")
            if resume:
                overview = suites.resume_suite(resume, "compare", asked, where, progress)
            else:
                overview = suites.compare_suite(targets or [], asked, faults, where, out, progress)
            comparisons, faults = comparisons_of(overview), list(overview.fail_on)
        else:
            comparisons = compare_all(targets or [], asked, faults, stored, progress)
    gated = [(comparison, gate.failures(comparison, faults)) for comparison in comparisons]

    writers = (markdown.pull_request_summary, ci.junit, ci.action_benchmark, ci.bencher)
    for path, writer in zip((summary, junit, action_json, bencher_json), writers, strict=True):
        if path:
            write_file(path, writer(gated))
    if html:
        from bench.report.tracking import write_comparisons

        write_comparisons(html, comparisons)
    if as_json:
        each = [comparison.model_dump(mode="json") | {"failures": reasons} for comparison, reasons in gated]
        warnings = [warning for one in each for warning in one["warnings"]]
        fleet = overview.model_dump(mode="json", exclude={"jobs": {"__all__": {"comparison"}}}) if overview else {}
        warnings += fleet.get("warnings", [])
        several = fleet | {"verdict": gate.overall(comparisons), "comparisons": each, "warnings": warnings}
        print_json(several if each[1:] or overview else each[0])
    else:
        for comparison, reasons in gated:
            _print(comparison, reasons, named=len(gated) > 1 or bool(overview))
        if overview:
            suite.print_overview(overview)
    if overview:
        raise Exit(overview.exit_code)
    if any(reasons for _, reasons in gated):
        raise Exit(errors.Exit.CHECK_FAILED)


def _print(comparison: Comparison, reasons: list[str], named: bool) -> None:
    say(f"\n{comparison.name}" if named else "", "bold underline")
    say(verdicts.headline(comparison), f"bold {STYLES.get(comparison.verdict, '')}")
    tables = [(verdicts.CHANGE_HEAD, verdicts.change_rows(comparison))] if comparison.changes else []
    for head, rows in [*tables, *verdicts.blame_tables(comparison)]:
        say()
        print_table(head, rows)
    say("\n".join(["", *verdicts.findings(comparison)]))
    print_warnings(comparison.warnings)
    if reasons:
        say(f"\nThe gate fails: {', '.join(reasons)}.", "red")
