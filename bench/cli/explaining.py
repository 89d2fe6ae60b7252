"""What inspect, diff, layers and trace share."""

from collections.abc import Sequence

from bench.cli.output import print_json, print_table, say
from bench.cli.summary import print_warnings
from bench.core.result import Notice
from bench.report.sections import Section, Summary


def show(summary: Summary, sections: Sequence[Section], as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    for section in sections:
        say(f"\n{section.title}", "bold")
        for line in section.lines:
            say(line)
        if section.rows:
            print_table(section.head, section.rows[: section.brief])
        if more := section.rows[section.brief :]:
            say(f"and {len(more)} more, which --html and --json give", "dim")
    print_warnings(map(Notice.model_validate, summary["warnings"]))
