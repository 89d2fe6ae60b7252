"""Outputs are checked against the graph with no optimization. The bug is a real one, of ORT 1.24.1."""

import subprocess
import sys
from pathlib import Path

import pytest

import bench
from bench.jobs.convert import convert
from bench.jobs.measure import measure
from bench.jobs.verify import verify
from tests import models
from tests.conftest import DEFAULTS

BUGGY = ["onnxruntime==1.24.1"]
CASES = Path(__file__).parents[3] / "shared/cases/build.py"
LEVELS = DEFAULTS | {"intra_threads": 1, "graph_optimization": ["all", "disabled"]}


@pytest.fixture
def pool(tmp_path):
    return models.padded_pool(tmp_path / "pool.onnx")


@pytest.mark.network
@pytest.mark.slow
def test_a_correct_baseline_is_kept_and_the_level_that_is_wrong_is_rejected(scenario, pool, tmp_path):
    path = scenario(model=pool, baseline={"graph_optimization": "disabled", "intra_threads": 1}, search=LEVELS)
    run = bench.run(path, runtimes=BUGGY, out=tmp_path)
    assert (run.verdict, run.best.config["graph_optimization"], run.best.unmet) == ("keep_baseline", "disabled", ())
    assert [(trial.state, trial.rejection) for trial in run.trial_records] == [
        ("complete", None),
        ("rejected", "outputs"),
    ]


@pytest.mark.network
@pytest.mark.slow
def test_a_baseline_that_the_optimizer_changes_passes_with_a_warning_and_so_does_the_reference(
    scenario, pool, tmp_path
):
    run = bench.run(scenario(model=pool, baseline={"intra_threads": 1}, search=LEVELS), runtimes=BUGGY, out=tmp_path)
    assert [trial.cause for trial in run.trial_records] == [None, None]
    (message,) = (warning.message for warning in run.record.warnings if warning.code == "optimizer_changes_outputs")
    assert "output 'y' differs by up to" in message
    assert "`basic`" in message
    assert verify(run.run_dir / "deploy", budget=1).problems == ()


@pytest.mark.network
@pytest.mark.slow
def test_measure_and_convert_fail_on_it(scenario, pool, tmp_path):
    with pytest.raises(bench.BenchError, match="`basic`") as caught:
        measure(scenario(model=pool), runtimes=BUGGY)
    assert (caught.value.code, caught.value.exit_code) == ("outputs_differ", 1)
    assert "differs" in convert(pool, tmp_path / "ort", runtimes=BUGGY, settings={"format": "ort"}).problem


@pytest.mark.network
@pytest.mark.slow
def test_bisect_finds_the_release_that_changed_the_outputs(cli, pool):
    answer = cli("bisect", pool, "--good", "1.24.1", "--bad", "1.32.0", "--metric", "outputs", "--json").json
    outcomes = {step["version"]: step["outcome"] for step in answer["steps"]} | {"1.24.1": "good"}
    assert (outcomes[answer["last_good"]], outcomes[answer["first_bad"]], answer["skipped"]) == ("good", "bad", [])
    assert (answer["comparison"]["outputs"]["changed"], answer["comparison"]["appeared"].get("Pad")) == (True, 1)
    assert answer["report"].startswith("## pool gives other outputs in onnxruntime")


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.skipif(not CASES.is_file(), reason="needs the shared cases")
def test_bisect_follows_start_up_where_that_is_the_objective(scenario, tmp_path):
    subprocess.run([sys.executable, CASES, tmp_path], check=True)
    path = scenario(model=tmp_path / "tree_startup.onnx", objective="startup")
    found = bench.bisect(path, good="1.20.0", bad="1.21.0")
    assert (found.metric, found.last_good, found.first_bad) == ("startup", "1.20.1", "1.21.0")
    assert found.comparison.ratio.low > 10


def test_an_unknown_metric_is_refused_before_anything_is_installed(pool):
    with pytest.raises(bench.BenchError, match="Did you mean 'startup'"):
        bench.bisect(pool, good="1.20.0", bad="1.21.0", metric="start-up", offline=True)
