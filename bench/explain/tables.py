"""Time per inference, by node, operator and provider."""

import pandas as pd

NODE_KEYS = ["node", "op_type", "provider", "timing"]
BETWEEN_CALLS = "the program between calls"
NODE_COLUMNS = [*NODE_KEYS, "calls", "self_ms", "macs", "gflops"]


def per_node(events: pd.DataFrame, warm_up_runs: int) -> pd.DataFrame:
    """Average each node over the inferences after the warm-up. A replayed GPU graph has events only before then."""
    steady = events[events["run"] >= warm_up_runs].assign(calls=events.get("calls", 1.0))
    keys = [*NODE_KEYS, "model"] if "model" in steady else NODE_KEYS
    return _totals(steady, keys, max(1, steady["run"].nunique()))


def per_operator(nodes: pd.DataFrame) -> pd.DataFrame:
    """`nodes` is a `per_node` table, or several with a `name` column that tells them apart."""
    return _totals(nodes, [key for key in ("name", "model", "op_type", "provider", "timing") if key in nodes])


def time_by_model(nodes: pd.DataFrame, gap_ms: float) -> pd.Series:
    """Give each model's time in ms for one request, slowest first."""
    times = {**nodes.groupby("model")["self_ms"].sum(), **({BETWEEN_CALLS: gap_ms} if gap_ms else {})}
    return pd.Series(times, dtype=float).sort_values(ascending=False)


def per_provider(nodes: pd.DataFrame) -> pd.DataFrame:
    return _totals(nodes, ["provider", "timing"])


def is_comparable(table: pd.DataFrame) -> pd.Series:
    """Where GPU kernels were recorded, a node that launched none has only host time, which is no share of theirs."""
    return (table["timing"] != "launch") | (not (table["timing"] == "device").any())


def _totals(table: pd.DataFrame, keys: list[str], runs: int = 1) -> pd.DataFrame:
    """Sum by `keys`, slowest first. GFLOP/s are given only for the computation's own time, with all MACs known."""
    groups = table.astype({"macs": float, "self_ms": float}).groupby(keys, sort=False)
    totals = (groups[["calls", "self_ms", "macs"]].sum(skipna=False) / runs).reset_index()
    rated = totals["timing"].isin(["cpu", "device"]) & (totals["macs"] > 0) & (totals["self_ms"] > 0)
    totals["gflops"] = (2e-6 * totals["macs"] / totals["self_ms"]).where(rated)
    return totals.sort_values("self_ms", ascending=False, ignore_index=True)
