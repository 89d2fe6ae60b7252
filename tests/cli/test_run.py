"""The commands, as a user types them."""

import os
import re
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import bench
from bench.cli.summary import print_summary
from bench.core.workload import Load
from tests import models
from tests.conftest import DEFAULTS, SMALL, needs_two_cpus
from tests.store.test_run import STORED

METRICS = {
    *("latency_p50_ms", "latency_p95_ms", "latency_p99_ms", "throughput_per_s", "cpu_ms_per_request"),
    *("peak_memory_mb", "peak_device_memory_mb", "startup_ms", "cold_start_ms", "items_per_s"),
}
OF_PAGES = {"warm_start_ms", "download_mb"}
OF_GENERATIONS_AND_STREAMS = {"time_to_first_token_ms", "time_per_token_ms", "tokens_per_s", "real_time_factor"}


def test_a_bad_baseline_is_improved_by_the_one_option_that_matters(improved_run):
    answer = improved_run.summary()
    assert answer["verdict"] == "improved"
    assert 2 < answer["improvement"]["low"] <= answer["improvement"]["value"] <= answer["improvement"]["high"]
    assert list(answer["best"]["changes"]) == ["graph_optimization"]
    every = METRICS | OF_PAGES | OF_GENERATIONS_AND_STREAMS
    assert set(answer["best"]["metrics"]) == set(answer["baseline"]["metrics"]) == every
    assert answer["best"]["processes"] >= 5
    assert (
        sum(answer["trials"].values())
        == len(improved_run.trials)
        == len({t.plan_key for t in improved_run.trial_records})
    )


def test_the_summary_whole(capsys, monkeypatch):
    monkeypatch.chdir(STORED.parent)
    print_summary(bench.load(STORED))
    assert capsys.readouterr().out == (STORED.parent / "format-1.txt").read_text()


@pytest.mark.slow
def test_a_space_of_one_keeps_the_baseline_long_before_the_budget(cli, scenario):
    said = cli(
        "run",
        scenario(
            search=DEFAULTS | {"intra_threads": 1}, baseline={"intra_threads": 1}, objective="memory", budget="10min"
        ),
        "--json",
    )
    assert (said.code, said.json["verdict"], sum(said.json["trials"].values())) == (0, "keep_baseline", 1)
    assert said.json["best"]["config"] == said.json["baseline"]["config"]
    assert said.json["best"]["processes"] <= 12


@pytest.mark.slow
def test_nothing_feasible_exits_1_with_the_nearest(cli, scenario):
    said = cli("run", scenario(constraints={"memory": "1MB"}, objective="startup"), "--json")
    assert (said.code, said.json["verdict"], said.json["best"]) == (1, "infeasible", None)
    assert "over the limit of 1.00 MB" in said.json["nearest"]["unmet"][0]


@needs_two_cpus
@pytest.mark.slow
def test_under_a_mask_no_recommended_thread_runs_elsewhere(cli, scenario):
    cpu = str(min(os.sched_getaffinity(0)))
    answer = cli("run", scenario(objective="memory"), "--json", prefix=["taskset", "-c", cpu]).json
    assert {mask for replica in answer["best"]["replicas"] for mask in replica["masks"]} == {cpu}
    escaped = {mask for replica in answer["baseline"]["replicas"] for mask in replica["masks"]} != {cpu}
    assert escaped == ("threads_escaped" in [warning["code"] for warning in answer["warnings"]])


@pytest.mark.race
@pytest.mark.slow
def test_measure_gives_every_figure_for_each_shape_and_warns(cli, scenario, tmp_path):
    mix = [{"dims": {"items": 8}, "weight": 3}, {"dims": {"items": 512}}]
    path = scenario(model=models.RANKER, workloads=mix, load={"clients": 2}, budget="4s")
    answer = cli("measure", path, "--set", "intra_threads=1", "--set", "spinning=off", "--json").json
    assert answer["config"]["intra_threads"] == 1
    assert {key for key, value in answer["metrics"].items() if value} == METRICS - {"peak_device_memory_mb"}
    small, large = (shape["latency_p50_ms"]["value"] for shape in answer["shapes"].values())
    assert small < large
    assert "no_effect" in [warning["code"] for warning in answer["warnings"]]


@pytest.mark.slow
def test_a_model_with_random_outputs_is_measured_and_checked_with_a_seed(cli, tmp_path):
    said = cli("measure", models.noisy(tmp_path / "m.onnx"), "--budget", "1s")
    assert said.code == 0
    assert "Compared 'noise', 'steady'" in said.out and "with the random operators seeded" in said.out


@pytest.mark.race
@pytest.mark.slow
def test_capacity_names_a_rate_and_the_machines_for_a_demand(cli, scenario):
    path = scenario(
        model=models.RANKER,
        dims={"items": 256},
        constraints={"latency_p50": "50ms"},
        batch={"dim": "batch", "sizes": [4]},
    )
    answer = cli("capacity", path, "--demand", "1e6", "--json").json
    capacity = answer["capacity"]
    assert capacity["machines"] == -(-1e6 // capacity["rate_per_s"])
    assert answer["best"]["metrics"]["latency_p50_ms"]["high"] <= 50
    assert answer["best"]["metrics"]["throughput_per_s"]["value"] == pytest.approx(capacity["rate_per_s"], rel=0.25)
    assert 4 in bench.load(answer["run_dir"]).trials["max_batch"].tolist()


@pytest.mark.parametrize("command", ["run", "measure"])
@pytest.mark.slow
def test_rate_and_clients_are_flags(cli, scenario, command):
    path = scenario()
    assert "load.rate: cannot read 'fast'" in cli(command, path, "--rate", "fast").err
    assert "load.clients: should be greater than 0" in cli(command, path, "--clients", "0").err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_shows_the_leader_and_the_time_left(scenario, tmp_path):
    import pty

    ours, theirs, shown = *pty.openpty(), b""
    command = [sys.executable, "-m", "bench", "run", scenario(**SMALL), "--rate", "200", "--clients", "2", "--json"]
    terminal = {"stdout": subprocess.DEVNULL, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, cwd=tmp_path, **terminal):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b" s left. In the lead: the baseline" in shown
    assert bench.load(next((tmp_path / "results").iterdir())).workload.load == Load(rate=200, clients=2)


def test_init_writes_a_scenario_that_loads_and_overwrites_nothing(cli, tmp_path):
    models.lookup(tmp_path / "my model.onnx")
    assert cli("init", "my model.onnx", "--dim", "batch=2").code == 0
    assert re.search(r"batch: 2\n  length: 128  # a guess", (tmp_path / "my model.yaml").read_text())
    assert bench.scenario.loader.load_scenario(tmp_path / "my model.yaml").scenario.model == "my model.onnx"
    assert "--force" in cli("init", "my model.onnx").err


def test_doctor_gives_a_cause_for_each_provider_that_cannot_be_used(cli):
    answer = cli("doctor", "--json").json
    assert answer["cpu"]["logical"] == psutil.cpu_count()
    assert answer["providers"]["cpu"]["usable"]
    assert all(found["usable"] or found["reason"] for found in answer["providers"].values())


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["run", "absent.onnx"], 2, "Cannot read the model"),
        (["run", "absent.yaml"], 2, "Cannot read the scenario"),
        (["run", "reshape.onnx"], 2, "--dim c=N"),
        (["run", "reshape.onnx", "--dim", "hh=2"], 2, "Did you mean 'h'"),
        (["run", "new.onnx"], 2, "older opset"),
        (["run", "reshape.onnx", "--dim", "h"], 2, "NAME=VALUE"),
        (["run", "reshape.onnx", "--bugdet", "5s"], 2, "--budget"),
        (["run", "hf://owner/absent/model.onnx", "--offline"], 3, "--offline"),
        (["run", "absent.onnx", "--provider", "directml" if sys.platform != "win32" else "x"], 3, "Windows"),
        (["capacity", "reshape.onnx"], 2, "needs a latency limit"),
        (["doctor", "--sysroot", "."], 2, "has no sys"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_folder(cli, tmp_path, arguments, code, said):
    models.reshaping(tmp_path / "reshape.onnx")
    models.matmuls(tmp_path / "new.onnx", opset=99)
    answer = cli(*arguments, "--json")
    assert (answer.code, list(answer.json)) == (code, ["error"])
    assert said in answer.json["error"]["message"]
    assert not list(tmp_path.glob("results/*"))


def test_control_codes_in_a_name_do_not_reach_the_terminal(cli):
    assert "[bold]\\x1b[2J.onnx" in cli("run", "[bold]\x1b[2J.onnx").err


def test_a_tilde_that_the_shell_left_is_the_home(cli, tmp_path):
    cli("init", models.RANKER, "--out=~/s.yaml", env={"HOME": str(tmp_path / "home")})
    assert (tmp_path / "home/s.yaml").is_file()
