"""Explanations of a model or a trace, as sections that the terminal and a page both show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

from bench.core.metric import figure

Summary = Mapping[str, Any]
"""What the command prints with `--json`."""


@dataclass(frozen=True)
class Section:
    title: str
    head: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    lines: Sequence[str] = ()
    chart: str | None = None
    terminal_rows: int = 12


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
    overview = [
        ["file", f"{figure(found['size_mb'])} MB, from {found['producer'] or 'an unnamed producer'}"],
        [
            "versions",
            f"IR {found['ir_version']}, {', '.join(f'{d} {v}' for d, v in found['opsets'].items())}: {release}",
        ],
        *(["input", f"{name}: {kind}"] for name, kind in found["inputs"].items()),
        *(["output", f"{name}: {kind}"] for name, kind in found["outputs"].items()),
        ["parameters", f"{found['parameters']:,}"],
        ["MACs", f"{found['macs']:,} at {at or 'unknown sizes'}{left_out}"],
        ["activations", f"{figure(found['activation_bytes'] / 1e6)} MB in all, not at once"],
    ]
    macs: Counter[str] = Counter()
    for node in found["nodes"]:
        macs[node["op_type"]] += node["macs"] or 0
    operators = sorted(found["operators"].items(), key=lambda item: (-macs[item[0]], -item[1]))
    nodes = [
        [
            n["scope"] + n["node"],
            n["op_type"],
            _shapes(n["output_shapes"]),
            "?" if n["macs"] is None else f"{n['macs']:,}",
            _number(n["activation_bytes"] and n["activation_bytes"] / 1e6),
        ]
        for n in sorted(found["nodes"], key=lambda node: (-(node["macs"] or 0), -(node["activation_bytes"] or 0)))
    ]
    sections = [
        Section("Model", rows=overview, terminal_rows=len(overview)),
        Section("Findings", lines=finding_lines(found["findings"]) or ["None."]),
        Section("Operators", ["type", "nodes", "MACs"], [[name, str(n), f"{macs[name]:,}"] for name, n in operators]),
        Section("Nodes", ["node", "type", "output", "MACs", "MB"], nodes, chart="costs", terminal_rows=5),
    ]
    return sections + (_compatibility(found) if "runtimes" in found else [])


def _compatibility(found: Summary) -> list[Section]:
    def placed(own: Summary) -> str:
        if own.get("reason"):
            return f"{own['status']}: {own['reason']}"
        fallen = f"; fall back: {_counts(own['fallback_operators'])}" if own["fallback_operators"] else ""
        copies = f"; {own['copies']} copies between devices" if own["copies"] else ""
        return f"takes {own['taken']} of {sum(own['nodes'].values())} nodes in {own['runtime']}{fallen}{copies}"

    rows = [[label, own["reason"] or "loads it"] for label, own in found["runtimes"].items()]
    rows += [[name, placed(own)] for name, own in found["providers"].items()]
    levels = [
        [name, str(own["nodes"]), _counts(own["added"]), _counts(own["removed"])]
        for name, own in found["levels"].items()
    ]
    return [
        Section("Where it runs", rows=rows, terminal_rows=len(rows)),
        Section("Optimization levels, each against the one before", ["level", "nodes", "adds", "removes"], levels),
    ]


def of_diff(found: Summary) -> list[Section]:
    structure = "The structure is the same" if found["same_structure"] else "The structure differs"
    weights = "the weights that they share are equal" if found["same_weights"] else "weights differ"
    renamed = f" {found['renamed']} nodes were renamed." if found["renamed"] else ""
    sections = [Section("Summary", lines=[f"{structure}, and {weights}.{renamed}"])]
    for kind in dict.fromkeys(change["kind"] for change in found["changes"]):
        rows = [[c["where"], c["old"] or "-", c["new"] or "-"] for c in found["changes"] if c["kind"] == kind]
        sections.append(Section(f"{kind.capitalize()} changes", ["", "old", "new"], rows))
    return sections


def of_layers(found: Summary, compared: bool) -> list[Section]:
    rows = found["tensors"]
    broken = next((row for row in rows if row["nan"] or row["inf"]), None)
    holds = f"The first with NaN or infinity is {broken['name']}." if broken else "None holds NaN or infinity."
    lines = [f"{len(rows)} tensors. {holds}"]
    keys = ["min", "max", "mean", "std", "zeros", "nan", "inf"]
    if compared:
        keys = ["max_error", "relative_error", "cosine"]
        first = next((row for row in rows if row["name"] == found["first_divergence"]), None)
        rows = [row for row in rows if row["varies"] is False]
        if first is None:
            lines.append(f"None of the {len(rows)} that were compared diverges.")
        else:
            how = "only with ORT's fusions in place" if found["only_when_fused"] else first["difference"]
            lines.append(f"The first to diverge is {first['name']} ({first['op_type']}): {how}.")
            rows = rows[rows.index(first) :] + rows[: rows.index(first)]
    cells = [
        [row["name"], row["op_type"], f"{row['dtype']} {_shapes([row['shape']])}", *(_number(row[key]) for key in keys)]
        for row in rows
    ]
    head = ["tensor", "made by", "type", *(key.replace("_", " ") for key in keys)]
    return [
        Section("Summary", lines=lines, chart="range"),
        Section("Tensors", head, cells, chart="sketch", terminal_rows=20),
    ]


def of_trace(found: Summary) -> list[Section]:
    times = [[row["total_ms"] for row in found["inferences"] if row["warm_up"] == warm] for warm in (True, False)]
    lines = [f"{found['runs']} inferences."]
    lines += [f"Warm-up, left out of the tables: {', '.join(map(figure, times[0][:5]))} ms."] if times[0] else []
    if steady := times[1]:
        lines.append(f"Counted: {figure(min(steady))} to {figure(max(steady))} ms, mean {figure(mean(steady))}.")
    whole = sum(row["self_ms"] for row in found["nodes"]) or 1.0

    def table(title: str, name: str, keys: list[str], terminal_rows: int, chart: str | None = None) -> Section:
        rows = [
            [
                *(row[key] for key in keys),
                row["timing"],
                f"{row['calls']:.4g}",
                figure(row["self_ms"]),
                f"{row['self_ms'] / whole:.0%}",
                _number(row["gflops"]),
            ]
            for row in found[name]
        ]
        head = [*(key.replace("op_type", "type") for key in keys), "timing", "calls", "ms", "share", "GFLOP/s"]
        return Section(title, head, rows, chart=chart, terminal_rows=terminal_rows)

    return [
        Section(found["file"], lines=[" ".join(lines), *finding_lines(found["findings"])], chart="timeline"),
        table("Providers, for one inference", "providers", ["provider"], 12),
        table("Operators", "operators", ["op_type"], 12),
        table("Nodes", "nodes", ["node", "op_type"], 5),
    ]
