from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bench.cli import flags, suite
from bench.cli.output import print_json, print_table, say, write_file
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core import errors
from bench.core.result import Difference
from bench.jobs import compare_gate
from bench.report import ci, markdown, verdicts
from bench.store.comparison import Comparison, Fault

STYLES = {Difference.SLOWER: "red", Difference.FASTER: "green", Difference.INCONCLUSIVE: "yellow"}

Runtimes = Annotated[list[str] | None, Option(metavar="SPEC", help="The ORT to use. Give it twice to compare two.")]
Places = Annotated[list[str] | None, Option(metavar="NAME", help="Where to measure. Give it twice to compare two.")]
Budget = Annotated[str | None, Option(metavar="TIME", help="How long each scenario may take. Default: 30s.")]
Stored = Annotated[bool, Option("--stored", help="Use the figures in two run folders, and measure nothing.")]
TARGETS = Argument(metavar="OLD NEW...", help="Models, scenarios, run folders, or folders of scenarios.")
Out = Annotated[Path, Option("--out", "-o", metavar="DIR", help="Where a cluster's results are kept.")]


@flags.taking(
    "dim",
    "shape",
    "value",
    "settings",
    "threshold",
    "offline",
    "allow_code",
    budget=Budget,
    runtime=Runtimes,
    target=Places,
)
def compare(
    asked: flags.Asked,
    targets: Annotated[list[str] | None, TARGETS] = None,
    fail_on: Annotated[list[Fault] | None, Option(help="What else makes it exit 1. Repeatable.")] = None,
    stored: Stored = False,
    summary: Annotated[Path | None, Option("--markdown", metavar="FILE", help="Write a pull request comment.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write the result as JUnit XML.")] = None,
    action_json: Annotated[Path | None, Option(metavar="FILE", help="Write JSON for github-action-benchmark.")] = None,
    bencher_json: Annotated[Path | None, Option(metavar="FILE", help="Write JSON for Bencher.")] = None,
    html: flags.Html = None,
    cluster: flags.Cluster = None,
    each_host: flags.EachHost = False,
    out: Out = Path("results"),
    resume: flags.Resume = None,
    tls_ca_file: flags.TlsCaFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs.compare import compare_all
    from bench.scenario.flags import Flags

    flags.require_writable(summary, junit, action_json, bencher_json, html)
    overview, faults = None, fail_on or []
    with showing_progress() as progress:
        if cluster or each_host or resume:
            from bench.fleet import suites
            from bench.fleet.overview import comparisons_of

            where = suite.where(cluster, each_host, None, tls_ca_file, tls_cert, tls_key)
            if stored:
                problem = "--stored measures nothing, so it cannot go with --cluster or --resume."
                raise errors.BenchError("usage", f"{problem} Leave one of them out.")
            if resume and (targets or faults):
                problem = "A resumed comparison keeps its sides and its --fail-on."
                raise errors.BenchError("usage", f"{problem} Leave them out of this command.")
            if resume:
                overview = suites.resume_suite(resume, "compare", Flags(**asked), where, progress)
            else:
                overview = suites.compare_suite(targets or [], Flags(**asked), faults, where, out, progress)
            comparisons = comparisons_of(overview)
        else:
            comparisons = compare_all(targets or [], Flags(**asked), faults, stored, progress)

    writers = (markdown.pull_request_summary, ci.junit, ci.action_benchmark, ci.bencher)
    for path, writer in zip((summary, junit, action_json, bencher_json), writers, strict=True):
        if path:
            write_file(path, writer(comparisons))
    if html:
        from bench.report.explaining import write_comparisons

        write_comparisons(html, comparisons)
    is_many = len(comparisons) > 1 or overview is not None
    if as_json and is_many:
        fleet = overview.model_dump(mode="json", exclude={"jobs": {"__all__": {"comparison"}}}) if overview else {}
        warnings = fleet.get("warnings", [warning for each in comparisons for warning in each.warnings])
        verdict = compare_gate.overall(comparisons)
        print_json(fleet | {"verdict": verdict, "comparisons": comparisons, "warnings": warnings})
    elif as_json:
        print_json(comparisons[0])
    else:
        say(stderr=True)
        if is_many:
            say(f"{verdicts.outcome_of_all(comparisons).capitalize()}.", "bold")
        for comparison in comparisons:
            _print(comparison, named=is_many)
        if overview:
            suite.print_overview(overview)
    if overview:
        raise Exit(overview.exit_code)
    if any(comparison.failures for comparison in comparisons):
        raise Exit(errors.Exit.CHECK_FAILED)


def _print(comparison: Comparison, named: bool) -> None:
    if named:
        say(f"\n{comparison.name}", "bold underline")
    say(verdicts.headline(comparison), f"bold {'red' if comparison.failures else STYLES.get(comparison.verdict, '')}")
    for head, rows in verdicts.tables(comparison):
        say()
        print_table(head, rows)
    say("\n".join(["", *verdicts.findings(comparison)]))
    print_warnings(comparison.warnings)
