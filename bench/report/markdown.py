"""Markdown for pull requests and bug reports. A user's text cannot start markup, a link or a mention."""

import re
from collections.abc import Mapping, Sequence

from bench.core.comparison import Bisection, Comparison
from bench.core.config import describe
from bench.core.machine import Machine
from bench.core.workload import Workload
from bench.report import verdicts, words
from bench.store.record import ModelFacts


def text(raw: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&#!$])", r"\\\1", " ".join(raw.split())).replace("@", "@\N{WORD JOINER}")


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(text, head), ["---"] * len(head), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _details(comparison: Comparison) -> list[str]:
    tables = [(verdicts.CHANGE_HEAD, verdicts.change_rows(comparison))] if comparison.changes else []
    return [
        *(table(head, rows) for head, rows in [*tables, *verdicts.blame_tables(comparison)]),
        *map(text, verdicts.findings(comparison)),
        *(f"> {text(warning.message)}" for warning in comparison.warnings),
    ]


def pull_request_summary(gated: Sequence[tuple[Comparison, list[str]]]) -> str:
    """Each comparison comes with the reasons for which it fails."""
    failing = sum(bool(reasons) for _, reasons in gated)
    rows = [
        [each.name, each.verdict, words.interval(each.ratio), f"fails: {', '.join(reasons)}" if reasons else "passes"]
        for each, reasons in gated
    ]
    parts = [
        f"## bench: {f'{failing} of {len(gated)} fail' if failing else 'no regression found'}",
        table(["scenario", "verdict", "new time over old (95% interval)", "gate"], rows),
    ]
    for comparison, _ in gated:
        parts += [f"### {text(comparison.name)}", text(verdicts.headline(comparison)), *_details(comparison)]
    return "\n\n".join(parts) + "\n"


def bug_report(found: Bisection, good: str, machine: Machine, model: ModelFacts, workload: Workload) -> str:
    comparison = found.comparison
    title = f"No slowdown was shown between {comparison.old.label} and {comparison.new.label}"
    if found.first_bad:
        worst = verdicts.culprits(comparison, comparison.operators, 1)
        subject = worst[0].op_type if worst else comparison.name
        title = f"{subject} is slower in {found.distribution} {found.first_bad} than in {found.last_good}"
    parts = [f"## {text(title)}", text(verdicts.headline(comparison)), *_details(comparison)]
    if found.skipped:
        parts.append(f"{', '.join(found.skipped)} could not be judged, so the change may have come there.")
    if found.steps:
        rows = [
            [s.version, words.interval(s.ratio), f"{s.outcome}. {s.note}" if s.note else s.outcome] for s in found.steps
        ]
        parts += ["### Releases tried", table(["release", f"time over {good}", "outcome"], rows)]
    facts: Mapping[str, str] = {
        "Model": f"{model.source.rpartition('/')[2]}, SHA-256 {model.sha256}",
        "Inputs": "; ".join(words.inputs(workload)),
        "Options": describe(comparison.new.config),
        "Machine": f"{machine.cpu_model}, {len(machine.allowed)} CPUs, {machine.os} on {machine.arch}",
        "Instruction sets": " ".join(machine.instruction_sets) or "unknown",
        "Method": f"{comparison.pairs} pairs of fresh Python processes in interleaved blocks, with 95% intervals",
    }
    parts += ["### To reproduce", "\n".join(f"- {name}: {text(fact)}" for name, fact in facts.items())]
    return "\n\n".join(parts) + "\n"
