"""Read what the recorder left in a folder."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field

from bench.core.config import Value
from bench.core.record import Record

FOLDERS = ("sessions", "models", "samples", "calls", "ways", "notes", "creations")
# These match `bench.worker.call_log.ROW`. The times are in ns: `arrived` is before the recorder's own work.
COLUMNS = ["count", "total", "began", "ended", "arrived", "thread", "size"]
COLUMNS += ["cpu_before", "cpu_after", "sleeps_before", "sleeps_after"]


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
    providers: dict[str, dict[str, str]]
    """These are the providers that it got, with the options that the program gave."""
    fingerprint: str
    """It is equal for the sessions that the program sets up in the same way. `apply()` can compute it too."""
    python: str
    version: str
    distributions: tuple[str, ...]


class Way(Record):
    """A way of calling a session: all that some of its calls had beside their inputs."""

    session: str
    outputs: tuple[str, ...] = ()
    fed: tuple[str, ...] = ()
    """The initializers among their inputs."""
    run_options: dict[str, str] = Field(default_factory=dict)
    unknown: tuple[str, ...] = ()
    """What else the program did."""


@dataclass(frozen=True)
class Recording:
    folder: Path
    sessions: dict[str, RecordedSession]
    calls: pd.DataFrame
    """These are the latest calls of each session, in order, with their `session`, `model` and `process`."""
    totals: pd.DataFrame
    """Each `model` has the `count` and `total` time of all its calls, in the order of the models' first calls."""
    counts: "pd.Series[int]"
    """The number of all calls, by `session`, the busiest first."""
    ways: dict[str, Way]
    notes: list[str]
    saw_python: bool

    def sessions_of(self, model: str) -> list[RecordedSession]:
        """Return one called session for each way in which the program set the model up, the busiest first."""
        own = [self.sessions[key] for key in self.counts.index if self.sessions[key].samples == model]
        return [*{session.fingerprint: session for session in own}.values()]

    def keys_like(self, session: RecordedSession) -> set[str]:
        """Return the keys of the model's sessions that are set up like this one."""
        like = session.samples, session.fingerprint
        return {key for key, own in self.sessions.items() if (own.samples, own.fingerprint) == like}

    def ways_of(self, session: RecordedSession) -> list[Way]:
        keys = self.keys_like(session)
        return [way for way in self.ways.values() if way.session in keys]

    def samples_of(self, session: RecordedSession) -> dict[Path, Way]:
        found, keys = {}, self.keys_like(session)
        for file in sorted((self.folder / "samples" / session.samples).glob("[0-9]*.npz")):
            with zipfile.ZipFile(file) as archive:
                found[file] = self.ways[archive.comment.decode()]
        return {file: way for file, way in found.items() if way.session in keys}


def read_recording(folder: Path) -> Recording:
    files = (folder / "sessions").glob("[!.]*.json")
    sessions = {file.stem: RecordedSession.model_validate(json.loads(file.read_bytes())) for file in files}
    empty = pd.DataFrame(np.empty((0, len(COLUMNS)), np.int64), columns=COLUMNS)
    logs = [empty.assign(session="", model="", process=0, log="")]
    for file in (folder / "calls").iterdir():
        key, process, _ = file.name.split("-")
        values = np.fromfile(file, "<i8")
        whole_rows = values[: len(values) - len(values) % len(COLUMNS)].reshape(-1, len(COLUMNS))
        rows = pd.DataFrame(whole_rows, columns=COLUMNS).query("count > 0")
        logs.append(rows.assign(session=key, model=sessions[key].samples, process=int(process), log=file.name))
    calls = pd.concat(logs, ignore_index=True).sort_values("began", ignore_index=True)
    totals = calls.groupby(["model", "log"], sort=False)[["count", "total"]].max().groupby("model", sort=False).sum()
    counts = calls.groupby(["session", "log"])["count"].max().groupby("session").sum().sort_values(ascending=False)
    # Before the oldest row of a log that has come round, the order has holes. A session's last call is always kept.
    oldest = calls.groupby("log")[["count", "began"]].min()
    since = oldest.loc[oldest["count"] > 1, "began"].to_numpy().max(initial=0)
    calls = calls[(calls["began"] >= since) | ~calls.duplicated("session", keep="last")]
    ways = {file.stem: Way.model_validate_json(file.read_bytes()) for file in (folder / "ways").glob("[!.]*.json")}
    notes = [file.read_text(encoding="utf-8") for file in sorted((folder / "notes").glob("[!.]*"))]
    return Recording(folder, sessions, calls, totals, counts, ways, notes, saw_python=(folder / "python").exists())


def in_flight(calls: pd.DataFrame) -> float:
    """Return the mean number of calls that run at one time, while any does."""
    return float((calls["ended"] - calls["began"]).sum() / max(1, busy_ns(calls)))


def busy_ns(calls: pd.DataFrame) -> int:
    """Return the time in which at least one of these calls, which are in order, was running."""
    reached = calls["ended"].cummax()
    return int((reached - np.maximum(calls["began"], reached.shift(fill_value=0))).clip(lower=0).sum())
