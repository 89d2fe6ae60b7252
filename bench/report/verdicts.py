"""Comparisons, in the words that the terminal, Markdown and pages share."""

from collections.abc import Sequence

from bench.core.errors import first_few
from bench.core.metric import Sampling, figure, times
from bench.core.result import Difference
from bench.core.text import counted
from bench.report import words
from bench.report.words import DIRECTIONS
from bench.store.comparison import Comparison, Replacement, TimeChange

CHANGE_HEAD = ["", "old", "new", "new over old", ""]
TIME_HEAD = ["old (ms)", "new (ms)", "change (ms)", "calls"]
# A share of a side's whole time, below which a difference between two traces is noise.
NOTABLE = 0.01
MOST_CHANGES = 5


def headline(comparison: Comparison) -> str:
    """Sum up a comparison, starting with what decides the exit code."""
    old, new, ratio, objective = comparison.old, comparison.new, comparison.ratio, comparison.objective
    failure = f"Failed: {', '.join(comparison.failures)}." if comparison.failures else ""
    if comparison.verdict is Difference.NEW:
        own = new.metrics.of(objective)
        measured = f" Its {objective.label} is {objective.show(own.value)}." if own else ""
        return f"New: {new.label} is not on the old side, so it was only measured.{measured}"
    if ratio is None:
        failed = " and ".join(side.label for side in (old, new) if side.error)
        cause = f"{failed} could not be measured" if failed else f"there is no figure for {objective.label}"
        return f"{failure} No comparison: {cause}.".strip()
    cost = "time per request" if objective.higher_is_better else objective.label
    verdict = comparison.verdict if objective.load_affects else DIRECTIONS.get(comparison.verdict, comparison.verdict)
    is_only_slower = comparison.verdict is Difference.SLOWER and len(comparison.failures) <= 1
    outcome = failure if failure and not is_only_slower else f"{verdict.capitalize()}:"
    sentence = f"{outcome} {new.label} has {words.ratio(ratio)} the {cost} of {old.label}."
    if comparison.disturbed and comparison.verdict is Difference.INCONCLUSIVE:
        margin = comparison.changes[objective].load_margin
        explains = f", and could explain up to {times(margin)}x" if margin > 1 else ""
        return f"{sentence} Other load or throttling disturbed the measurement{explains}. {words.WHEN_QUIET}"
    if comparison.settling_budget_s:
        return f"{sentence} A budget of {comparison.settling_budget_s:g}s should settle it."
    return sentence


def outcome_of_all(comparisons: Sequence[Comparison]) -> str:
    failing = sum(bool(comparison.failures) for comparison in comparisons)
    verb = "fails" if failing == 1 else "fail"
    return f"{failing} of {len(comparisons)} {verb}" if failing else "no regression found"


def table_of_all(comparisons: Sequence[Comparison]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [c.name, c.verdict, words.interval(c.ratio), f"fails: {', '.join(c.failures)}" if c.failures else "passes"]
        for c in comparisons
    ]
    return ["scenario", "verdict", "new time over old (95% interval)", "gate"], rows


def change_rows(comparison: Comparison) -> list[list[str]]:
    rows = []
    for metric, change in comparison.changes.items():
        old, new = (words.interval(side.metrics.of(metric)) for side in (comparison.old, comparison.new))
        ratio = words.interval(change.ratio.inverse() if metric.higher_is_better else change.ratio)
        rows.append([metric.heading(), old, new, ratio, DIRECTIONS.get(change.verdict, change.verdict)])
    return rows


def net(changes: Sequence[TimeChange]) -> list[TimeChange]:
    """Merge operators that replaced each other into one change. Replaced nodes have no figure to compare."""
    together = Replacement.among(change for change in changes if change.node is None)
    return [*(change for change in changes if not change.replaced), *filter(None, [together])]


def largest_changes(comparison: Comparison, changes: Sequence[TimeChange]) -> list[TimeChange]:
    """Return the changes that go the way of the verdict. None can explain a change in memory or start-up."""
    if comparison.objective.sampling is Sampling.ONCE:
        return []
    sign, changes = {Difference.SLOWER: 1, Difference.FASTER: -1}.get(comparison.verdict, 0), net(changes)
    largest = max((sign * change.delta_ms for change in changes), default=0.0)
    least = max(NOTABLE * sum(change.old_ms for change in comparison.operators), largest / 10)
    return sorted((c for c in changes if sign * c.delta_ms > least), key=lambda c: -abs(c.delta_ms))[:MOST_CHANGES]


def _signed(ms: float) -> str:
    return f"{'+' if ms > 0 else ''}{figure(ms)}"


def time_rows(changes: list[TimeChange]) -> list[list[str]]:
    kinds = {"launch": ", launch only", "fused": ", compiled subgraph"}
    rows = []
    for change in changes:
        name = f"{change.node} ({change.op_type})" if change.node else change.op_type
        name += kinds.get(change.timing, "")
        calls = " to ".join(dict.fromkeys(f"{round(count, 2):,g}" for count in (change.old_calls, change.new_calls)))
        rows.append([name, figure(change.old_ms), figure(change.new_ms), _signed(change.delta_ms), calls])
    return rows


def time_change_tables(comparison: Comparison) -> list[tuple[list[str], list[list[str]]]]:
    kinds = {"operator": comparison.operators, "node": comparison.nodes}
    largest = {kind: largest_changes(comparison, changes) for kind, changes in kinds.items()}
    return [([kind, *TIME_HEAD], time_rows(changes)) for kind, changes in largest.items() if changes]


def tables(comparison: Comparison) -> list[tuple[list[str], list[list[str]]]]:
    """Return the head and the rows of every table of a comparison."""
    return figure_tables(comparison) + time_change_tables(comparison)


def figure_tables(comparison: Comparison) -> list[tuple[list[str], list[list[str]]]]:
    if comparison.verdict is Difference.NEW:
        rows = [[metric.heading(), words.interval(own)] for metric, own in comparison.new_figures.items()]
        return [(["", "new"], rows)]
    return [(CHANGE_HEAD, change_rows(comparison))] if comparison.changes else []


def findings(comparison: Comparison) -> list[str]:
    lines = []
    if largest := largest_changes(comparison, comparison.operators):
        top = largest[0]
        kind = "slowdown" if top.delta_ms > 0 else "gain"
        lines.append(f"The largest {kind} is in {top.op_type}: {_signed(top.delta_ms)} ms per inference.")
        lines.append(words.profiled(comparison.profile_scales))
    if own := comparison.replacement:
        lines.append(
            f"The new side runs {first_few(own.added)} instead of {first_few(own.removed)}: "
            f"{figure(own.new_ms)} ms against {figure(own.old_ms)} ms, a net change of {_signed(own.delta_ms)} ms."
        )
    for side, only in (("new", comparison.appeared), ("old", comparison.vanished)):
        if only:
            lines.append(f"Only the {side} side runs {', '.join(f'{count} {name}' for name, count in only.items())}.")
    if moved := comparison.moved:
        lines.append(
            f"{counted(len(moved), 'node')} moved between providers: {moved[0].node} ({moved[0].op_type}) "
            f"from {moved[0].old_provider} to {moved[0].new_provider}{', and others' if len(moved) > 1 else ''}."
        )
    if comparison.quality:
        return [*lines, str(comparison.quality)]
    return [*lines, comparison.outputs.detail] if comparison.ratio else lines
