"""`bench trace`: any ORT profile, as tables of time per node, operator and provider."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bench.core.disk import spreadsheet_text
from bench.core.errors import BenchError
from bench.core.ownership import replacing
from bench.core.result import Finding, Notice
from bench.core.text import counted
from bench.explain import tables
from bench.explain.breakdown import break_down
from bench.explain.events import read_profile
from bench.explain.insights import insights

TABLES = ("nodes", "operators", "providers", "inferences", "breakdown", "events", "kernels")
# These have a row for every event, which is too much for the JSON.
EXPORTED_ONLY = ("events", "kernels")


@dataclass(frozen=True)
class TraceTables:
    path: Path
    warm_up_runs: int
    events: pd.DataFrame
    inferences: pd.DataFrame
    nodes: pd.DataFrame
    operators: pd.DataFrame
    providers: pd.DataFrame
    findings: Sequence[Finding]
    warnings: Sequence[Notice]
    breakdown: pd.DataFrame
    kernels: pd.DataFrame

    def summary(self) -> dict[str, Any]:
        return {
            "file": str(self.path),
            "runs": len(self.inferences),
            "warm_up_runs": self.warm_up_runs,
            **{name: _records(getattr(self, name)) for name in TABLES if name not in EXPORTED_ONLY},
            "findings": [finding.model_dump() for finding in self.findings],
            "warnings": [warning.model_dump() for warning in self.warnings],
        }

    def export(self, folder: Path, kind: str) -> None:
        """Write each table into `folder`. `kind` is csv or parquet."""
        for name in TABLES:
            table: pd.DataFrame = getattr(self, name)
            with replacing(folder / f"{self.path.stem}.{name}.{kind}") as partial:
                if kind == "parquet":
                    table.to_parquet(partial, index=False)
                else:
                    partial.write_text(spreadsheet_text(table), encoding="utf-8")


def read_trace(path: str | Path, warm_up: int | None = None) -> TraceTables:
    """Read a profile. `warm_up` inferences are kept out of the means: by default the first, where there are several."""
    profile = read_profile(Path(path).expanduser())
    runs = len(profile.inferences)
    if warm_up is None:
        warm_up = 1 if runs > 1 else 0
    if warm_up and warm_up >= runs:
        message = f"{path} holds {counted(runs, 'inference')}, so a warm-up of {warm_up} leaves none. Lower it."
        raise BenchError("usage", message)
    nodes, breakdown = tables.per_node(profile.events, warm_up), break_down(profile, warm_up)
    return TraceTables(
        path=Path(path),
        warm_up_runs=warm_up,
        events=profile.events,
        inferences=profile.inferences.assign(warm_up=profile.inferences["run"] < warm_up),
        nodes=nodes,
        operators=tables.per_operator(nodes),
        providers=tables.per_provider(nodes),
        findings=[*breakdown.findings(), *insights(nodes, None, 1, None)],
        warnings=profile.warnings,
        breakdown=breakdown.table(),
        kernels=profile.kernels,
    )


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
