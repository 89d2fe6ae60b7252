"""Follow each scenario over its runs, on each kind of machine. There is no database: run folders are the history."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from packaging.version import InvalidVersion, Version

from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.record import fingerprint
from bench.core.result import Notice
from bench.core.text import counted
from bench.jobs.history_trend import find_trend
from bench.store.folders import read_record
from bench.store.history import History, Point, Series, Shifted
from bench.store.identity import machine_identity, workload_identity
from bench.store.layout import run_files
from bench.store.migrations import FORMAT, migrate_run

ONE_RACE, DAILY_ERROR = timedelta(minutes=5), 0.05


def history(*folders: str | Path, name: str | None = None, metric: Metric | str | None = None) -> History:
    """Read the run folders at any depth in `folders`. `metric` is by default each scenario's own objective."""
    groups: dict[str, tuple[dict[str, Any], dict[str, Point]]] = {}
    unreadable, wanted = [], Metric(metric) if metric else None
    roots = [Path(folder).expanduser() for folder in folders]
    if absent := [root for root in roots if not root.is_dir()]:
        raise BenchError("no_history", f"{absent[0]} is not a folder. Name one that holds run folders.")
    for path in (path for root in roots for path in run_files(root)):
        try:
            record = read_record(path)
            if record["format"] > FORMAT:
                raise ValueError("a newer format")
            record = migrate_run(record)
            if name in (None, record["name"]) and (found := _point(record, path.parent, wanted)):
                common, point = found
                # A folder that was copied twice counts once.
                same_run = f"{record['started_at']} {record['machine']['hostname']} {record['label']}"
                groups.setdefault(fingerprint(common), (common, {}))[1][same_run] = point
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            unreadable.append(str(path))
    if unreadable and not groups:
        message = f"No run can be read: {unreadable[0]} is missing, damaged or from a newer bench."
        raise BenchError("no_history", f"{message} Copy the run folder again, or upgrade bench.")
    if not groups:
        runs = f"run of {name}" if name else "run"
        missing = f"There is no finished {runs} in {', '.join(map(str, folders))}."
        raise BenchError("no_history", f"{missing} Make one with `bench measure SCENARIO --label NAME`.")
    warnings = []
    if unreadable:
        message = f"Left out {counted(len(unreadable), 'damaged or newer run')}: {', '.join(unreadable[:3])}."
        warnings.append(Notice(code="unreadable_runs", message=message))
    series = [_series(common, list(points.values())) for common, points in groups.values()]
    return History(series=tuple(sorted(series, key=lambda each: each.name)), warnings=tuple(warnings))


def _point(record: dict[str, Any], folder: Path, metric: Metric | None) -> tuple[dict[str, Any], Point] | None:
    """Return what identifies the run's series, and the figure of the Config that the run recommends."""
    best, objective = (record["result"] or {}).get("best"), metric or Metric(record["objective"])
    # A capacity run's figures are at a rate of its own.
    if not best or not best["metrics"][objective.key] or record["command"] == "capacity":
        return None
    common = {
        **{key: record[key] for key in ("name", "command", "threshold")},
        "objective": objective,
        "machine": machine_identity(record["machine"]),
        "workload": workload_identity(record["workload"]),
    }
    point = Point(
        **{key: record[key] for key in ("label", "commit", "started_at")},
        run_dir=str(folder),
        runtime="{distribution}=={version}".format(**best["plan"]["launch"]["runtime"]),
        model_sha256=record["model"]["sha256"],
        config=best["config"],
        figure=best["metrics"][objective.key],
    )
    # Only what is used is checked, since checking whole records would take most of the time.
    checked = Series(**common, points=(), changes=(), creep=None, level=())
    if not (point.figure.is_plausible and point.started_at.tzinfo and 0 < checked.threshold < 1):
        raise ValueError("not as bench writes it")
    return common | {"threshold": checked.threshold}, point


def _series(common: dict[str, Any], points: list[Point]) -> Series:
    points.sort(key=lambda point: point.started_at)
    # Releases can be measured in any order.
    with suppress(InvalidVersion):
        points = sorted(points, key=lambda point: Version(point.label or ""))
    figures = np.array([(p.figure.value, p.figure.low, p.figure.high) for p in points])
    # An interval spans about 4.5 standard errors, and knows nothing of other days.
    errors, times = np.log(figures[:, 2] / figures[:, 1]) / 4.5, [point.started_at for point in points]
    if max(times) - min(times) > ONE_RACE and common["objective"].load_affects:
        errors = np.hypot(errors, DAILY_ERROR)
    trend = find_trend(figures[:, 0], errors, common["threshold"])
    changes = tuple(
        Shifted(
            index=shift.index,
            at=points[shift.index].title,
            ratio=shift.ratio,
            worse=(shift.ratio.value > 1) != common["objective"].higher_is_better,
            provisional=shift.provisional,
            differences=_differences(points[shift.index - 1], points[shift.index]),
        )
        for shift in trend.shifts
    )
    return Series(**common, points=tuple(points), changes=changes, creep=trend.creep, level=tuple(trend.level))


def _differences(before: Point, after: Point) -> tuple[str, ...]:
    facts = {"runtime": "runtime", "model": "model_sha256", "options": "config", "commit": "commit"}
    return tuple(name for name, field in facts.items() if getattr(before, field) != getattr(after, field))
