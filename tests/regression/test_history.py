import shutil
import subprocess
import sys

import pytest

import bench
from bench.report.history import series_table, write_history
from tests.regression.test_compare import edited, scaled


def release(folder, number, factor=1.0, cpu=None):
    def change(record):
        scaled(factor)(record)
        # Later releases were measured first.
        record |= {"label": f"v1.{number}", "started_at": f"2026-01-{28 - number:02}T00:00:00Z"}
        record["machine"]["cpu_model"] = cpu or record["machine"]["cpu_model"]

    return edited(folder / f"{cpu}-{number}", change)


def test_copied_folders_make_a_series_for_each_machine(cli, tmp_path):
    for number in range(12):
        release(tmp_path / "artifacts" / f"job{number % 3}", number, 1.5 if number >= 10 else 1.0)
    shutil.copytree(release(tmp_path / "artifacts", 0, cpu="<b>Other"), tmp_path / "artifacts/twice")
    (release(tmp_path / "artifacts", 20) / "run.json").write_text('{"format": 1, "na')

    answer = cli("history", "artifacts", "--json").json
    other, series = sorted(answer["series"], key=lambda series: len(series["points"]))
    assert [point["label"] for point in series["points"]] == [f"v1.{number}" for number in range(12)]
    assert [(change["at"], change["worse"]) for change in series["changes"]] == [("v1.10", True)]
    assert (len(other["points"]), answer["warnings"][0]["code"]) == (1, "unreadable_runs")
    assert "&lt;b&gt;Other" in (tmp_path / "artifacts/history.html").read_text()


def test_each_point_says_what_changed_and_what_it_was_warned_of(tmp_path):
    changes = [
        lambda record: None,
        lambda record: record["model"].update(sha256="1" * 64),
        lambda record: record["result"]["best"]["plan"]["launch"]["runtime"].update(version="9.9"),
        lambda record: record["machine"].update(hostname="other"),
        lambda record: record["scenario"].update(budget="9s", tolerance={"atol": 1}),
        lambda record: record.update(warnings=[{"code": "busy_machine", "message": "Other work ran."}]),
        lambda record: record["machine"].update(cpu_model="Another CPU"),
        lambda record: record.update(result=None),
    ]
    for number in range(len(changes)):

        def change(record, number=number):
            record |= {"label": f"v{number}", "started_at": f"2026-01-{number + 1:02}T00:00:00Z", "warnings": []}
            for each in changes[: number + 1]:
                each(record)

        edited(tmp_path / str(number), change)
    found = bench.history(tmp_path)
    first, second = sorted(found.series, key=lambda series: -len(series.points))
    assert [point.changed for point in first.points] == [(), ("model",), ("runtime",), ("machine",), ("scenario",), ()]
    assert (second.points[0].changed, "Another CPU" in second.follows) == (("machine",), True)
    assert series_table(first)[1][5][-1] == "busy_machine"
    assert "Warning: Other work ran." in write_history(tmp_path / "history.html", found).read_text()
    assert [(each.code, str(tmp_path / "7") in each.message) for each in found.warnings] == [("runs_left_out", True)]


def test_reading_runs_imports_nothing_that_only_measuring_needs(tmp_path):
    release(tmp_path, 0)
    command = [sys.executable, "-X", "importtime", "-m", "bench", "history", tmp_path]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert imported & {"bench.jobs.history_series", "onnx", "optuna", "pandas"} == {"bench.jobs.history_series"}


@pytest.mark.slow
def test_labelled_runs_and_filled_releases_join_one_history(cli, scenario, tmp_path):
    path = scenario()
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], [*identity, "commit", "--allow-empty", "-m", "test"]):
        subprocess.run(["git", *arguments], cwd=tmp_path, check=True, capture_output=True)
    assert cli("measure", path, "--label", "first").code == 0
    said = cli("history", path, "--runtime", sys.executable, "--release", "1.99.0", "--offline", "--budget", "1s")
    assert "onnxruntime==1.99.0 was left out" in said.out

    (series,) = bench.history(tmp_path / "results").series
    assert [point.label for point in series.points] == ["first", series.points[1].runtime.partition("==")[2]]
    assert len(series.points[0].commit) == 40
    assert not bench.load(series.points[1].run_dir).profile.empty
