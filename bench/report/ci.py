"""Comparisons in the formats that CI services read."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from bench.core.comparison import Comparison
from bench.core.objective import Objective, figure
from bench.core.result import Difference, Interval
from bench.report import verdicts

Gated = Sequence[tuple[Comparison, list[str]]]
"""Each comparison with the reasons for which it fails."""


def junit(gated: Gated) -> str:
    """An inconclusive comparison that passes the gate is marked as skipped: it has shown nothing."""
    suite = ElementTree.Element("testsuite", name="bench compare", tests=str(len(gated)))
    for name, (comparison, reasons) in zip(_names(gated), gated, strict=True):
        case = ElementTree.SubElement(suite, "testcase", classname="bench", name=_xml(name))
        lines = [
            verdicts.headline(comparison),
            *verdicts.findings(comparison),
            *(w.message for w in comparison.warnings),
        ]
        if reasons:
            ElementTree.SubElement(case, "failure", message=", ".join(reasons)).text = _xml("\n".join(lines))
        elif comparison.verdict is Difference.INCONCLUSIVE:
            ElementTree.SubElement(case, "skipped", message=_xml(lines[0]))
        ElementTree.SubElement(case, "system-out").text = _xml("\n".join(lines))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def action_benchmark(gated: Gated) -> str:
    """For github-action-benchmark's `customSmallerIsBetter`, which is why a throughput is turned into a time."""
    entries = []
    for name, objective, value in _figures(gated):
        label, unit = objective.label, objective.unit
        if objective.higher_is_better:
            label, unit, value = "time per request", "s", value.inverse()
        spread = f"\N{PLUS-MINUS SIGN} {figure((value.high - value.low) / 2)}"
        entries.append({"name": f"{name}: {label}", "unit": unit, "value": value.value, "range": spread})
    return json.dumps(entries, indent=1) + "\n"


def bencher(gated: Gated) -> str:
    """Bencher Metric Format. Its own measures are `latency` in nanoseconds and `throughput` in operations a second."""
    own = {Objective.LATENCY_P50: ("latency", 1e6), Objective.THROUGHPUT: ("throughput", 1.0)}
    found: dict[str, dict[str, object]] = {}
    for name, objective, value in _figures(gated):
        measure, scale = own.get(objective, (objective.metric.replace("_", "-"), 1.0))
        ends = {"value": value.value, "lower_value": value.low, "upper_value": value.high}
        found.setdefault(name, {})[measure] = {key: scale * end for key, end in ends.items()}
    return json.dumps(found, indent=1) + "\n"


def _figures(gated: Gated) -> Iterator[tuple[str, Objective, Interval]]:
    """Those of the new side, which is what these services follow."""
    for name, (comparison, _) in zip(_names(gated), gated, strict=True):
        for objective in comparison.changes:
            if value := comparison.new.metrics.of(objective):
                yield name, objective, value


def _names(gated: Gated) -> list[str]:
    counts = Counter(comparison.name for comparison, _ in gated)
    return [each.name if counts[each.name] == 1 else f"{each.name} ({n})" for n, (each, _) in enumerate(gated, 1)]


def _xml(text: str) -> str:
    """XML cannot hold control codes, even escaped."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "?", text)
