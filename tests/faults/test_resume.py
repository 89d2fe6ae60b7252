"""Real runs, stopped by real signals."""

import json
import os
import shutil
import signal
import sys

import psutil
import pytest

import bench
from bench.core.progress import Progress
from tests import models
from tests.commands import are_gone, await_line, eventually, started
from tests.conftest import SMALL
from tests.store.test_run import STORED

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def stop(process, name):
    workers = eventually(lambda: psutil.Process(process.pid).children(recursive=True))
    process.send_signal(getattr(signal, name))
    said = process.stderr.read()
    assert are_gone(workers)
    assert "Traceback" not in said
    return process.wait(), said


@pytest.mark.slow
def test_a_run_is_stopped_in_every_way_and_loses_and_repeats_nothing(scenario, tmp_path):
    with started("run", scenario(budget="10min"), "--out", tmp_path / "out") as process:
        await_line(process, "trial 1 ")
        folder = next((tmp_path / "out").iterdir())
        with pytest.raises(bench.BenchError, match="still running"):
            bench.resume(folder)
        code, said = stop(process, "SIGINT")
    assert (code, f"bench run --resume {folder}" in said) == (130, True)
    assert (bench.load(folder).record.status, (folder / "report.html").is_file()) == ("interrupted", True)
    first = (folder / "trials.jsonl").read_bytes()

    (tmp_path / "scenario.json").unlink()
    with started("run", "--resume", folder) as process:
        assert f"trial {len(first.splitlines())} " in await_line(process, "  trial ")
        assert stop(process, "SIGTERM")[0] == 130
    with (folder / "trials.jsonl").open("a") as file:
        file.write('{"number": 9, "con')

    with started("run", "--resume", folder, "--budget", "1s") as process:
        eventually(lambda: list(folder.glob("unfinished/race-0001-0001")))
        stop(process, "SIGKILL")
    assert bench.load(folder).record.status == "running"
    heats = {path: path.read_bytes() for path in sorted(folder.glob("samples/01-*"))[:2]}
    trials = (folder / "trials.jsonl").read_bytes()

    run = bench.resume(folder)
    assert (run.record.status, run.record.budget_s, (folder / "unfinished").exists()) == ("finished", 1, False)
    assert trials.startswith(first) and (folder / "trials.jsonl").read_bytes().startswith(trials)
    assert run.trials["number"].tolist() == list(range(len({trial.plan_key for trial in run.trial_records})))
    assert heats == {path: path.read_bytes() for path in heats}
    race = run.processes[(run.processes["race"] == 1) & (run.processes["name"] == "baseline")]
    assert race["heat"].tolist() == list(range(max(5, len(race))))
    assert (run.damage, (folder / "deploy/session.py").is_file()) == ([], True)


class StopAt(Progress):
    def __init__(self, stage):
        self._stage = stage

    def stage(self, text):
        if text.startswith(self._stage):
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """After its first trial."""
    folder = tmp_path_factory.mktemp("stopped")
    models.matmuls(folder / "m.onnx")
    (folder / "s.yaml").write_text("model: m.onnx\nsearch: {provider: cpu}\nbudget: 1s")
    with pytest.raises(KeyboardInterrupt) as caught:
        bench.run(folder / "s.yaml", out=folder, progress=StopAt("Searching"))
    return caught.value.run_dir


def edited(stopped, tmp_path, change):
    folder = shutil.copytree(stopped, tmp_path / "run")
    record = json.loads((folder / "run.json").read_bytes())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))
    return folder


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda record: record["machine"].update(cpu_model="Z80"), "cpu_model .*Z80"),
        (lambda record: record["machine"].update(hostname="other"), "hostname .*other"),
        (lambda record: record["machine"].update(allowed=[os.cpu_count()]), "machine.allowed"),
        (lambda record: record["model"].update(path=str(models.RANKER)), "The model has changed"),
        (lambda record: record["request"].update(runtimes=["./python"]), "--allow-code"),
        (lambda record: record["scenario"].update(custom_ops="lib.so"), "--allow-code"),
    ],
)
def test_what_has_changed_or_is_not_trusted_is_refused_and_nothing_is_lost(stopped, tmp_path, change, said):
    folder = edited(stopped, tmp_path, change)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(bench.BenchError, match=said) as caught:
        bench.resume(folder)
    assert caught.value.exit_code == 2
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_trials_of_another_runtime_are_not_mixed_in(stopped, tmp_path):
    folder = edited(stopped, tmp_path, lambda record: record.pop("request"))
    trial = json.loads((folder / "trials.jsonl").read_bytes())
    (folder / "trials.jsonl").write_text(json.dumps(trial | {"runtime": "onnxruntime==1.17.0"}) + "\n")
    with pytest.raises(bench.BenchError, match=r"Trial 0 ran on cpu in onnxruntime==1\.17\.0"):
        bench.resume(folder)


def test_a_heat_whose_trial_never_ended_is_not_taken_for_the_next_trials(stopped, tmp_path):
    folder = shutil.copytree(stopped, tmp_path / "run")
    (folder / "trials.jsonl").write_text("")
    with pytest.raises(KeyboardInterrupt):
        bench.resume(folder, progress=StopAt("Searching"))
    run = bench.load(folder)
    assert (len(run.trials), len(run.processes), run.samples["heat"].nunique()) == (1, 1, 1)


def test_a_finished_run_is_left_as_it_is_and_keeps_its_settings(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    assert bench.resume(folder).verdict == "improved"
    with pytest.raises(bench.BenchError, match="keeps its objective"):
        bench.resume(folder, objective="memory")


class StopInHeat(Progress):
    """After the first heat of the run's race of this number."""

    def __init__(self, race):
        self._races_left = race

    def stage(self, text):
        self._races_left -= text.startswith("Measuring")

    def advance(self, done, total):
        if not self._races_left:
            raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.race
def test_a_selection_goes_on_where_it_stopped_and_is_not_run_again_for_a_confirmation(scenario, tmp_path):
    search = SMALL["search"] | {
        "graph_optimization": ["all", "extended", "basic", "disabled"],
        "memory_arena": [True, False],
    }
    path = scenario(**SMALL | {"search": search, "budget": "30s"})
    with pytest.raises(KeyboardInterrupt) as caught:
        bench.run(path, out=tmp_path, progress=StopInHeat(1))
    folder = caught.value.run_dir
    first = (folder / "samples/01-0000.parquet").read_bytes()
    with pytest.raises(KeyboardInterrupt):
        bench.resume(folder, progress=StopInHeat(2))
    run = bench.resume(folder)
    assert (folder / "samples/01-0000.parquet").read_bytes() == first
    assert (sorted(set(run.processes["race"]))[:3], run.result.race >= 2) == ([0, 1, 2], True)
    assert run.processes.query("race == 1 and name != 'baseline'")["name"].nunique() >= 2
    assert run.processes.query("race == 2")["heat"].unique().tolist()[:2] == [0, 1]
    assert run.result.headroom >= 1
