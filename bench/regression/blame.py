"""The operators and nodes behind a change, from the node tables of both sides."""

from typing import Any

import pandas as pd

from bench.store.comparison import Move, TimeChange

MOST_NODES = 25


def blame(old: pd.DataFrame, new: pd.DataFrame) -> dict[str, Any]:
    """The fields of a Comparison that traces give."""
    if old.empty or new.empty:
        return {}
    nodes = _changes(old, new, ["op_type", "node"])
    largest = sorted(nodes, key=lambda change: -abs(change.delta_ms))[:MOST_NODES]
    both = old.merge(new, on="node", suffixes=("_old", ""))
    moved = both.loc[both["provider_old"] != both["provider"], ["node", "op_type", "provider_old", "provider"]]
    return {
        "operators": tuple(_changes(old, new, ["op_type"])),
        "nodes": tuple(change for change in nodes if change in largest),
        "appeared": _only_in(new, old),
        "vanished": _only_in(old, new),
        "moved": tuple(Move(node=a, op_type=b, old_provider=c, new_provider=d) for a, b, c, d in moved.to_numpy()),
    }


def _changes(old: pd.DataFrame, new: pd.DataFrame, keys: list[str]) -> list[TimeChange]:
    def totals(table: pd.DataFrame, side: str) -> pd.DataFrame:
        return table.groupby(keys)[["self_ms", "calls"]].sum().set_axis([f"{side}_ms", f"{side}_calls"], axis=1)

    table = totals(old, "old").join(totals(new, "new"), how="outer").fillna(0.0)
    # If either side timed only a launch or a whole subgraph, the difference is no operator's compute time.
    timing = pd.concat([old, new]).groupby(keys)["timing"].max()
    table = table.assign(delta_ms=table["new_ms"] - table["old_ms"], timing=timing)
    rows = table.sort_values("delta_ms", ascending=False).reset_index().to_dict("records")
    return [TimeChange.model_validate(row) for row in rows]


def _only_in(table: pd.DataFrame, other: pd.DataFrame) -> dict[str, int]:
    counts = table.loc[~table["op_type"].isin(other["op_type"]), "op_type"].value_counts()
    return {str(op_type): int(count) for op_type, count in counts.items()}
