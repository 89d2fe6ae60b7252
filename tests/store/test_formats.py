"""What earlier releases stored opens whole. Each example was written by the release that it stands for."""

import json
import shutil
from pathlib import Path

import pytest

import bench
from bench.core.provider import Stack
from bench.deploy.stacks import export
from bench.report.dashboard import write_report
from bench.report.index import write_any
from bench.scenario.loader import load_scenario
from bench.store.migrations import FORMAT
from bench.store.sweep import Sweep
from tests.conftest import prepare

HERE = Path(__file__).parent
# Each example's kind of request, its sessions, and the work by which history tells it from another.
RUNS = {
    "format-1-pipeline": ("pipeline", ["a", "b"], {"calls": [["a", "b", "b"]]}),
    "format-1-generation": ("generation", ["model"], {"new_tokens": 3}),
    "format-1-stream": ("stream", ["model"], {"state": ["state"]}),
    "format-2": ("pipeline", ["a", "b"], {"calls": [["a", "b", "b"]]}),
}


def test_the_format_that_is_written_has_an_example():
    assert json.loads((HERE / f"format-{FORMAT}/run.json").read_bytes())["format"] == FORMAT


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_whole_and_is_not_rewritten(name, tmp_path):
    kind, sessions, work = RUNS[name]
    run = bench.load(shutil.copytree(HERE / name, tmp_path / "run"))
    assert (run.workload.kind, [*run.best.plan.sessions], run.workload.work) == (kind, sessions, work)
    assert [own.session.options for own in run.best.plan.sessions.values()] == [{"intra_op_num_threads": 1}] * len(
        sessions
    )
    assert min(len(run.trials), len(run.samples), len(run.processes), len(run.profile)) > 0
    assert run.workload.describe()[0] in write_report(run).read_text(encoding="utf-8")
    export(run, Stack.CPP, tmp_path / "exported")
    assert [*(tmp_path / "exported").rglob("session.hpp")]
    assert [*json.loads((tmp_path / "exported/plan.json").read_bytes())["sessions"]] == sessions
    assert work.items() <= bench.history(tmp_path).series[0].workload.items()
    assert (run.damage, (run.run_dir / "run.json").read_bytes()) == ([], (HERE / name / "run.json").read_bytes())


def test_a_series_goes_on_across_formats():
    (series,) = bench.history(HERE / "format-1-pipeline", HERE / "format-2").series
    assert len(series.points) == 2


def test_the_cache_of_a_generation_has_the_shapes_that_its_model_has_today(tmp_path):
    stored = bench.load(HERE / "format-1-generation").workload
    keys = {"model": str(HERE / "format-1-generation/deploy/model/model.onnx"), "generate": {"prompt_tokens": 4}}
    (tmp_path / "s.json").write_text(json.dumps(keys))
    today = prepare(load_scenario(tmp_path / "s.json"), tmp_path / "inputs").workload
    assert stored.generation.cache == today.generation.cache


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_deployment_still_runs(name, tmp_path):
    found = bench.verify(shutil.copytree(HERE / name / "deploy", tmp_path / "deploy"), budget="1s")
    assert (found.problems, found.quality.is_shown) == ((), True)


def test_a_recording_gives_the_request_that_was_recorded(tmp_path):
    workload = prepare(load_scenario(HERE / "recording-format-1/scenario.yaml"), tmp_path).workload
    (request,) = workload.requests.values()
    assert [(call.session, call.work_ms) for call in request.calls] == [("a", 0), ("b", 0.238)]
    assert [len(own.scored_feeds) for own in workload.models.values()] == [3, 3]


def test_a_sweep_keeps_its_rows_and_its_place_in_the_index(tmp_path):
    folder = shutil.copytree(HERE / "sweep-format-1", tmp_path / "sweep")
    table = Sweep.model_validate_json((folder / "sweep.json").read_bytes()).table()
    assert (table["intra_threads"].tolist(), table["latency_p50_ms"].min() > 0) == ([1, 2], True)
    (folder / "report.html").write_text("<html></html>")
    assert "sweep/report.html" in write_any(tmp_path)[0].read_text(encoding="utf-8")
