"""Explanations of a model or a trace, as sections that the terminal and a page both show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

from bench.core.errors import first_few
from bench.core.metric import figure
from bench.core.text import counted
from bench.explain.parts import LABELS, Part

Summary = Mapping[str, Any]
"""What the command prints with `--json`."""
PAGE_ROWS = 12
TIMINGS = {
    "device": "`device` is the time of a node's GPU kernels.",
    "launch": "`launch` is the host's time to queue a node on a device.",
    "fused": "`fused` is the host's time in a subgraph that the provider compiled.",
}


@dataclass(frozen=True)
class Section:
    title: str
    head: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    lines: Sequence[str] = ()
    chart: str | None = None
    terminal_rows: int = 12
    """A page shows as many, or `PAGE_ROWS` if that is more, and folds the rest."""
    has_sentences: bool = False
    """Whether its cells are bench's own sentences, in which backticks mark code."""

    @property
    def page_rows(self) -> int:
        return max(PAGE_ROWS, self.terminal_rows)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(counts).most_common())


def _shapes(shapes: Sequence[Sequence[int] | None]) -> str:
    return ", ".join("?" if shape is None else "x".join(map(str, shape)) or "scalar" for shape in shapes)


def finding_lines(findings: Sequence[Summary]) -> list[str]:
    return [f"{finding['cause']} {finding['remedy']}" for finding in findings]


def of_inspection(found: Summary) -> list[Section]:
    at = ", ".join(f"{name} {_shapes([shape])}" for name, shape in found["shapes"].items())
    left_out = f"; not counted: {_counts(found['macs_not_counted'])}" if found["macs_not_counted"] else ""
    release = f"ORT {found['oldest_release']} or later" if found["oldest_release"] else "newer than any known ORT"
    opsets = ", ".join(f"{domain} {version}" for domain, version in found["opsets"].items())
    overview = [
        ["file", f"{figure(found['size_mb'])} MB, from {found['producer'] or 'an unnamed producer'}"],
        ["versions", f"IR {found['ir_version']}, {opsets}: {release}"],
        *(["input", f"{name}: {kind}"] for name, kind in found["inputs"].items()),
        *(["output", f"{name}: {kind}"] for name, kind in found["outputs"].items()),
        ["parameters", f"{found['parameters']:,}"],
        ["MACs", f"{found['macs']:,} at {at or 'unknown sizes'}{left_out}"],
        ["activations", f"{figure(found['activation_bytes'] / 1e6)} MB, the sum of all node outputs and not the peak"],
    ]
    macs: Counter[str] = Counter()
    for node in found["nodes"]:
        macs[node["op_type"]] += node["macs"] or 0
    uncounted = {node["op_type"] for node in found["nodes"] if node["macs"] is None}
    operators = []
    for name, number in sorted(found["operators"].items(), key=lambda item: (-macs[item[0]], -item[1])):
        known = f"over {macs[name]:,}" if macs[name] else "?"
        operators.append([name, str(number), known if name in uncounted else f"{macs[name]:,}"])
    nodes = []
    for node in sorted(found["nodes"], key=lambda node: (-(node["macs"] or 0), -(node["activation_bytes"] or 0))):
        count = "?" if node["macs"] is None else f"{node['macs']:,}"
        size_mb = "-" if node["activation_bytes"] is None else _number(node["activation_bytes"] / 1e6)
        nodes.append([node["scope"] + node["node"], node["op_type"], _shapes(node["output_shapes"]), count, size_mb])
    head = ["node", "type", "output shape", "MACs", "output (MB)"]
    sections = [
        Section("Model", rows=overview, terminal_rows=len(overview)),
        Section("Findings", lines=finding_lines(found["findings"]) or ["None."]),
        Section("Operators", ["type", "nodes", "MACs"], operators),
        Section("Nodes, costliest first", head, nodes, chart="costs", terminal_rows=5),
    ]
    return sections + (_compatibility(found) if "runtimes" in found else [])


def _compatibility(found: Summary) -> list[Section]:
    def placed(own: Summary) -> str:
        if own.get("reason"):
            return f"{own['status']}: {own['reason']}"
        fallen = f"; fallback for {_counts(own['fallback_operators'])}" if own["fallback_operators"] else ""
        copies = f"; {counted(own['copies'], 'copy', 'copies')} between devices" if own["copies"] else ""
        nodes = counted(sum(own["nodes"].values()), "node")
        return f"takes {own['taken']:,} of {nodes} in {own['runtime']}{fallen}{copies}"

    rows = [[label, own["reason"] or "loads it"] for label, own in found["runtimes"].items()]
    rows += [[name, placed(own)] for name, own in found["providers"].items()]
    levels = [
        [name, str(own["nodes"]), _counts(own["added"]), _counts(own["removed"])]
        for name, own in found["levels"].items()
    ]
    return [
        Section("Where it runs", rows=rows, terminal_rows=len(rows), has_sentences=True),
        Section("Optimization levels, each against the one before", ["level", "nodes", "adds", "removes"], levels),
    ]


def of_diff(found: Summary) -> list[Section]:
    structure = "The structure is the same" if found["same_structure"] else "The structure differs"
    weights = "the weights of matching nodes are equal" if found["same_weights"] else "some weights differ"
    renamed = f" Renamed: {counted(found['renamed'], 'node')}." if found["renamed"] else ""
    sections = [Section("Summary", lines=[f"{structure}, and {weights}.{renamed}"])]
    for kind in dict.fromkeys(change["kind"] for change in found["changes"]):
        rows = [[c["where"], c["old"] or "-", c["new"] or "-"] for c in found["changes"] if c["kind"] == kind]
        sections.append(Section(f"{kind.capitalize()} changes", ["where", "old", "new"], rows))
    return sections


def first_not_finite(found: Summary) -> str | None:
    return next((row["name"] for row in found["tensors"] if row["nan"] or row["inf"]), None)


def of_layers(found: Summary) -> list[Section]:
    rows, broken = [*enumerate(found["tensors"], 1)], first_not_finite(found)
    holds = f"The first with NaN or infinity is {broken}." if broken else "None holds NaN or infinity."
    lines = [f"{found['name']} has {counted(len(rows), 'tensor')}. {holds}"]
    keys, title = ["min", "max", "mean", "std", "zeros", "nan", "inf"], "Tensors"
    if found["against"]:
        keys = ["max_error", "relative_error", "cosine"]
        rows = [(number, row) for number, row in rows if row["varies"] is False]
        start = next((n for n, (_, row) in enumerate(rows) if row["name"] == found["first_divergence"]), None)
        lines.append(_divergence(found, len(rows), None if start is None else rows[start][1]))
        if start:
            rows, title = rows[start:] + rows[:start], "Tensors, from the first to diverge"
    cells = [
        [row["name"], str(number), row["op_type"], f"{row['dtype']} {_shapes([row['shape']])}"]
        + [_number(row[key]) for key in keys]
        for number, row in rows
    ]
    head = ["tensor", "position", "operator", "type", *(key.replace("_", " ") for key in keys)]
    summary = Section("Summary", lines=lines, chart="range")
    return [summary, Section(title, head, cells, chart="histogram", terminal_rows=20)]


def _divergence(found: Summary, compared: int, first: Summary | None) -> str:
    scope = f"Compared with {found['against']} on {counted(compared, 'tensor')}"
    if first is None:
        return f"{scope}: none diverges."
    fused = "It differs only with ORT's fusions in place, which reading every tensor for the figures below turns off."
    how = f". {fused}" if found["only_when_fused"] else f": {first['difference']}."
    return f"{scope}. The first to diverge is {first['name']} ({first['op_type']}){how}"


def of_trace(found: Summary) -> list[Section]:
    timings = {row["timing"] for row in found["nodes"]}
    # A GPU node that launched no kernel has only host time, which is no share of the kernels' time.
    shared = timings - {"launch"} if "device" in timings else timings
    whole = sum(row["self_ms"] for row in found["nodes"] if row["timing"] in shared) or 1.0

    def table(title: str, name: str, keys: list[str], terminal_rows: int, lines: Sequence[str] = ()) -> Section:
        rows = []
        for row in found[name]:
            calls = f"{row['calls']:,.2f}".rstrip("0").rstrip(".")
            share = f"{row['self_ms'] / whole:.0%}" if row["timing"] in shared else "-"
            names = [row[key] for key in keys]
            rows.append([*names, row["timing"], calls, figure(row["self_ms"]), share, _number(row["gflops"])])
        head = [*(key.replace("op_type", "type") for key in keys), "timing", "calls", "ms", "of node time", "GFLOP/s"]
        return Section(title, head, rows, lines, terminal_rows=terminal_rows)

    legend = " ".join(sentence for timing, sentence in TIMINGS.items() if timing in timings)
    sections = [
        Section(found["file"], lines=[_inferences(found), *finding_lines(found["findings"])], chart="timeline"),
        _breakdown(found["breakdown"]),
        table("Node time by provider, for one inference", "providers", ["provider"], 12, [legend] if legend else []),
        table("Operators", "operators", ["op_type"], 12),
        table("Nodes", "nodes", ["node", "op_type"], 5),
    ]
    return [section for section in sections if section.rows or section.lines]


def _inferences(found: Summary) -> str:
    warm, steady = ([row["total_ms"] for row in found["inferences"] if row["warm_up"] == w] for w in (True, False))
    said = [f"{counted(found['runs'], 'inference')}."]
    if warm:
        said.append(f"Warm-up, left out of the tables: {first_few(f'{figure(ms)} ms' for ms in warm)}.")
    if len(steady) > 1:
        said.append(f"Counted: {figure(min(steady))} to {figure(max(steady))} ms, mean {figure(mean(steady))} ms.")
    elif steady:
        said.append(f"Counted: {figure(steady[0])} ms{'' if warm else ', which is the first run of the session'}.")
    return " ".join(said)


def _breakdown(parts: Sequence[Summary]) -> Section:
    def rows(where: str, suffix: str = "") -> list[list[str]]:
        own = (row for row in parts if row["where"] == where)
        return [[LABELS[Part(row["part"])] + suffix, figure(row["ms"]), f"{row['share']:.1%}"] for row in own]

    whole = [["the whole call", figure(sum(row["ms"] for row in parts if row["where"] == "host")), "100.0%"]]
    table = [*rows("host"), *whole, *rows("device", ", at the same time")] if parts else []
    return Section("Where the time of one inference goes", ["time", "ms", "of the call"], table)
