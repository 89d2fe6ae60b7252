"""The objective sets the order of the search, and a run says what it left open."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.core.metric import Metric
from bench.core.plan import Session
from bench.core.result import Verdict
from bench.jobs.tuning.confirmation import confirm
from bench.jobs.tuning.search import screen_all
from bench.jobs.tuning.selection import select_best
from bench.jobs.tuning.trials import Trials
from bench.race.criteria import Criteria
from bench.report import advice, conclusion
from bench.search.space import Space
from bench_providers.cpu import Cpu
from benchmarks.simulated.executor import Loading, Noise
from benchmarks.simulated.loading import NO_REWRITES, LoadingSurface
from benchmarks.simulated.runs import NO_VARIANTS, Simulation
from tests import models
from tests.conftest import SMALL
from tests.models import node, tensor
from tests.store.test_run import STORED

QUIET = Noise(process=0.005, block=0.005)


def record_of(result):
    return bench.load(STORED).record.replace(result=result, scenario={})


@pytest.mark.parametrize(
    ("objective", "first"),
    [
        (Metric.MEMORY, {"memory_arena", "arena_shrinkage", "memory_pattern", "disable_prepacking", "format"}),
        (Metric.STARTUP, {"format", "graph_optimization", "disable_prepacking"}),
        (Metric.COLD_START, {"format", "graph_optimization", "disable_prepacking"}),
    ],
)
def test_the_first_trials_are_those_of_the_objective(objective, first):
    simulation = LoadingSurface(0).simulation(objective)
    trials = simulation.tune(simulation.space(NO_REWRITES), 20, 0)[1]
    assert {name for trial in trials[: 7 if objective is Metric.MEMORY else 6] for name in trial.changes} == first


def test_an_option_that_gained_nothing_at_first_is_tried_again_once_another_has_lowered_the_peak():
    def loading(config):
        return Loading(0.1, max(100 if config["format"] == "external" else 300, 250 if config["memory_arena"] else 120))

    simulation = Simulation(lambda config: 5.0, Criteria(Metric.MEMORY, 0.02), loading=loading)
    result = simulation.tune(simulation.space(NO_REWRITES), 20, 0)[0]
    assert result.best.changes == {"format": "external", "memory_arena": False}


def test_a_budget_that_leaves_likely_options_out_cannot_tell_and_names_one_that_tries_them():
    simulation = Simulation(lambda config: 700.0 * (1.5 if config["intra_threads"] else 1), noise=QUIET)
    result = simulation.tune(simulation.space(), 20, 0)[0]
    assert (result.verdict, "graph_optimization" in result.untried) == (Verdict.INCONCLUSIVE, True)
    record = record_of(result)
    assert conclusion.headline(record).startswith("Could not tell")
    assert "graph_optimization" in conclusion.details(result)[0]
    assert advice.next_step(record, STORED) == f"Run again with --budget {result.settling_budget_s:g}s."
    assert simulation.tune(simulation.space(), result.settling_budget_s, 0)[0].untried == ()


def test_with_the_likely_options_tried_and_a_small_bound_little_is_left():
    simulation = Simulation(lambda config: 5.0, noise=QUIET)
    result = simulation.tune(simulation.space(), 60, 0)[0]
    assert advice.next_step(record_of(result), STORED).startswith("Only a change to the model")
    wide = record_of(result.replace(verdict=Verdict.INCONCLUSIVE, headroom=4.23, settling_budget_s=90))
    assert conclusion.headline(wide).startswith("Could not tell")


def test_a_request_of_a_second_gets_six_configurations_within_its_budget(monkeypatch):
    tuners, made = [], Simulation.tuner
    monkeypatch.setattr(Simulation, "tuner", lambda *arguments: tuners.append(made(*arguments)) or tuners[-1])
    simulation = replace(Simulation(lambda config: 1000.0), load_s=1.0)
    assert len(simulation.tune(simulation.space(), 180, 0)[1]) >= 6
    assert tuners[0].budget.spent_s < 1.1 * 180


class SlowToStart(Cpu):
    """A SIMULATED provider that builds an engine for a minute in every process, and is then three times as fast."""

    name = "slow"

    def session(self, config, context):
        return Session(config_entries={"engine": "1"})


def test_a_provider_that_takes_a_minute_to_start_gets_its_verdict_and_the_time_is_announced():
    def loading(config):
        return Loading(60.0 if config["provider"] == "slow" else 0.1, 100)

    simulation = Simulation(lambda config: 3.0 if config["provider"] == "slow" else 9.0, loading=loading)
    cpu, tuner = simulation.space(), simulation.tuner(60, 0)
    slow = Space(replace(cpu.planner, provider=SlowToStart()), NO_VARIANTS, tuner.baseline.config, 1, lossy=())
    spaces, trials = {"cpu": cpu, "slow": slow}, Trials(tuner)
    screen_all(tuner, trials, tuner.baseline, [cpu, slow], lambda parameters: None)
    result = confirm(tuner, trials, select_best(tuner, trials, spaces))
    assert (result.verdict, result.best.changes) == (Verdict.IMPROVED, {"provider": "slow"})
    assert [notice.code for notice in tuner.notices.all] == ["over_budget"]
    assert tuner.budget.spent_s < 8 * 60


def growing(path):
    """Its tensors grow with the square of the length."""
    nodes = [node("Transpose", ["x"], ["k"], perm=[0, 2, 1]), node("MatMul", ["x", "k"], ["scores"])]
    nodes += [node("Softmax", ["scores"], ["shares"]), node("MatMul", ["shares", "x"], ["y"])]
    return models.save(path, nodes, [tensor("x", [16, "length", 8])], [tensor("y", None)])


PEAK = """
import runpy, sys, numpy as np
deployed = runpy.run_path(sys.argv[1])
run = deployed["runner"](deployed["create_session"]())
for length in (10, 1000, 10):  # ORT never frees the first part of its arena.
    run({"x": np.ones((16, length, 8), np.float32)})
status = open("/proc/self/status").read()
print(*(int(status.split(key)[1].split()[0]) // 1000 for key in ("VmHWM:", "VmRSS:")))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_arena_is_found_for_memory_and_its_shrinking_is_deployed(scenario, tmp_path):
    path = scenario(model=growing(tmp_path / "m.onnx"), dims={"length": 1000}, objective="memory")
    run = bench.run(path, out=tmp_path)
    assert (run.best.changes, run.improvement.low > 1.3) == ({"memory_arena": False}, True)

    shrinking = bench.measure(path, out=tmp_path, settings={"arena_shrinkage": True})
    command = [sys.executable, "-c", PEAK, shrinking.run_dir / "deploy/session.py"]
    peak_mb, after_mb = map(int, subprocess.run(command, check=True, capture_output=True).stdout.split())
    assert after_mb < peak_mb - 50


@pytest.mark.slow
def test_a_cold_start_includes_the_imports_and_mapped_weights_are_deployed_whole(scenario, cli, tmp_path):
    keys = SMALL | {"search": SMALL["search"] | {"format": ["onnx", "external"]}, "objective": "cold_start"}
    answer = cli("run", scenario(**keys), "--json").json
    for side in (answer["baseline"], answer["finalists"][0]):
        # No Python imports numpy and ORT in under 20 ms.
        assert side["metrics"]["cold_start_ms"]["value"] > side["metrics"]["startup_ms"]["value"] + 20
    deploy = Path(
        cli("measure", scenario(), "--set", "format=external", "-o", "out", "--json").json["run_dir"], "deploy"
    )
    assert (deploy / "model/model.optimized.onnx.data").stat().st_size >= 128 * 128 * 4
    assert bench.verify(deploy, budget="1s").quality.is_shown


@pytest.mark.slow
@pytest.mark.race
def test_variants_start_from_the_best_threads_and_not_from_a_bad_baseline(scenario, tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(32):
        np.savez(tmp_path / f"data/{number}.npz", x=np.random.default_rng(number).normal(size=(64, 512)))
    model = models.matmuls(tmp_path / "m.onnx", layers=4, width=512, rows=64)
    search = {"precision": ["original", "int8_dynamic"]}
    keys = {"data": "data", "accuracy": {"min_cosine": 0.9}, "baseline": {"intra_threads": 6}, "search": search}
    run = bench.run(scenario(model=model, **keys), out=tmp_path)
    lossy = [trial.config["intra_threads"] for trial in run.trial_records if trial.accuracy]
    assert (len(lossy) > 0, 6 in lossy, run.best.config["intra_threads"] == 6) == (True, False, False)


PROGRAM = """import sys, numpy as np, onnxruntime as ort
def load(): return ort.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
kept = load() if "--keep" in sys.argv else None
for _ in range(60):
    (kept or load()).run(None, {"x": np.ones((1, 512), np.float32)})
"""


@pytest.mark.slow
def test_a_program_that_makes_a_session_for_each_call_is_told_so_first(cli, tmp_path):
    models.matmuls(tmp_path / "model.onnx", layers=6, width=512, rows=1)
    (tmp_path / "app.py").write_text(PROGRAM)
    first = cli("run", "--provider", "cpu", "--budget", "1s", "--", sys.executable, "app.py").out.strip()
    assert re.match(
        r"The program makes a new session of \S+ 60 times for 60 calls, at app.py:2, called from app.py:5", first
    )
    kept = cli("record", "--out", "kept", "--json", "--", sys.executable, "app.py", "--keep").json
    assert "session_per_call" not in json.dumps(kept["warnings"])


def test_an_option_that_the_recommendation_makes_idle_is_not_named_as_untried():
    simulation = Simulation(lambda config: 2.0 if config["intra_threads"] == 1 else 6.0, noise=QUIET)
    result, trials = simulation.tune(simulation.space(), 12, 0)
    assert (result.best.changes["intra_threads"], any("spinning" in trial.changes for trial in trials)) == (1, False)
    assert "spinning" not in result.untried
