"""The operators and nodes behind a change, from the node tables of both sides."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bench.explain.scaling import profile_scales, scaled
from bench.store.comparison import Move, Replacement, Side, TimeChange

MOST_NODES = 25
# An operator type took over work or gave it up where its calls changed by this share. A model of a hundred MatMul
# nodes that gains one, and whose MatMul time doubles, has a slower MatMul and no replacement.
CHANGED_CALLS = 0.1


def compare_within_calls(nodes: Sequence[pd.DataFrame], sides: Sequence[Side]) -> dict[str, Any]:
    """Compare the node tables of the old and the new side, scaled to the calls that were measured."""
    factors = profile_scales(zip(nodes, (side.metrics for side in sides), strict=True))
    return compare_traces(*map(scaled, nodes, factors)) | {"profile_scales": tuple(factors)}


def compare_traces(old: pd.DataFrame, new: pd.DataFrame) -> dict[str, Any]:
    """Return the fields of a Comparison that come from the two sides' node tables."""
    if old.empty or new.empty:
        return {}
    operators, nodes = _changes(old, new, ["op_type"]), _changes(old, new, ["op_type", "node"])
    added, removed, types = nodes["old_calls"] == 0, nodes["new_calls"] == 0, nodes["op_type"]
    renamed = {*types[added]} & {*types[removed]}
    operators["replaced"] = _replaced_operators(operators, renamed)
    nodes["replaced"] = (added | removed) & types.isin({*renamed, *operators.loc[operators["replaced"], "op_type"]})
    ranks = nodes["delta_ms"].abs().groupby(nodes["replaced"]).rank(method="first", ascending=False)
    both = old.merge(new, on="node", suffixes=("_old", ""))
    moved = both.loc[both["provider_old"] != both["provider"], ["node", "op_type", "provider_old", "provider"]]
    return {
        "operators": _records(operators),
        "nodes": _records(nodes[ranks <= MOST_NODES]),
        "appeared": _only_in(new, old),
        "vanished": _only_in(old, new),
        "replacement": Replacement.among(_records(operators)),
        "moved": tuple(Move(node=a, op_type=b, old_provider=c, new_provider=d) for a, b, c, d in moved.to_numpy()),
    }


def _changes(old: pd.DataFrame, new: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    def totals(table: pd.DataFrame, side: str) -> pd.DataFrame:
        return table.groupby(keys)[["self_ms", "calls"]].sum().set_axis([f"{side}_ms", f"{side}_calls"], axis=1)

    table = totals(old, "old").join(totals(new, "new"), how="outer").fillna(0.0)
    # If either side timed only a launch or a whole subgraph, the difference is no operator's compute time.
    timing = pd.concat([old, new]).sort_values("timing").groupby(keys)["timing"].last()
    table = table.assign(delta_ms=table["new_ms"] - table["old_ms"], timing=timing)
    return table.sort_values("delta_ms", ascending=False).reset_index()


def _replaced_operators(operators: pd.DataFrame, renamed: set[str]) -> pd.Series:
    """Mark the operator types whose number of calls changed because work moved to or from another type.

    A fusion can keep the type and the number of its nodes, as when Conv takes in Relu. ORT then renames them, and
    their time changes by about as much as that of the rest, the other way.
    """
    old, new, delta_ms = operators["old_calls"], operators["new_calls"], operators["delta_ms"]
    more, fewer = old <= (1 - CHANGED_CALLS) * new, new <= (1 - CHANGED_CALLS) * old
    changed = more | fewer
    fused = ~changed & operators["op_type"].isin(renamed) & (-delta_ms / delta_ms[changed].sum()).between(0.5, 2)
    replaced: pd.Series = (changed | fused) & bool(fused.any() or (more.any() and fewer.any()))
    return replaced


def _records(table: pd.DataFrame) -> tuple[TimeChange, ...]:
    return tuple(TimeChange.model_validate(row) for row in table.to_dict("records"))


def _only_in(table: pd.DataFrame, other: pd.DataFrame) -> dict[str, int]:
    counts = table.loc[~table["op_type"].isin(other["op_type"]), "op_type"].value_counts()
    return {str(op_type): int(count) for op_type, count in counts.items()}
