"""`bench diff`: what changed between two models."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bench.core.progress import Notices, Progress
from bench.core.result import Notice
from bench.core.secrets import public_name
from bench.jobs.inspect import open_graph
from bench.model.costs import infer_costs
from bench.model.diff import Change, Compared, GraphDiff, diff_models
from bench.scenario.flags import Flags
from bench.search.job_spec import open_scenario


@dataclass(frozen=True)
class ModelDiff:
    found: GraphDiff
    warnings: Sequence[Notice]

    @property
    def changes(self) -> pd.DataFrame:
        return pd.DataFrame([change.model_dump() for change in self.found.changes], columns=list(Change.model_fields))

    def summary(self) -> dict[str, Any]:
        return {
            "same_structure": self.found.same_structure,
            "same_weights": not any(change.kind == "weight" for change in self.found.changes),
            "renamed": self.found.renamed,
            "changes": [change.model_dump() for change in self.found.changes],
            "warnings": [warning.model_dump() for warning in self.warnings],
        }


def diff(old: str | Path, new: str | Path, *, progress: Progress | None = None, **flags: Any) -> ModelDiff:
    """Compare the graphs of two models or scenarios. `flags` are those of `run`."""
    asked, progress = Flags(**flags), progress or Progress()
    notices, sides = Notices(progress), []
    for target in (old, new):
        source = open_scenario(target, asked, progress).as_one_call()
        model, proto, shapes = open_graph(source, asked, notices, progress)
        sides.append(Compared(proto, model.path.parent, infer_costs(proto, shapes)))
    return ModelDiff(diff_models(*sides), notices.all)


def side_names(*targets: str | Path) -> tuple[str, ...]:
    """Return the file names where those tell the targets apart, and otherwise the targets as they were given."""
    given = tuple(public_name(str(target)) for target in targets)
    short = tuple(target if "=" in target else Path(target).name for target in given)
    return short if len({*short}) == len({*given}) else given
