"""What is said of a configuration that is ruled out, and of a folder in a model's place."""

import shutil

import pytest

import bench
from bench.core.provider import Stack
from bench.core.result import Verdict
from bench.deploy.stacks import export
from bench.jobs.compare import pair_up
from bench.report import conclusion, rows, words
from bench.report.index import write_any
from tests import models
from tests.store.test_run import STORED


@pytest.mark.parametrize("verdict", [Verdict.MEETS_CONSTRAINTS, Verdict.INFEASIBLE, Verdict.INCONCLUSIVE])
def test_a_scenario_without_constraints_is_not_told_of_them(verdict):
    record = bench.load(STORED).record
    baseline = record.result.baseline.replace(unmet=("its threads run on CPU 1",))
    said = conclusion.headline(
        record.replace(limits={}, result=record.result.replace(verdict=verdict, baseline=baseline))
    )
    assert ("constraint" in said, "its threads run on CPU 1" in said) == (False, True)


def test_an_overload_is_given_with_its_rate():
    run, facts = bench.load(STORED), {"overloaded": True, "offered_per_s": 319}
    assert rows.metric_rows([run.baseline.replace(**facts)])[0][1] == "overload at 319/s"
    assert words.outcome(run.trial_records[1].replace(**facts)) == "overload at 319/s"


def test_export_report_and_history_name_a_missing_file(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    (folder / "deploy/plan.json").unlink()
    with pytest.raises(bench.BenchError, match=r"deploy/plan\.json is missing"):
        export(bench.load(folder), Stack.PYTHON, tmp_path / "out")
    (folder / "run.json").unlink()
    for command in (write_any, bench.history):
        with pytest.raises(bench.BenchError, match=r"run\.json is missing"):
            command(folder)


def test_compare_takes_the_folders_of_two_models(tmp_path):
    folders = [tmp_path / "old", tmp_path / "new"]
    for folder in folders:
        folder.mkdir()
        models.matmuls(folder / f"{folder.name}.onnx")
    assert pair_up([*map(str, folders)], []).pairs == [tuple((str(folder), []) for folder in folders)]
