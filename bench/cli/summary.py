"""The answers that several commands print: a run's, an explanation's sections, and warnings."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import typer

from bench.cli.output import print_block, print_json, print_table, say, say_each
from bench.core.config import show
from bench.core.disk import shortened
from bench.core.errors import Exit
from bench.core.result import Notice, Verdict
from bench.report import advice, conclusion, rows, words
from bench.report.navigation import place_of
from bench.report.sections import Section, Summary
from bench.store.layout import DEPLOY, REPORT

if TYPE_CHECKING:
    from bench.store.run import RunFolder

STYLES = {Verdict.IMPROVED: "green", Verdict.MEETS_CONSTRAINTS: "green", Verdict.INFEASIBLE: "red"}


def finish(run: "RunFolder", as_json: bool) -> None:
    if as_json:
        print_json(run.summary())
    else:
        print_summary(run)
    if run.verdict is Verdict.INFEASIBLE:
        raise typer.Exit(Exit.CHECK_FAILED)


def print_summary(run: "RunFolder") -> None:
    record, result = run.record, run.result
    assert result
    say()
    if first := advice.first_of_all(record):
        say(f"{first}\n", "bold yellow")
    say(conclusion.headline(record), f"bold {STYLES.get(result.verdict, '')}")
    say_each([*conclusion.details(result), conclusion.baseline(record)])
    if result.best and result.best.changes:
        say("\nSet:", "bold")
        for name, value in result.best.changes.items():
            worth = words.worth_of(result, name) if len(result.best.changes) > 1 else ""
            say(f"  {name}: {show(value)}" + (f"  # {worth}" if worth else ""))
    if step := advice.next_step(record, shortened(run.run_dir)):
        print_block("Next", [step])
        if scope := advice.scope(result):
            say(f"  {scope}", "dim")
    if result.opportunities:
        say(f"\n{advice.OPPORTUNITIES}:", "bold")
        for change, gain, trade_off, step in advice.opportunity_rows(result):
            say(f"  {change}: {gain}, but {trade_off}.")
            say(f"    {step}", "dim")
    say()
    columns = words.compared(result)
    print_table(["with 95% intervals", *columns], rows.metric_rows(list(columns.values())))
    if how := conclusion.how_the_gain_is_computed(record):
        say(how, "dim")
    print_block("Where the time goes", [f"{each.cause} {each.remedy}".strip() for each in record.findings])
    if record.decoding:
        from bench.report import generation

        print_block("Decoding", generation.lines(record.decoding))
    head, variants = rows.variant_table(run.trial_records)
    if variants:
        say()
        print_table(head, variants)
    print_block("Not measured", words.not_measured(record.providers))
    print_warnings(warning for warning in run.warnings if warning.message != first)
    say(f"\nReport  {shortened(place_of(run.run_dir / REPORT))}")
    if result.best:
        say(f"Deploy  {shortened(run.run_dir / DEPLOY / advice.entry_point(result.best.plan))}")


def print_warnings(warnings: Iterable[Notice]) -> None:
    if lines := [f"warning: {warning.message}" for warning in warnings]:
        say("\n".join(["", *lines]), "yellow")


def print_sections(summary: Summary, sections: Sequence[Section], as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    for section in sections:
        say(f"\n{section.title}", "bold")
        say_each(section.lines)
        if section.rows:
            print_table(section.head, section.rows[: section.terminal_rows])
        if more := section.rows[section.terminal_rows :]:
            say(f"and {len(more)} more, which --html and --json give", "dim")
    print_warnings(map(Notice.model_validate, summary["warnings"]))
