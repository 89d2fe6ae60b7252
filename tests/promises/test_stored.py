"""An unfinished run of the first release goes on. Finished runs are in tests/store, and suites in tests/fleet."""

import json
import shutil
import sys

import bench
from bench.core.disk import hash_files
from bench.targets.detect import detect
from bench.targets.runtimes import describe
from tests import models
from tests.store.test_run import STORED

UNFINISHED = STORED.with_name("format-1-unfinished")


def test_an_unfinished_run_opens_whole():
    run = bench.load(UNFINISHED)
    assert (run.record.status, run.result, len(run.trials)) == ("interrupted", None, 2)
    assert run.processes.groupby("race")["heat"].nunique().to_dict() == {0: 2, 1: 2}
    assert (len(run.samples) > 0, run.damage) == (True, [])


def test_an_unfinished_run_keeps_its_trials_and_heats_when_it_is_resumed(tmp_path):
    folder = shutil.copytree(UNFINISHED, tmp_path / "run")
    # A run resumes only where it began, so the example is told that it began here.
    record = json.loads((folder / "run.json").read_bytes())
    record["machine"] = detect().model_dump(mode="json")
    record["model"]["path"] = str(models.foldable(tmp_path / "model.onnx"))
    record["model"]["sha256"] = hash_files([tmp_path / "model.onnx"])
    record["request"]["folder"] = str(tmp_path)
    (folder / "run.json").write_text(json.dumps(record))
    runtime = {"runtime": describe(sys.executable).label}
    trials = [json.loads(line) | runtime for line in (folder / "trials.jsonl").read_text().splitlines()]
    (folder / "trials.jsonl").write_text("".join(json.dumps(trial) + "\n" for trial in trials))
    heats = {path: path.read_bytes() for path in folder.glob("samples/*")}

    run = bench.resume(folder)
    assert (run.verdict, run.best.changes, run.result.race) == ("improved", {"graph_optimization": "all"}, 1)
    assert run.trials["ratio"].tolist() == [trial["ratio"] for trial in trials]
    assert heats == {path: path.read_bytes() for path in heats}
    raced = run.processes.query("race == 1 and name == 'baseline'")
    assert raced["heat"].tolist() == list(range(len(raced)))
    assert run.baseline.processes == len(raced.query("stage == 'confirm'")) >= 5
