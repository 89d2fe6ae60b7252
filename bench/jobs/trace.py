"""`bench trace`: any ORT profile, in the tables of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bench.core.errors import BenchError
from bench.core.result import Finding, Notice
from bench.files.disk import atomic, spreadsheet_text
from bench.trace import tables
from bench.trace.events import read_profile
from bench.trace.insights import insights

TABLES = ("nodes", "operators", "providers", "inferences", "events")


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

    def summary(self) -> dict[str, Any]:
        return {
            "file": str(self.path),
            "runs": len(self.inferences),
            "warm_up_runs": self.warm_up_runs,
            **{name: _records(getattr(self, name)) for name in TABLES[:-1]},
            "findings": [finding.model_dump() for finding in self.findings],
            "warnings": [warning.model_dump() for warning in self.warnings],
        }

    def export(self, folder: Path, kind: str) -> None:
        """`kind` is csv or parquet."""
        for name in TABLES:
            table: pd.DataFrame = getattr(self, name)
            with atomic(folder / f"{self.path.stem}.{name}.{kind}") as partial:
                if kind == "parquet":
                    table.to_parquet(partial, index=False)
                else:
                    partial.write_text(spreadsheet_text(table), encoding="utf-8")


def read_trace(path: str | Path, warm_up: int | None = None) -> TraceTables:
    """`warm_up` inferences are kept out of the means: by default the first, where there are several."""
    profile = read_profile(Path(path).expanduser())
    runs = len(profile.inferences)
    warm_up = int(runs > 1) if warm_up is None else warm_up
    if warm_up and warm_up >= runs:
        raise BenchError("usage", f"{path} holds {runs} inferences, so a warm-up of {warm_up} leaves none. Lower it.")
    nodes = tables.per_node(profile.events, warm_up)
    return TraceTables(
        path=Path(path),
        warm_up_runs=warm_up,
        events=profile.events,
        inferences=profile.inferences.assign(warm_up=profile.inferences["run"] < warm_up),
        nodes=nodes,
        operators=tables.per_operator(nodes),
        providers=tables.per_provider(nodes),
        findings=insights(nodes, None, 1, None),
        warnings=profile.warnings,
    )


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
