"""Time per inference, by node and by operator."""

import pandas as pd

NODE_COLUMNS = ["node", "op_type", "provider", "timing", "calls", "self_ms"]


def per_node(events: pd.DataFrame, warm_up_runs: int) -> pd.DataFrame:
    """Means over the inferences after the warm-up. A replayed GPU graph has events only in the warm-up."""
    steady = events[events["run"] >= warm_up_runs]
    runs = max(1, steady["run"].nunique())
    totals = steady.groupby(NODE_COLUMNS[:4], sort=False)["self_ms"].agg(calls="size", self_ms="sum") / runs
    return totals.reset_index().sort_values("self_ms", ascending=False, ignore_index=True)


def per_operator(nodes: pd.DataFrame) -> pd.DataFrame:
    """`nodes` is `per_node` tables with a `name` column that tells them apart."""
    keys = ["name", "op_type", "provider", "timing"]
    totals = nodes.groupby(keys, sort=False)[["calls", "self_ms"]].sum().reset_index()
    return totals.sort_values(["name", "self_ms"], ascending=[True, False], ignore_index=True)
