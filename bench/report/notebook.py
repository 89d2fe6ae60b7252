"""The Run that programs and notebooks get: a run folder with its summary and its figures."""

from functools import cached_property
from pathlib import Path

from plotly.graph_objects import Figure

from bench.report.dashboard import answer_html, figures_of
from bench.store.run import RunFolder, read_run


class Run(RunFolder):
    """docs/python.md describes the columns of its tables."""

    def _repr_html_(self) -> str:
        return answer_html(self)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The report's plotly figures, by name."""
        return figures_of(self)


def load(run_dir: str | Path) -> Run:
    """Open a run folder, finished or not."""
    stored = read_run(run_dir)
    return Run(stored.run_dir, stored.record)
