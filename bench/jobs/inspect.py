"""`bench inspect`: a model's operators and costs, its problems, and the providers that run it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from bench.core.errors import BenchError
from bench.core.progress import Notices, Progress
from bench.core.result import Finding, Notice
from bench.model.costs import GraphCosts, infer_costs, inlined
from bench.model.edges import type_of
from bench.model.prepared import locate_model, warn_of_guesses
from bench.model.release_limits import oldest_release
from bench.model.repair_registry import find_patterns
from bench.model.static_checks import check_model
from bench.requests.feeds import check_names, input_sizes
from bench.scenario.flags import Flags
from bench.scenario.loader import Source
from bench.scenario.model import Model, read_with_graph
from bench.scenario.weights import count_parameters
from bench.search.job_spec import open_scenario

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Inspection:
    facts: dict[str, Any]
    """What `--json` prints, without the nodes, findings and warnings."""
    costs: GraphCosts
    findings: list[Finding]
    warnings: Sequence[Notice]
    path: Path

    @property
    def nodes(self) -> "pd.DataFrame":
        import pandas as pd  # The summary does without it, and is a second quicker.

        return pd.DataFrame(map(asdict, self.costs.nodes))

    @property
    def operators(self) -> "pd.DataFrame":
        totals = self.nodes.assign(count=1).groupby("op_type")[["count", "macs", "activation_bytes"]].sum()
        return totals.sort_values(["macs", "count"], ascending=False).reset_index()

    def summary(self) -> dict[str, Any]:
        return {
            **self.facts,
            "nodes": [vars(node) for node in self.costs.nodes],
            "findings": [finding.model_dump() for finding in self.findings],
            "warnings": [warning.model_dump() for warning in self.warnings],
        }


def inspect(model: str | Path, *, static: bool = False, progress: Progress | None = None, **flags: Any) -> Inspection:
    """Analyse a model, or a scenario's model. With `static`, ORT does not load it. `flags` are those of `run`."""
    asked, progress = Flags(**flags), progress or Progress()
    notices, source = Notices(progress), open_scenario(model, asked, progress).as_one_call()
    found, proto, shapes = open_graph(source, asked, notices, progress)
    costs, asked_of_runtimes = infer_costs(proto, shapes), {}
    findings = [*find_patterns(proto, found.path.parent), *check_model(proto, found.path.parent, costs)]
    if not static:
        from bench.jobs.inspect_runtimes import ask_runtimes

        unknown = any(node.macs is None or node.activation_bytes is None for node in costs.nodes)
        asked_of_runtimes = ask_runtimes(model, asked, notices, progress, unknown, found)
        costs = costs.completed(asked_of_runtimes.pop("observed", {}))
    uncounted = Counter(node.op_type for node in costs.nodes if node.macs is None)
    loops = any(node.macs and ".body/" in node.scope for node in costs.nodes)
    fed = {entry.name for entry in found.inputs}
    facts = {
        "name": source.name,
        "size_mb": found.size_mb,
        "ir_version": proto.ir_version,
        "opsets": {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
        "producer": f"{proto.producer_name} {proto.producer_version}".strip(),
        "inputs": {entry.name: type_of(entry) for entry in proto.graph.input if entry.name in fed},
        "outputs": {entry.name: type_of(entry) for entry in proto.graph.output},
        "shapes": shapes,
        "operators": dict(Counter(node.op_type for node in costs.nodes).most_common()),
        "parameters": count_parameters(proto.graph),
        "macs": costs.macs,
        "macs_not_counted": dict(uncounted) | ({"turns of a loop beyond the first": 1} if loops else {}),
        "activation_bytes": sum(node.activation_bytes or 0 for node in costs.nodes),
        "oldest_release": oldest_release(proto.ir_version, found.opset),
    }
    return Inspection(facts | asked_of_runtimes, costs, findings, notices.all, found.path)


def open_graph(
    source: Source, flags: Flags, notices: Notices, progress: Progress
) -> tuple[Model, onnx.ModelProto, dict[str, tuple[int, ...]]]:
    """Read the model, inline its functions, and find the shapes that its inputs would have in a run."""
    model, proto = read_with_graph(locate_model(source, flags.offline, progress))
    check_names(source, model)
    shapes = {}
    try:
        sizes = input_sizes(source.scenario, model)
        shapes = sizes.shapes
        warn_of_guesses(sizes.guesses, notices)
    except BenchError as error:
        if error.code != "unknown_shape":
            raise
        notices.add(error.code, error.message)
    return model, inlined(proto), shapes
