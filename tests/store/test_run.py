import json
import shutil
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

import bench
from bench.report.dashboard import write_report

STORED = Path(__file__).parent / "format-1"


def test_a_run_folder_holds_what_was_measured(improved_run):
    run = bench.load(improved_run.run_dir)
    stored = json.loads((run.run_dir / "run.json").read_bytes())
    assert (stored["format"], stored["status"], len(stored["model"]["sha256"])) == (2, "finished", 64)
    assert stored["scenario"]["baseline"]["graph_optimization"] == "disabled"
    assert run.trials.loc[0, ["graph_optimization", "ratio"]].tolist() == ["disabled", 1.0]
    confirmed = run.samples[run.samples["stage"] == "confirm"]
    assert confirmed.groupby("name")["heat"].nunique()[["baseline", run.best.name]].tolist() == [run.best.processes] * 2
    by_name = run.operators.groupby("name")["op_type"].agg(set)
    assert by_name["baseline"] - by_name[run.best.name] == {"Sin", "ReduceMax"}
    assert (run.run_dir / "traces/baseline.json").is_file()


def test_the_study_holds_every_trial(improved_run):
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(improved_run.run_dir / "study.log")))
    study = optuna.load_study(study_name=None, storage=storage)
    assert [trial.value for trial in study.trials] == improved_run.trials["ratio"].tolist()


def test_format_1_opens_whole(tmp_path):
    run = bench.load(shutil.copytree(STORED, tmp_path / "moved"))
    assert (run.verdict, run.best.changes) == ("improved", {"graph_optimization": "all"})
    assert len(run.trials) == 2
    assert set(run.samples["stage"]) == set(run.processes["stage"]) == {"screen", "confirm"}
    assert set(run.profile["name"]) == {"baseline", "trial 1"}
    assert "Improved" in write_report(run).read_text(encoding="utf-8")


def test_a_line_cut_off_by_a_kill_is_left_out(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "killed")
    with (folder / "trials.jsonl").open("a") as file:
        file.write('{"number": 2, "con')
    assert len(bench.load(folder).trials) == 2


@pytest.mark.parametrize(
    ("content", "said"), [(None, "has no run.json"), ("{", "damaged"), ('{"format": 99}', "Upgrade")]
)
def test_what_is_no_run_says_so(tmp_path, content, said):
    if content:
        (tmp_path / "run.json").write_text(content)
    with pytest.raises(bench.BenchError, match=said):
        bench.load(tmp_path)
