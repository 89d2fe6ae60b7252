"""`bench run -- COMMAND`, on programs whose baseline is many times slower than it need be."""

import sys

import pytest

import bench
from bench.cli.programs import _is_program
from tests import models
from tests.application.programs import program
from tests.conftest import SMALL

SLOW = """
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    first, second = make("a.onnx", options), make("slow.onnx", options)
    is_tuned = second.get_session_options().graph_optimization_level != options.graph_optimization_level
    for _ in range({calls}):
        first.run(None, feed())
        second.run(None, {{"in:0": np.zeros(8, np.float32)}})
    print("done")
    if is_tuned:
        {when_tuned}
"""


@pytest.fixture
def slow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.foldable(tmp_path / "slow.onnx", sines=20)
    return lambda calls=300, when_tuned="pass": program(tmp_path, SLOW.format(calls=calls, when_tuned=when_tuned))


@pytest.mark.slow
@pytest.mark.race
def test_a_gain_is_confirmed_on_the_command_and_verified_later(cli, slow):
    said = cli("run", "--budget", "25s", "--json", "--", *slow())
    answer = said.json
    assert said.err.index("will be run 10 times or more") < said.err.index("done")
    assert (answer["verdict"], answer["application"]["difference"]) == ("improved", "faster")
    assert 1 < answer["application"]["improvement"]["low"] < answer["improvement"]["value"]
    assert cli("verify", answer["run_dir"], "--budget", "15s", "--json", "--", *slow()).json["holds"] is True
    said = cli("verify", answer["run_dir"], "--budget", "1s", "--", sys.executable, "-c", "pass")
    assert (said.code, "created no session for a tuned model" in said.out) == (1, True)


@pytest.mark.slow
@pytest.mark.race
@pytest.mark.parametrize(
    ("when_tuned", "words"),
    [
        ("time.sleep(1)", ["does not hold on the command", "goes from"]),
        ("sys.exit(5)", ["could not be compared in the command", "code 5"]),
    ],
)
def test_a_gain_that_the_command_does_not_have_is_not_recommended(cli, slow, scenario, when_tuned, words):
    search = SMALL["search"] | {"graph_optimization": "all"}
    path = scenario(model="slow.onnx", baseline={"intra_threads": 1, "graph_optimization": "disabled"}, search=search)
    said = cli("run", path, "--out", "out", "--", *slow(3, when_tuned))
    run = bench.load(next(path.parent.glob("out/*")))
    assert (said.code, run.verdict, run.best.changes, run.improvement.value) == (0, "keep_baseline", {}, 1)
    assert (run.result.application.replay or run.result.opportunities[0].gain).value > 2
    assert all(each in said.out for each in words)
    assert "ORT_DISABLE_ALL" in (run.run_dir / "deploy/session.py").read_text()


def test_a_command_that_fails_is_not_raced_and_its_recording_is_kept(slow, tmp_path):
    command = program(tmp_path, "make('a.onnx').run(None, feed()); sys.exit(3)")
    with pytest.raises(bench.BenchError, match=r"code 3.*Tune it with: bench run "):
        bench.run(command=command, out=tmp_path / "out")
    assert len([*tmp_path.glob("out/*-recording-*/scenario.yaml")]) == 1


@pytest.mark.parametrize(
    "word", ["-odd.yaml", "m.ONNX", "hf://a/b", "net.py:make", str(models.SCENARIOS), __file__[:-2] + "yaml"]
)
def test_a_scenario_after_the_dashes_is_still_a_scenario(word):
    assert not _is_program(word)
