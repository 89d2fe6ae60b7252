"""Comparisons in the formats that CI services read."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from bench.core.interval import Interval
from bench.core.metric import Metric, figure
from bench.core.result import Difference
from bench.report import verdicts
from bench.store.comparison import Comparison


def junit(comparisons: Sequence[Comparison]) -> str:
    """An inconclusive comparison that passes the gate is marked as skipped: it has shown nothing."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="bench compare", tests=str(len(comparisons)))
    for name, comparison in zip(_names(comparisons), comparisons, strict=True):
        case = ElementTree.SubElement(suite, "testcase", classname="bench", name=_xml(name))
        lines = [verdicts.headline(comparison), *verdicts.findings(comparison)]
        lines += [warning.message for warning in comparison.warnings]
        text = _xml("\n".join(lines))
        if comparison.failures:
            ElementTree.SubElement(case, "failure", message=", ".join(comparison.failures)).text = text
        elif comparison.verdict is Difference.INCONCLUSIVE:
            ElementTree.SubElement(case, "skipped", message=_xml(lines[0]))
        ElementTree.SubElement(case, "system-out").text = text
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def action_benchmark(comparisons: Sequence[Comparison]) -> str:
    """Write github-action-benchmark's `customSmallerIsBetter`, for which a throughput is turned into a time."""
    entries = []
    for name, objective, value in _figures(comparisons):
        label, unit = objective.label, objective.unit
        if objective.higher_is_better:
            label, unit, value = "time per request", "s", value.inverse()
        spread = f"\N{PLUS-MINUS SIGN} {figure((value.high - value.low) / 2)}"
        entries.append({"name": f"{name}: {label}", "unit": unit, "value": value.value, "range": spread})
    return json.dumps(entries, indent=1) + "\n"


def bencher(comparisons: Sequence[Comparison]) -> str:
    """Bencher Metric Format. Its own measures are `latency` in nanoseconds and `throughput` in operations a second."""
    own = {Metric.LATENCY_P50: ("latency", 1e6), Metric.THROUGHPUT: ("throughput", 1.0)}
    found: dict[str, dict[str, object]] = {}
    for name, objective, value in _figures(comparisons):
        measure, scale = own.get(objective, (objective.key.replace("_", "-"), 1.0))
        ends = {"value": value.value, "lower_value": value.low, "upper_value": value.high}
        found.setdefault(name, {})[measure] = {key: scale * end for key, end in ends.items()}
    return json.dumps(found, indent=1) + "\n"


def _figures(comparisons: Sequence[Comparison]) -> Iterator[tuple[str, Metric, Interval]]:
    """Yield the figures of the new side, which is what these services follow."""
    for name, comparison in zip(_names(comparisons), comparisons, strict=True):
        for objective, value in comparison.new_figures.items():
            yield name, objective, value


def _names(comparisons: Sequence[Comparison]) -> list[str]:
    counts = Counter(comparison.name for comparison in comparisons)
    return [each.name if counts[each.name] == 1 else f"{each.name} ({n})" for n, each in enumerate(comparisons, 1)]


def _xml(text: str) -> str:
    """XML cannot hold control codes, even escaped."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "?", text)
