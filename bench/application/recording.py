"""Read what the recorder left in a folder."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bench.core.config import Value
from bench.core.record import Record

FOLDERS = ("sessions", "models", "samples", "calls", "notes")
# Of `bench.worker.call_log.ROW`. The times are in ns: `arrived` is before the recorder's own work.
COLUMNS = ["count", "total", "thread", "arrived", "began", "ended", "cpu_before", "cpu_after", "size"]


class RecordedSession(Record):
    model: str
    """The hash of its file, and the name of the copy."""
    samples: str
    """The name of the folder of its inputs, which all sessions of one model share."""
    path: str | None
    options: dict[str, Value]
    """Attributes of SessionOptions that are not the defaults, and config entries."""
    global_threads: int
    custom_ops: tuple[str, ...]
    unknown: tuple[str, ...]
    """What else the program did to its options."""
    providers: dict[str, dict[str, object]]
    """Those that it got, with the options that the program gave."""
    python: str
    version: str
    distributions: tuple[str, ...]


@dataclass(frozen=True)
class Recording:
    folder: Path
    sessions: dict[str, RecordedSession]
    calls: pd.DataFrame
    """The last of each session, in order, with their `session`, `model` and `process`."""
    totals: pd.DataFrame
    """By `model`, in the order of their first calls: the `count` and `total` time of all its calls."""
    notes: list[str]

    @property
    def saw_python(self) -> bool:
        return (self.folder / "python").exists()

    @property
    def in_flight(self) -> float:
        """The calls that run at one time, while any does."""
        return in_flight(self.calls)

    def sessions_of(self, model: str) -> list[RecordedSession]:
        """The busiest first."""
        return [
            self.sessions[key] for key in self.calls.loc[self.calls["model"] == model, "session"].value_counts().index
        ]

    def samples_of(self, model: str) -> list[Path]:
        return sorted((self.folder / "samples" / model).glob("[0-9]*.npz"))


def read_recording(folder: Path) -> Recording:
    sessions = {
        file.stem: RecordedSession.model_validate(json.loads(file.read_bytes()))
        for file in (folder / "sessions").glob("[!.]*.json")
    }
    logs = [
        pd.DataFrame(np.empty((0, len(COLUMNS)), np.int64), columns=COLUMNS).assign(
            session="", model="", process=0, log=""
        )
    ]
    for file in (folder / "calls").iterdir():
        key, process, _ = file.name.split("-")
        values = np.fromfile(file, "<i8")
        rows = pd.DataFrame(
            values[: len(values) - len(values) % len(COLUMNS)].reshape(-1, len(COLUMNS)), columns=COLUMNS
        )
        logs.append(
            rows[rows["count"] > 0].assign(
                session=key, model=sessions[key].samples, process=int(process), log=file.name
            )
        )
    calls = pd.concat(logs, ignore_index=True).sort_values("began", ignore_index=True)
    totals = calls.groupby(["model", "log"], sort=False)[["count", "total"]].max().groupby("model", sort=False).sum()
    # Before the oldest row of a log that has come round, the order has holes. A model's last call is kept all the same.
    oldest = calls.groupby("log")[["count", "began"]].min()
    since = oldest.loc[oldest["count"] > 1, "began"].to_numpy().max(initial=0)
    calls = calls[(calls["began"] >= since) | ~calls.duplicated("model", keep="last")]
    notes = [file.read_text(encoding="utf-8") for file in sorted((folder / "notes").glob("[!.]*"))]
    return Recording(folder, sessions, calls, totals, notes)


def in_flight(calls: pd.DataFrame) -> float:
    return float((calls["ended"] - calls["began"]).sum() / max(1, busy_ns(calls)))


def busy_ns(calls: pd.DataFrame) -> int:
    """The time in which at least one of these calls, which are in order, was running."""
    reached = calls["ended"].cummax()
    return int((reached - np.maximum(calls["began"], reached.shift(fill_value=0))).clip(lower=0).sum())
