"""A run folder, read back. It is all that reports, history and exporters know."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from bench.core.config import describe
from bench.core.errors import BenchError
from bench.core.interval import Interval
from bench.core.request import MAIN_SESSION
from bench.core.result import Measured, Metrics, Notice, Result, Trial, TrialState, Verdict
from bench.core.workload import Workload
from bench.explain.tables import NODE_COLUMNS, per_operator
from bench.store import layout as names
from bench.store.contents import missing_files, missing_message, no_record
from bench.store.folders import opening, whole_lines
from bench.store.migrations import FORMAT, migrate_run
from bench.store.record import RunRecord

T = TypeVar("T")
TRIAL_COLUMNS = ["number", "state", "ratio", "changes", "cause", "violation", "overloaded", "pareto", "runtime"]
ACCURACY_COLUMNS = ["worst_cosine", "max_error", "top1", "detections", "neighbors", "metric_drop", "perplexity_rise"]
SAMPLE_COLUMNS = ["stage", "race", "heat", "name", "round", "long", "shape", "latency_ms"]


class RunFolder:
    def __init__(self, folder: Path, record: RunRecord) -> None:
        self.run_dir, self.record = folder, record
        self.damage: list[Notice] = []
        """The files that are missing, and those that were found unreadable so far."""
        if missing := missing_files(folder, record):
            self.damage.append(Notice(code="damaged_run", message=missing_message(folder, missing)))

    def __repr__(self) -> str:
        return f"<Run {self.run_dir.name}: {self.verdict or self.record.status}>"

    @property
    def result(self) -> Result | None:
        """None where the run ended before confirmation did."""
        return self.record.result

    def require_result(self) -> Result:
        if self.result is None:
            step = "Finish it with `bench run --resume`." if self.record.command == "run" else "Run it again."
            raise BenchError("bad_run", f"{self.run_dir} has no result: its status is {self.record.status}. {step}")
        return self.result

    @property
    def workload(self) -> Workload:
        """The workload, with the paths that its files have now."""
        assert self.record.workload
        return self.record.workload.relocated(lambda file: str(self.run_dir / names.INPUTS / Path(file).name))

    @property
    def verdict(self) -> Verdict | None:
        return self.result.verdict if self.result else None

    @property
    def improvement(self) -> Interval | None:
        return self.result.improvement if self.result else None

    @property
    def best(self) -> Measured | None:
        return self.result.best if self.result else None

    @property
    def baseline(self) -> Measured | None:
        return self.result.baseline if self.result else None

    @property
    def warnings(self) -> list[Notice]:
        """The run's own warnings, and those about its folder."""
        return [*self.record.warnings, *self.damage]

    @cached_property
    def trial_records(self) -> list[Trial]:
        return self._lines(names.TRIALS, Trial.model_validate_json)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """`gain` is what the terminal and the report show: above 1 is better. `ratio` is its inverse, a cost."""
        rows = []
        for trial in self.trial_records:
            row = trial.model_dump(mode="json")
            row.update(gain=trial.gain, changes=describe(trial.changes), pareto=trial.number in self.record.pareto)
            if trial.accuracy:
                row |= trial.accuracy.model_dump(include={*ACCURACY_COLUMNS})
            rows.append({**row, **trial.metrics, **trial.config})
        options = dict.fromkeys(name for trial in self.trial_records for name in trial.config)
        columns = [*TRIAL_COLUMNS, "gain", "duration_s", *ACCURACY_COLUMNS, *Metrics.model_fields, *options]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def samples(self) -> pd.DataFrame:
        return self.samples_of(None)

    def samples_of(self, race: int | None) -> pd.DataFrame:
        pattern = "[0-9]*.parquet" if race is None else f"{race:02}-*.parquet"
        paths = sorted((self.run_dir / names.SAMPLES).glob(pattern))
        parts = [table for table in map(self._table, paths) if table is not None]
        if not parts:
            return pd.DataFrame(columns=SAMPLE_COLUMNS)
        return self._staged(pd.concat(parts, ignore_index=True))[SAMPLE_COLUMNS]

    @cached_property
    def processes(self) -> pd.DataFrame:
        columns = ["race", "heat", "name", "foreign_cores", "disturbed", *Metrics.model_fields]
        rows = self._lines(names.PROCESSES, lambda line: dict(json.loads(line)))
        return self._staged(pd.DataFrame(rows, columns=columns))

    @cached_property
    def profile(self) -> pd.DataFrame:
        path, columns = self.run_dir / names.PROFILE, ["name", *NODE_COLUMNS]
        if self.record.workload and self.record.workload.stage_noun:
            columns.insert(1, "model")
        table = self._table(path) if path.is_file() else None
        return (pd.DataFrame() if table is None else table).reindex(columns=columns)

    @cached_property
    def operators(self) -> pd.DataFrame:
        return per_operator(self.profile)

    def trace_of(self, name: str, model: str = MAIN_SESSION) -> Path:
        return self.run_dir / names.trace_file(name, model)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        states = Counter(trial.state for trial in self.trial_records)
        shown = {"status", "objective", "providers", "pareto", "findings", "peak_gflops", "decoding"}
        return {
            "run_dir": str(self.run_dir),
            **self.record.model_dump(mode="json", include=shown),
            **(self.result.model_dump(mode="json") if self.result else {}),
            "warnings": [warning.model_dump() for warning in self.warnings],
            "trials": {state.value: states[state] for state in TrialState},
        }

    def _staged(self, table: pd.DataFrame) -> pd.DataFrame:
        final, repeated = (self.result.race, self.result.repeated_heats) if self.result else (-1, ())
        stages = table["race"].map({0: "screen", final: "confirm"}).fillna("other")
        return table.assign(stage=stages.mask((stages == "confirm") & table["heat"].isin(repeated), "other"))

    def _lines(self, name: str, parse: Callable[[bytes], T]) -> list[T]:
        path, parsed = self.run_dir / name, []
        for line in whole_lines(path):
            with self._noting_damage(path):
                parsed.append(parse(line))
        return parsed

    def _table(self, path: Path) -> pd.DataFrame | None:
        with self._noting_damage(path):
            return pd.read_parquet(path)
        return None

    @contextmanager
    def _noting_damage(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError):
            part = path.relative_to(self.run_dir).as_posix()
            message = f"{part} is damaged, and what could not be read is left out. Copy it again."
            if (notice := Notice(code="damaged_run", message=message)) not in self.damage:
                self.damage.append(notice)


def read_run(run_dir: str | Path) -> RunFolder:
    """Open a run folder, finished or not."""
    folder = Path(run_dir).expanduser().absolute()
    if not os.path.lexists(folder / names.RUN):
        raise no_record(folder)
    with opening(folder / names.RUN, FORMAT, "Copy the run folder again.") as stored:
        return RunFolder(folder, RunRecord.model_validate(migrate_run(stored)))
