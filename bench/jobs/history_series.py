"""Follow each scenario over its runs, on each kind of machine. There is no database: run folders are the history."""

from contextlib import suppress
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from packaging.version import InvalidVersion, Version

from bench.core.errors import BenchError, first_few
from bench.core.metric import Metric
from bench.core.record import fingerprint
from bench.core.result import Notice
from bench.core.text import counted
from bench.jobs.history_trend import find_trend
from bench.store.folders import read_record
from bench.store.history import History, Point, Series, Shifted
from bench.store.identity import first_difference, machine_identity, workload_identity
from bench.store.layout import run_files
from bench.store.migrations import FORMAT, migrate_run

# The run folders of releases that were raced together are written within this time.
ONE_RACE = timedelta(minutes=5)
# These keys of a scenario change no figure, or have a mark of their own.
NOT_COMPARED = ("budget", "name", "model", "revision", "runtime")
MARKS = {
    "model": "model_sha256",
    "runtime": "runtime",
    "machine": "host",
    "scenario": "scenario_key",
    "options": "config",
}


def history(*folders: str | Path, name: str | None = None, metric: Metric | str | None = None) -> History:
    """Read the run folders at any depth in `folders`. `metric` is by default each scenario's own objective."""
    groups: dict[str, tuple[dict[str, Any], dict[str, Point]]] = {}
    unreadable, without_figure, wanted = [], [], Metric(metric) if metric else None
    roots = [Path(folder).expanduser() for folder in folders]
    if absent := [root for root in roots if not root.is_dir()]:
        raise BenchError("no_history", f"{absent[0]} is not a folder. Name one that holds run folders.")
    for path in (path for root in roots for path in run_files(root)):
        try:
            record = read_record(path)
            if record["format"] > FORMAT:
                raise ValueError("a newer format")
            record = migrate_run(record)
            # A capacity run's figures are at a rate of its own.
            if name not in (None, record["name"]) or record["command"] == "capacity":
                continue
            if found := _point(record, path.parent, wanted):
                common, point = found
                # A folder that was copied twice counts once.
                same_run = f"{record['started_at']} {record['machine']['hostname']} {record['label']}"
                groups.setdefault(fingerprint(common), (common, {}))[1][same_run] = point
            else:
                without_figure.append(str(path.parent))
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
    if without_figure:
        what = f"{counted(len(without_figure), 'run')} with no result, no recommendation or no such figure"
        warnings.append(Notice(code="runs_left_out", message=f"Left out {what}: {first_few(without_figure)}."))
    series = [_series(common, list(points.values())) for common, points in groups.values()]
    series = [_after_its_forerunner(each, series) for each in series]
    return History(series=tuple(sorted(series, key=lambda each: each.name)), warnings=tuple(warnings))


def _point(record: dict[str, Any], folder: Path, metric: Metric | None) -> tuple[dict[str, Any], Point] | None:
    """Return what identifies the run's series, and the figure of the Config that the run recommends."""
    best, objective = (record["result"] or {}).get("best"), metric or Metric(record["objective"])
    if not best or not best["metrics"].get(objective.key):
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
        host=record["machine"]["hostname"],
        scenario_key=fingerprint(sorted(item for item in record["scenario"].items() if item[0] not in NOT_COMPARED)),
        warnings=record["warnings"],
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
    points[1:] = [after.replace(changed=_changes(before, after)) for before, after in pairwise(points)]
    figures = np.array([(p.figure.value, p.figure.low, p.figure.high) for p in points])
    # An interval spans about 4.5 standard errors.
    errors, times = np.log(figures[:, 2] / figures[:, 1]) / 4.5, [point.started_at for point in points]
    are_releases = len({point.runtime for point in points}) == len(points) and max(times) - min(times) <= ONE_RACE
    explained = [index for index, point in enumerate(points) if {"model", "runtime", "scenario"} & {*point.changed}]
    is_steady = are_releases or not common["objective"].load_affects
    trend = find_trend(figures[:, 0], errors, common["threshold"], explained, is_steady)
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
    fitted = {"creep": trend.creep, "level": tuple(trend.level), "outliers": trend.outliers}
    return Series(**common, points=tuple(points), changes=changes, **fitted)


def _changes(before: Point, after: Point) -> tuple[str, ...]:
    return tuple(name for name, field in MARKS.items() if getattr(before, field) != getattr(after, field))


def _differences(before: Point, after: Point) -> tuple[str, ...]:
    return after.changed if before.commit == after.commit else (*after.changed, "commit")


def _after_its_forerunner(series: Series, every: list[Series]) -> Series:
    """Another kind of machine or another workload begins a new series. Mark that at its first run."""

    def began(own: Series) -> datetime:
        return min(point.started_at for point in own.points)

    same_name = [own for own in every if (own.name, own.command) == (series.name, series.command)]
    earlier = max((own for own in same_name if began(own) < began(series)), key=began, default=None)
    if earlier is None:
        return series
    settings = [own.model_dump(mode="json", include={"objective", "threshold"}) for own in (earlier, series)]
    machine = first_difference("machine", earlier.machine, series.machine)
    scenario = first_difference("workload", earlier.workload, series.workload) or first_difference(
        "scenario", *settings
    )
    marks = [name for name, found in {"machine": machine, "scenario": scenario}.items() if found]
    marks += _changes(earlier.points[-1], series.points[0])
    first = series.points[0].replace(changed=tuple(name for name in MARKS if name in marks))
    return series.replace(points=(first, *series.points[1:]), follows=machine or scenario)
