"""Markdown for pull requests and bug reports. A user's text cannot start markup, a link or a mention."""

from collections.abc import Sequence

from bench.core.config import describe
from bench.core.machine import Machine
from bench.core.metric import Sampling
from bench.core.model_facts import ModelFacts
from bench.core.provider import Provider
from bench.core.text import counted
from bench.core.text import markdown_prose as prose
from bench.core.text import markdown_text as text
from bench.core.workload import Workload
from bench.report import verdicts, words
from bench.store.comparison import OUTPUTS, Bisection, Comparison


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(text, head), ["---"] * len(head), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _details(comparison: Comparison) -> list[str]:
    parts = [table(head, rows) for head, rows in verdicts.tables(comparison)]
    parts += map(prose, verdicts.findings(comparison))
    return parts + [f"> {prose(warning.message)}" for warning in comparison.warnings]


def pull_request_summary(comparisons: Sequence[Comparison]) -> str:
    parts = [f"## bench: {verdicts.outcome_of_all(comparisons)}", table(*verdicts.table_of_all(comparisons))]
    for comparison in comparisons:
        parts += [f"### {text(comparison.name)}", text(verdicts.headline(comparison)), *_details(comparison)]
    return "\n\n".join(parts) + "\n"


def _title(found: Bisection) -> str:
    comparison, objective = found.comparison, found.comparison.objective
    where = f"in {found.distribution} {found.first_bad} than in {found.last_good}"
    if not found.first_bad:
        change = "change in the outputs" if found.metric == OUTPUTS else f"regression in {objective.label}"
        return f"No {change} was shown between {comparison.old.label} and {comparison.new.label}"
    if found.metric == OUTPUTS:
        return f"{comparison.name} gives other outputs {where}"
    if objective.sampling is Sampling.ONCE:
        return f"The {objective.label} of {comparison.name} is worse {where}"
    worst = verdicts.largest_changes(comparison, comparison.operators)
    return f"{worst[0].op_type if worst else comparison.name} is slower {where}"


def bug_report(found: Bisection, good: str, machine: Machine, model: ModelFacts, workload: Workload) -> str:
    comparison, parts = found.comparison, [f"## {text(_title(found))}"]
    if found.metric == OUTPUTS:
        parts += map(text, reversed(verdicts.findings(comparison)))
    else:
        parts += [text(verdicts.headline(comparison)), *_details(comparison)]
    if found.skipped:
        parts.append(f"{', '.join(found.skipped)} could not be judged, so the change may have come there.")
    if found.steps:
        head = ["release", "outcome"] if found.metric == OUTPUTS else ["release", "outcome", f"cost over {good}"]
        rows = []
        for step in found.steps:
            outcome = f"{step.outcome}. {step.note}" if step.note else step.outcome
            rows.append([step.version, outcome, words.interval(step.ratio)][: len(head)])
        parts += ["### Releases tried", table(head, rows)]
    raced = f"{counted(comparison.pairs, 'pair')} of fresh Python processes in interleaved blocks, with 95% intervals"
    defaults = {name: option.default for name, option in Provider().options.items()}
    changed = {name: value for name, value in comparison.new.config.items() if value != defaults.get(name)}
    facts = {
        "Model": f"{model.source.rpartition('/')[2]}, SHA-256 {model.sha256}",
        "Inputs": "; ".join(words.inputs(workload)),
        "Options": f"{describe(changed)}, and ORT's defaults for the others",
        "Machine": f"{machine.cpu_model}, {counted(len(machine.allowed), 'CPU')}, {machine.os} on {machine.arch}",
        "Instruction sets": " ".join(machine.instruction_sets) or "unknown",
        "Method": "each release's outputs on the same inputs" if found.metric == OUTPUTS else raced,
    }
    parts += ["### To reproduce", "\n".join(f"- {name}: {text(fact)}" for name, fact in facts.items())]
    return "\n\n".join(parts) + "\n"
