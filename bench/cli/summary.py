"""The answer of a run, in the terminal."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from bench.cli.output import print_json, print_table, say
from bench.core.config import show
from bench.core.errors import Exit
from bench.core.result import Notice, ProviderState, Verdict
from bench.report import words
from bench.store.record import DEPLOY, REPORT

if TYPE_CHECKING:
    from bench.store.run import Run

STYLES = {Verdict.IMPROVED: "green", Verdict.MEETS_CONSTRAINTS: "green", Verdict.INFEASIBLE: "red"}


def finish(run: "Run", as_json: bool) -> None:
    if as_json:
        print_json(run.summary())
    else:
        print_summary(run)
    if run.verdict is Verdict.INFEASIBLE:
        raise typer.Exit(Exit.CHECK_FAILED)


def print_summary(run: "Run") -> None:
    record, result = run.record, run.result
    assert result
    say()
    say(words.headline(record), f"bold {STYLES.get(result.verdict, '')}")
    for line in words.details(result):
        say(line)
    say()
    columns = words.compared(result)
    print_table(["with 95% intervals", *columns], words.metric_rows(list(columns.values())))
    if result.best and result.best.changes:
        say("\nSet:", "bold")
        for name, value in result.best.changes.items():
            worth = words.worth_of(result, name) if len(result.best.changes) > 1 else ""
            say(f"  {name}: {show(value)}" + (f"  # {worth}" if worth else ""))
    if record.findings:
        say("\nWhere the time goes:", "bold")
        for finding in record.findings:
            say(f"  {finding.cause} {finding.remedy}")
    if variants := words.variant_rows(run.trial_records):
        say()
        print_table(words.VARIANT_HEAD, variants)
    absent = [row for row in words.provider_rows(record) if row[1] in (ProviderState.UNAVAILABLE, ProviderState.FAILED)]
    if absent:
        say("\nNot measured:", "bold")
        for name, _, reason in absent:
            say(f"  {name}: {reason}")
    print_warnings(record.warnings)
    say(f"\nReport  {shortened(run.run_dir / REPORT)}")
    if result.best:
        say(f"Deploy  {shortened(run.run_dir / DEPLOY / 'session.py')}")


def print_warnings(warnings: Iterable[Notice]) -> None:
    for number, warning in enumerate(warnings):
        say(f"{'' if number else chr(10)}warning: {warning.message}", "yellow")


def shortened(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
