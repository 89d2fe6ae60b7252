"""The table, the knee and the files of a sweep."""

from datetime import UTC, datetime

import pandas as pd

from bench.jobs.sweep_grid import points
from bench.report.sweep import notes, table, write_sweep
from bench.report.sweep_charts import knees
from bench.store.sweep import Sweep
from tests.machines import machine


def around(value):
    return {"value": value, "low": value / 1.045, "high": value * 1.045}


def made_up_sweep(vary, dims=()):
    """A queue of one server that takes 20 ms."""
    rows = []
    for point in points(vary):
        rate = point.get("rate", 0)
        if rate >= 50:
            rows.append({"point": point, "error": "Overload: it cannot hold that."})
        else:
            metrics = {"latency_p50_ms": around(20 / (1 - rate / 50)), "throughput_per_s": around(rate or 50)}
            rows.append({"point": point, "metrics": metrics, "processes": 5})
    return Sweep(name="a|b", vary=vary, dims=dims, started_at=datetime.now(UTC), machine=machine(2), rows=rows)


def test_the_knee_is_where_a_queue_has_most_throughput_for_its_latency():
    assert [row.point for row in knees(made_up_sweep({"rate": [45, 5, 15, 25, 35, 60]})).values()] == [{"rate": 25}]
    assert knees(made_up_sweep({"rate": [5, 10]})) == {}


def test_the_table_whole():
    sweep = made_up_sweep({"rate": [25, 60]})
    assert table(sweep) == (
        ["rate", "median (ms)", "relative", "requests/s", "problem"],
        [
            ["25", "40.0 (38.3 to 41.8)", "-", "25.0 (23.9 to 26.1)", ""],
            ["60", "-", "-", "-", "Overload: it cannot hold ..."],
        ],
    )
    assert notes(sweep)[0] == "rate=60: Overload: it cannot hold that."


def test_names_stay_text_in_the_files(tmp_path):
    write_sweep(made_up_sweep({"=cmd()": ["@x", "*y*"]}), tmp_path)
    assert pd.read_csv(tmp_path / "sweep.csv")["'=cmd()"].tolist() == ["'@x", "*y*"]
    assert "## a\\|b" in (written := (tmp_path / "sweep.md").read_text())
    assert "| \\*y\\* |" in written
